"""What Keras reads on JAX and PyTorch. It is imported on first use, since it needs Keras."""

from __future__ import annotations

import importlib
import operator
from typing import TYPE_CHECKING, Any

from feedline import core
from feedline.adapters import _passes

if TYPE_CHECKING:
    from feedline.adapters._adapter import DataAdapter

keras: Any = importlib.import_module("keras")


class InOrder(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives a pass in its own order, whichever index is asked for, since `fit` shuffles those.

    Keras asks for the length whenever it starts to read. If an epoch has ended since the last batch,
    that opens a pass; a Loader's then starts again if it was only peeked at.
    """

    def __init__(self, adapter: DataAdapter, prepare: _passes.Convert) -> None:
        super().__init__()
        self._adapter, self._prepare = adapter, prepare
        self._batches: _passes.BatchIterator | None = None
        self._first_index: int | None = None
        self._start = self._served = 0
        self._starting = self._ended = self._length_asked = False

    @property
    def num_batches(self) -> int | None:
        """A whole pass; but as an epoch starts, what a resumed Loader has left of it."""
        self._length_asked = True
        if self._starting and self._adapter.loader is not None:
            position = iter(self._adapter.loader)
            return None if position.stop is None else position.stop - position.step
        return self._adapter.num_batches

    def __len__(self) -> int:
        if (count := self._adapter.num_batches) is None:
            raise core.ArgumentTypeError("These batches never end, and have no len().")
        return count

    def __bool__(self) -> bool:
        return True

    def on_epoch_begin(self) -> None:
        """Keras calls this."""
        self._starting = True

    def on_epoch_end(self) -> None:
        """Keras calls this, after a peek too."""
        peeked = self._length_asked and 0 < self._served < (self._adapter.num_batches or 0)
        if (
            peeked and self._adapter.loader is not None
        ):  # It may have been a resumed pass's last batch.
            self._adapter.loader.seek(self._start)
            self._served = 0
        self._starting, self._ended = False, True

    def __getitem__(self, index: int) -> Any:
        again = operator.index(index) == self._first_index
        if self._batches is None or again or (self._ended and self._length_asked):
            opened = self._adapter._open()
            self._batches = _passes.BatchIterator(opened, self._prepare)
            self._first_index, self._start, self._served = index, getattr(opened, "step", 0), 0
        self._served += 1
        self._starting = self._ended = self._length_asked = False
        try:
            return next(self._batches)
        except StopIteration:
            raise core.OutOfRangeError(f"The pass has ended, and has no batch {index}.") from None


def of_unknown_length(adapter: DataAdapter, prepare: _passes.Convert) -> Any:
    """Returns what JAX's trainer reads to an end that is not known ahead.

    A PyDataset cannot end early, and a generator gives just one epoch. That leaves Keras's own
    adapter of generators, which is not public.
    """
    try:
        base = importlib.import_module("keras.src.trainers.data_adapters").GeneratorDataAdapter
        result = base(batch for batch in adapter._sample(2, prepare))
        usable = callable(result.generator)
    except (ImportError, AttributeError):
        usable = False
    if not usable:
        raise core.ArgumentError(
            f"On JAX, Keras {keras.__version__} must know where an epoch ends. Pass num_batches= to adapt()."
        )
    result.generator = lambda: _passes.BatchIterator(adapter._open(), prepare)
    return result
