"""An adapter's batches as a PyTorch `IterableDataset`, under its own DataLoader or any other."""

import functools
import importlib
import itertools
import mmap
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs import _accelerate, _lightning, _torch_devices, _transformers
from feedline.core import batches, fingerprints, frameworks, nest, padding

torch: Any = importlib.import_module("torch")

_SHARED_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))

# Marks an iterator's state after its last batch. The step alone would mean the start of the next pass.
_PASS_ENDED = "pass_ended"

_MOST_WORKERS = 1024

# A DataLoader's worker makes two batches ahead, by default.
_LONGEST_PEEK_IN_WORKER = pipeline.LONGEST_PEEK + 2


def _tensor(leaf: Any) -> Any:
    if type(leaf) is np.ndarray and leaf.dtype in _SHARED_DTYPES and leaf.flags.carray:
        return torch.from_numpy(leaf)
    return leaf if leaf is None or isinstance(leaf, torch.Tensor) else frameworks.to_torch(leaf)


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """A pass of tensors. Under a `DataLoader` with workers, exactly one worker yields each batch.

    Libraries test for `__len__` and `state_dict`, so only the subclasses that support them have
    them.

    Args:
        adapter: The adapter whose batches these are.
        prepare: If not None, it replaces the adapter's own preparation of a raw batch.
        device: The `device` of `get_torch_dataloader`.
        pin: Its `pin_memory`.
        prefetch: Its `prefetch`.
        workers: Its `num_workers`.
    """

    def __init__(
        self,
        adapter: AdapterBase,
        prepare: _passes.Convert | None,
        device: Any,
        pin: bool,
        prefetch: int,
        workers: int,
    ) -> None:
        self.adapter, self._prepare = adapter, prepare or adapter._prepared
        self._as_is = prepare is None and adapter._as_is
        self.device = None if device is None else torch.device(device)
        self._pin, self._prefetch = pin, core.as_integer("prefetch", prefetch, 0)
        self._workers = core.as_integer("num_workers", workers, 0)
        self._epoch: int | None = None
        self._is_compared = False
        # Another DataLoader's workers have copies of this object, and share only this memory with it.
        # It holds the number given to set_epoch plus 1, and then a row for each worker: see _EveryNth.
        memory = mmap.mmap(-1, 8 * 3 * (1 + _MOST_WORKERS))
        self._shared = torch.frombuffer(memory, dtype=torch.int64).view(-1, 3)

    def tensors(self, raw: Any) -> Any:
        """Returns a raw batch in PyTorch's types."""
        batch = raw if self._as_is and batches.is_plain(raw) else self._prepare(raw)
        return nest.map_leaves(_tensor, batch)

    def converter(self) -> _passes.Convert:
        """Returns `tensors`, or a form of it that suits the trainer that is about to read."""
        loader, trainer = self.adapter.loader, _transformers.reading()
        convert = self.tensors if trainer is None else self._unscored(trainer)
        if loader is not None:
            if trainer is not None:
                _transformers.check_resumed(trainer, self)
            return _lightning.guarded(convert)
        trains = _transformers.trains_on(trainer, self) if trainer else _lightning.training()
        if not trains or _accelerate.divides() or torch.utils.data.get_worker_info():
            return convert
        return self._compared(convert) if pipeline.Process.current().count > 1 else convert

    def _compared(self, convert: _passes.Convert) -> _passes.Convert:
        """Returns `convert`, made to raise if a stream's first batch is the same on every process."""

        def compared(raw: Any) -> Any:
            if (
                not self._is_compared
            ):  # Only once, since the processes' passes may differ in length.
                self._is_compared = True
                digests = [None] * torch.distributed.get_world_size()
                own = fingerprints.of_batch(self.adapter._plain(raw))
                torch.distributed.all_gather_object(digests, own)
                if len(set(digests)) == 1:
                    raise core.ArgumentError(
                        "Every process would train on the same batches, since feedline cannot divide "
                        "a stream. Make each process's stream yield its own part, as with a "
                        "DistributedSampler, or use data with random access."
                    )
            return convert(raw)

        return compared

    def _unscored(self, trainer: Any) -> _passes.Convert:
        """Returns a form of `tensors` whose padding Hugging Face's Trainer does not score."""
        loader = self.adapter.loader
        alone = (pipeline.Process.current() if loader is None else loader.process).count == 1
        pads = not alone and loader is not None and loader.padding > 0

        def unscored(raw: Any) -> Any:
            batch = self.adapter._plain(raw)
            batch = padding.real_rows(batch) if alone else batch  # Processes need equal shapes.
            batch = _transformers.with_padding_ignored(trainer, batch, self._prepare(batch), pads)
            return nest.map_leaves(_tensor, batch)

        return unscored

    def set_epoch(self, epoch: int) -> None:
        """Chooses the pass, also for the workers of another DataLoader."""
        self.adapter.set_epoch(epoch)
        self._shared.zero_()
        self._shared[0, 0], self._epoch = epoch + 1, epoch

    def open(self, *, lazily: bool = False) -> _passes.BatchIterator:
        """Returns a pass in this process. If `lazily`, the first `next()` decides which pass it is."""
        loader = self.adapter.loader
        in_workers = self._workers and loader is not None
        seed = int(torch.empty((), dtype=torch.int32).random_()) if in_workers else 0

        def opened() -> _passes.Pass:
            if loader is not None and lazily:
                _lightning.follow_trainer(loader)
            if loader is not None and in_workers:
                return _WorkerPass(loader, self._workers, seed)
            return self.adapter._open()

        batches = _passes.LazyPass(opened) if lazily else opened()
        return _torch_devices.delivered(
            batches, self.converter(), self.device, self._pin, self._prefetch
        )

    def check_divided(self) -> None:
        """Warns if all of a trainer's processes may get the same rows of a stream."""
        if self.adapter.loader is None and (count := pipeline.Process.current().count) > 1:
            warnings.warn(
                f"This data is a stream, so feedline cannot divide it among the {count} processes. "
                "Make sure that each reads its own part, as with a DistributedSampler.",
                stacklevel=1,
            )

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return self._in_this_process()
        if (epoch := int(self._shared[0, 0]) - 1) not in (-1, self._epoch):
            self._epoch = epoch
            self.adapter.set_epoch(epoch)
        return self._in_worker(worker.id, worker.num_workers)

    def _in_this_process(self) -> Iterator[Any]:
        return self.open()

    def _in_worker(self, index: int, count: int) -> Iterator[Any]:
        return iter(()) if index else _passes.BatchIterator(self.adapter._open(), self.converter())


