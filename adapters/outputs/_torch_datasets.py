"""An adapter's batches as a PyTorch `IterableDataset`, under its own DataLoader or any other."""

import functools
import importlib
import itertools
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters._worker_record import WorkerRecord
from feedline.adapters.outputs import _accelerate, _lightning, _torch_devices, _transformers
from feedline.core import batches, callers, fingerprints, frameworks, nest, padding

torch: Any = importlib.import_module("torch")

_SHARED_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))

# Marks an iterator's state after its last batch. The step alone would mean the start of the next pass.
_PASS_ENDED = "pass_ended"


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
        device: Any = None,
        pin: bool = False,
        prefetch: int = 0,
        workers: int = 0,
    ) -> None:
        self.adapter, self._prepare = adapter, prepare or adapter._prepared
        self._as_is = prepare is None and adapter._as_is
        self.device = None if device is None else torch.device(device)
        self.pin, self._prefetch = pin, core.as_integer("prefetch", prefetch, 0)
        self._workers = core.as_integer("num_workers", workers, 0)
        self._epoch: int | None = None
        self._same: bool | None = None
        self._record = WorkerRecord()
        adapter._worker_records += (self._record,)

    def tensors(self, raw: Any) -> Any:
        """Returns a raw batch in PyTorch's types."""
        batch = raw if self._as_is and batches.is_plain(raw) else self._prepare(raw)
        return nest.map_leaves(_tensor, batch)

    def converter(self) -> _passes.Convert:
        """Returns `tensors`, or a form of it that suits the trainer that is about to read."""
        trainer = _transformers.reading()
        convert = self.tensors if trainer is None else self._unscored(trainer)
        if self.adapter.loader is None:
            return convert
        if trainer is not None:
            _transformers.check_resumed(trainer, self)
        return _lightning.guarded(convert)

    def _unscored(self, trainer: Any) -> _passes.Convert:
        """Returns a form of `tensors` whose padding Hugging Face's Trainer does not score."""
        loader = self.adapter.loader
        alone = (pipeline.Process.current() if loader is None else loader.process).count == 1
        pads = not alone and loader is not None and loader.padding > 0
        takes_mask = _transformers.takes_mask(trainer)
        # A gather needs equal sizes, and nothing makes the parts of a stream equal.
        if alone or loader is not None or _accelerate.divides():
            _transformers.weigh_losses_by_rows(trainer, self)

        def unscored(raw: Any) -> Any:
            batch = self.adapter._plain(raw)
            batch = padding.real_rows(batch) if alone else batch  # Processes need equal shapes.
            batch = _transformers.with_padding_ignored(trainer, batch, self._prepare(batch), pads)
            if not takes_mask and isinstance(batch, dict):
                batch = {name: leaf for name, leaf in batch.items() if name != pipeline.MASK}
            return nest.map_leaves(_tensor, batch)

        return unscored

    def set_epoch(self, epoch: int) -> None:
        """Chooses the pass, also for the workers of another DataLoader."""
        self.adapter.set_epoch(epoch)
        self._record.set_epoch(epoch)
        self._epoch = epoch

    def open(self, *, lazily: bool = False) -> _passes.BatchIterator:
        """Returns a pass in this process. If `lazily`, the first `next()` decides which pass it is."""
        loader = self.adapter.loader
        in_workers = self._workers and loader is not None
        seed = int(torch.empty((), dtype=torch.int32).random_()) if in_workers else 0

        def opened() -> Any:
            self._check_stream()
            if loader is not None and lazily:
                _lightning.follow_trainer(loader)
            if loader is not None and in_workers:
                return _WorkerPass(loader, self._workers, seed)
            return self.adapter._open()

        convert = self.converter()
        return _torch_devices.delivered(
            opened, convert, self.device, self.pin, self._prefetch, lazily
        )

    def check_divided(self) -> None:
        """Raises if several processes read a stream, and it is unknown whether each has its own part."""
        unknown = self.adapter.loader is None and self.adapter._divided is None
        if unknown and (count := pipeline.Process.current().count) > 1:
            raise core.ArgumentError(
                f"This data is a stream, so feedline can neither divide it among the {count} "
                "processes nor see whether their rows overlap. If each process's stream yields only "
                "its own part, pass divided=True to adapt(). If it yields all the data, pass "
                "divided=False."
            )

    def _check_stream(self) -> None:
        """Raises if the trainer that is about to read a stream could lose or repeat its rows."""
        if self.adapter.loader is not None or pipeline.Process.current().count == 1:
            return
        divided, trainer = self.adapter._divided, _transformers.reading()
        if how := _accelerate.divides():
            if (how == "dispatch" and divided is False) or (not divided and self._starts_alike()):
                return
            self.check_divided()
            raise core.ArgumentError(
                "The processes' streams differ, so Accelerate would lose rows in dividing them. If "
                "each is a part, prepare the DataLoader from get_torch_dataloader() itself, with "
                "divided=True. If each has all the data, set dispatch_batches=True."
            )
        if _transformers.trains_on(trainer, self) if trainer else _lightning.training():
            self.check_divided()
            if not divided or self._starts_alike():
                raise core.ArgumentError(
                    "The processes would train on the same rows, since feedline cannot divide a "
                    "stream. Make each process's stream yield its own part, as with a "
                    "DistributedSampler, or use data with random access."
                )

    def _starts_alike(self) -> bool | None:
        """Whether all processes have the same first batch, or None in a worker, which cannot ask them."""
        # Only once, since the processes' passes may differ in length.
        if self._same is None and not torch.utils.data.get_worker_info():
            own = fingerprints.of_batch(tuple(self.adapter._sample(1, self.adapter._plain)))
            digests = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(digests, own)
            self._same = len(set(digests)) == 1
        return self._same

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return self._in_this_process()
        if (epoch := self._record.epoch) is not None and epoch != self._epoch:
            self._epoch = epoch
            self.adapter.set_epoch(epoch)
        return self._in_worker(worker.id, worker.num_workers)

    def _in_this_process(self) -> Iterator[Any]:
        return self.open()

    def _in_worker(self, index: int, count: int) -> Iterator[Any]:
        self._check_stream()
        return iter(()) if index else _passes.BatchIterator(self.adapter._open, self.converter())


