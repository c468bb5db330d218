"""Feeds an adapter's batches to PyTorch. It is imported on first use, since it needs PyTorch."""

from __future__ import annotations

import functools
import importlib
import itertools
import random
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import core, pipeline
from feedline.adapters import _nests, _passes
from feedline.core import frameworks, nest

if TYPE_CHECKING:
    from feedline.adapters._adapter import DataAdapter

torch: Any = importlib.import_module("torch")

_SHARED_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))


def _tensor(leaf: Any) -> Any:
    if type(leaf) is np.ndarray and leaf.dtype in _SHARED_DTYPES and leaf.flags.carray:
        return torch.from_numpy(leaf)
    return leaf if leaf is None or isinstance(leaf, torch.Tensor) else frameworks.to_torch(leaf)


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """A pass of tensors. Under any `DataLoader` with workers, each batch comes from just one."""

    def __init__(self, adapter: DataAdapter, prepare: _passes.Convert | None) -> None:
        self.adapter, self._prepare = adapter, prepare or adapter._prepared
        self._as_is = prepare is None and adapter._as_is

    def tensors(self, raw: Any) -> Any:
        """Returns a raw batch in PyTorch's types."""
        batch = raw if self._as_is and _nests.is_plain(raw) else self._prepare(raw)
        return nest.map_leaves(_tensor, batch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the pass. Another DataLoader's workers cannot move the Loader on, so it needs this."""
        if (loader := self.adapter.loader) is not None and loader.epochs is not None:
            loader.seek(epoch * len(loader))

    def __iter__(self) -> Iterator[Any]:
        worker, loader = torch.utils.data.get_worker_info(), self.adapter.loader
        if worker and loader is not None:
            steps = _steps_left(iter(loader))
            own = itertools.islice(steps, worker.id, None, worker.num_workers)
            return (self.tensors(loader.batch_at(step)) for step in own)
        if worker and worker.id:
            return iter(())
        return _passes.BatchIterator(self.adapter._open(), self.tensors)


class _SizedBatches(Batches):
    def __len__(self) -> int:
        return self.adapter.num_batches or 0


class BatchLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """A DataLoader of batches that are made already, so its iterator has nothing to collate."""

    _device: Any = None
    _prefetch = _workers = 0

    @classmethod
    def of(
        cls,
        adapter: DataAdapter,
        prepare: _passes.Convert | None,
        device: Any,
        pin: bool,
        prefetch: int,
        workers: int,
    ) -> BatchLoader:
        """Returns the DataLoader. `prepare` takes the place of the adapter's own, unless it is None."""
        kind = Batches if adapter.num_batches is None else _SizedBatches
        loader = cls(kind(adapter, prepare), batch_size=None, collate_fn=_unchanged, pin_memory=pin)
        loader._device = None if device is None else torch.device(device)
        loader._prefetch = core.as_integer("prefetch", prefetch, 0)
        loader._workers = core.as_integer("num_workers", workers, 0)
        return loader

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(
            self.dataset, Batches
        ):  # A library has rebuilt it around its own dataset.
            wrapped: Iterator[Any] = super().__iter__()
            return wrapped
        adapter, convert = self.dataset.adapter, self.dataset.tensors
        loader = adapter.loader if self._workers else None
        batches = adapter._open() if loader is None else _WorkerPass(loader, self._workers)
        pin = self.pin_memory and torch.accelerator.is_available()
        if self._device is None and not pin:
            return _passes.BatchIterator(batches, convert)
        mover = _Mover(self._device, pin)
        return _passes.AheadIterator(
            batches, lambda raw: mover.start(convert(raw)), self._prefetch, mover.finish
        )

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns the Loader's state after the batches delivered, or after `step` batches."""
        state: dict[str, Any] = self.dataset.adapter.state_dict(step)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next iteration go on from a state."""
        self.dataset.adapter.load_state_dict(state)


def _unchanged(batch: Any) -> Any:
    return batch


def _steps_left(position: pipeline.LoaderIterator) -> Iterator[int]:
    stop = position.stop
    return itertools.count(position.step) if stop is None else iter(range(position.step, stop))


class _WorkerPass:
    """A Loader's pass on worker processes, or as usual if its source cannot be sent to them."""

    def __init__(self, loader: pipeline.Loader, workers: int) -> None:
        seed = int(torch.empty((), dtype=torch.int32).random_())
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
    """Does in a worker what PyTorch's own do, so that `torch.manual_seed` decides what a Dataset draws."""
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(seed + step)
    random.seed(seed + step)
    np.random.seed((seed + step) % 2**32)


class _Mover:
    """Copies batches to a device. On CUDA it uses a stream of its own, beside the model's."""

    def __init__(self, device: Any, pin: bool) -> None:
        self._device, self._pin = device, pin
        cuda = device is not None and device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if cuda else None

    def start(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            return _nests.map_present(self._moved, batch), None
        with torch.cuda.stream(self._stream):
            moved = _nests.map_present(lambda x: self._moved(x) if _is_dense(x) else x, batch)
        return moved, self._stream.record_event()

    def finish(self, started: tuple[Any, Any]) -> Any:
        batch, copied = started
        if copied is None:
            return batch
        current = torch.cuda.current_stream(self._device)
        current.wait_event(copied)

        def handed_over(leaf: Any) -> Any:
            if not _is_dense(leaf):
                return self._moved(leaf)
            leaf.record_stream(current)  # Or its memory could be reused while the model reads it.
            return leaf

        return _nests.map_present(handed_over, batch)

    def _moved(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if self._pin and _is_dense(leaf):
            leaf = leaf.pin_memory()
        return leaf if self._device is None else leaf.to(self._device, non_blocking=True)


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