class LoaderBatches(Batches):
    """The batches of a Loader. The states of this and its iterators are what torchdata saves."""

    _skipped_from: Mapping[int, int] = {}

    @property
    def loader(self) -> pipeline.Loader:
        """The adapter's Loader."""
        return self.adapter._resumable()

    def state_dict(self) -> dict[str, Any]:
        """Returns the Loader's state after the batches that were delivered."""
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue from a saved state."""
        self.loader.load_state_dict(state)
        if torch.utils.data.get_worker_info():  # torchdata loads it after the user's set_epoch.
            self._epoch = None

    def __iter__(self) -> Iterator[Any]:
        _accelerate.check_wrapper(self.loader)
        return super().__iter__()

    def _in_this_process(self) -> Iterator[Any]:
        skipped = _accelerate.batches_to_skip(self)
        return self._after_skipping(skipped) if skipped else _ResumableIterator(self)

    def _after_skipping(self, count: int) -> Iterator[Any]:
        """Returns a pass whose first batches are None, since Accelerate throws them away."""
        if trainer := _transformers.reading():  # The DataLoader that skips has no set_epoch.
            _transformers.check_resumed(trainer, self)
            self.loader.set_epoch(int(trainer.state.epoch))
        position = iter(self.loader)
        origin = self._skipped_from.get(position.step, position.step)
        if position.stop is not None and origin + count >= position.stop:
            self.loader.seek(position.stop)
            return iter(())
        self._skipped_from = {origin + count: origin}  # A second iter() must not skip again.
        self.loader.seek(origin + count)
        rest = _accelerate.with_end_announced(self.open(), self.loader)
        return itertools.chain(itertools.repeat(None, count), rest)

    def _in_worker(self, index: int, count: int) -> Iterator[Any]:
        if self.loader.epochs is None and self._epoch:
            raise core.ArgumentError(
                "The workers of another DataLoader cannot advance a Loader with epochs=None, so "
                "each epoch would have the same batches. Iterate over "
                "get_torch_dataloader(num_workers=...) itself."
            )
        return _EveryNth(self, index, count)


class _Sized:
    adapter: AdapterBase

    def __len__(self) -> int:
        return self.adapter.num_batches or 0


class _SizedBatches(_Sized, Batches):
    pass


class _SizedLoaderBatches(_Sized, LoaderBatches):
    pass


def kind_for(adapter: AdapterBase) -> type[Batches]:
    """Returns the class that has a length and a state exactly when the adapter has them."""
    if adapter.num_batches is None:
        return Batches if adapter.loader is None else LoaderBatches
    return _SizedBatches if adapter.loader is None else _SizedLoaderBatches


class _ResumableIterator(Iterator[Any]):
    """A Loader's pass, into which a state can be loaded."""

    def __init__(self, dataset: LoaderBatches) -> None:
        self._dataset, self._ended = dataset, False
        self._open()

    def _open(self) -> None:
        self._stop, self._batches = iter(self._dataset.loader).stop, self._dataset.open()

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        state = self._batches.state_dict()
        return {**state, _PASS_ENDED: True} if self._ended or state["step"] == self._stop else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state)
        self.close()
        self._open()
        self._ended = _PASS_ENDED in state

    def close(self) -> None:
        self._batches.close()