class LoaderBatches(Batches):
    """The batches of a Loader. The states of this and its iterators are what torchdata saves."""

    _skipped_from: Mapping[int, int] = {}
    _read_ahead: int | None = None

    @property
    def loader(self) -> pipeline.Loader:
        """The adapter's Loader."""
        return self.adapter._resumable()

    def state_dict(self) -> dict[str, Any]:
        """Returns the Loader's state after the batches that were delivered."""
        return (self.loader if torch.utils.data.get_worker_info() else self.adapter).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration continue from a saved state."""
        if torch.utils.data.get_worker_info():  # torchdata loads it after the user's set_epoch.
            self.loader.load_state_dict(state)
            self._epoch = None
        else:
            self.adapter.load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_read_ahead": _prefetch_factor()}  # For a worker that is spawned.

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


class _SizedBatches(Batches):
    def __len__(self) -> int:
        return self.adapter.num_batches or 0


class _SizedLoaderBatches(_SizedBatches, LoaderBatches):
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
    """One DataLoader worker's part of a pass. The dataset's state, not this one, identifies the data."""

    def __init__(self, dataset: LoaderBatches, index: int, count: int) -> None:
        loader, rows = dataset.loader, dataset._record.rows[:count]
        self._loader, self._convert, self._count = loader, dataset.converter(), count
        self._own, self._origin = rows[index], iter(loader).step
        if self._own[0] != self._origin:
            self._own[:] = self._origin, 0, 0, 0
        # The next pass starts only when every worker has finished, so all of them agree on it.
        ends = np.where(rows[:, 0] == self._origin, rows[:, 1], 0)
        start = max(self._origin, int(ends.min()))
        self._step = start + index
        self._stop = loader.epochs and start - start % (len(loader) or 1) + len(loader)
        # A worker knows what it made for the last loop, but only the least of that which was used.
        # So a loop that may have been a peek is taken for one, unless the loop before it was too.
        made, ahead = self._own[2], _prefetch_factor() or dataset._read_ahead or 2
        self._own[2:] = 0, self._own[3] + (made > 0)
        used = index + 1 + (made - ahead - 1) * count
        moves_on = loader.shuffle or loader.epochs is None
        self._repeats = moves_on and (used > pipeline.LONGEST_PEEK or self._own[3] > 1)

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
        self._own[:] = self._origin, 0, 0, 0
        self._has_ended()

    def _has_ended(self) -> bool:
        """Whether this worker's part is done, which it then records."""
        if ended := self._stop is not None and self._step >= self._stop:
            self._own[1:] = self._stop, 0, 0
        return ended


def _prefetch_factor() -> int | None:
    """Returns how far each worker reads ahead, in a DataLoader that is starting it or has forked it."""
    starting = callers.nearest("DataLoader", "torch.utils.data", "torchdata")
    return getattr(starting, "prefetch_factor", None)


class _WorkerPass:
    """A Loader's pass on worker processes, or as usual if its source cannot be sent to them."""

    def __init__(self, loader: pipeline.Loader, workers: int, seed: int) -> None:
        self._loader = loader
        self._pass = loader.iterate(workers, functools.partial(_before_step, seed))

    def fetch(self) -> Any:
        try:
            return self._pass.fetch()
        except core.UnpicklableError as error:
            warnings.warn(f"num_workers is ignored. {error}", stacklevel=1)
            self._pass = self._loader.iterate(0)
            return self._pass.fetch()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pass, name)


def _before_step(seed: int, step: int) -> None:
    """Seeds a worker as PyTorch seeds its own, so that `torch.manual_seed` controls a Dataset's draws."""
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(seed + step)
    random.seed(seed + step)
    np.random.seed((seed + step) % 2**32)