class _EveryNth(Iterator[Any]):
    """One DataLoader worker's part of a pass. The dataset's state, not this one, identifies the data.

    A worker cannot move the Loader of which it has a copy. So it keeps three numbers in shared memory:
    that Loader's step, the end of the last pass that the worker finished, and how many batches it has
    made since. They count for as long as the Loader stays at that step.
    """

    def __init__(self, dataset: LoaderBatches, index: int, count: int) -> None:
        loader, rows = dataset.loader, dataset._shared.numpy()[1 : 1 + count]
        self._loader, self._convert, self._count = loader, dataset.converter(), count
        self._own, self._origin = rows[index], iter(loader).step
        if self._own[0] != self._origin:
            self._own[:] = self._origin, 0, 0
        # The next pass starts only when every worker has finished, so all of them agree on it.
        ends = np.where(rows[:, 0] == self._origin, rows[:, 1], 0)
        start = max(self._origin, int(ends.min()))
        self._step = start + index
        self._stop = (
            None if loader.epochs is None else start - start % (len(loader) or 1) + len(loader)
        )
        moves_on = loader.shuffle or loader.epochs is None
        self._repeats = moves_on and self._own[2] > _LONGEST_PEEK_IN_WORKER
        self._own[2] = 0

    def __next__(self) -> Any:
        if self._repeats:
            raise core.ArgumentError(
                "The previous loop over this DataLoader stopped early, so its workers would repeat "
                "the same batches. Call dataset.set_epoch(epoch) before each epoch. With "
                "epochs=None, iterate over get_torch_dataloader(num_workers=...) itself."
            )
        if self._has_ended():
            raise StopIteration
        batch = self._convert(self._loader.batch_at(self._step))
        self._step += self._count
        self._own[2] += 1
        self._has_ended()
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._step, "stop": self._stop}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._step, self._stop, self._repeats = state["step"], state["stop"], False
        self._own[:] = self._origin, 0, 0
        self._has_ended()

    def _has_ended(self) -> bool:
        """Whether this worker's part is done, which it then records."""
        if ended := self._stop is not None and self._step >= self._stop:
            self._own[1:] = self._stop, 0
        return ended


class _WorkerPass:
    """A Loader's pass on worker processes, or as usual if its source cannot be sent to them."""

    def __init__(self, loader: pipeline.Loader, workers: int, seed: int) -> None:
        self._loader = loader
        self._batches = loader.iterate(workers, functools.partial(_before_step, seed))

    def fetch(self) -> Any:
        try:
            return self._batches.fetch()
        except core.UnpicklableError as error:
            warnings.warn(f"num_workers is ignored. {error}", stacklevel=1)
            self._batches = self._loader.iterate(0)
            return self._batches.fetch()

    def advance(self) -> None:
        self._batches.advance()

    def state_dict(self) -> dict[str, Any]:
        return self._batches.state_dict()

    def close(self) -> None:
        self._batches.close()


def _before_step(seed: int, step: int) -> None:
    """Seeds a worker as PyTorch seeds its own, so that `torch.manual_seed` controls a Dataset's draws."""
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(seed + step)
    random.seed(seed + step)
    np.random.seed((seed + step) % 2**32)
