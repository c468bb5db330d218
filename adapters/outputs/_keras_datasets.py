"""The datasets that Keras reads on JAX and PyTorch. This module imports Keras, so it is loaded late."""

import importlib
import operator
from typing import Any

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase

keras: Any = importlib.import_module("keras")


class InOrder(keras.utils.PyDataset):  # type: ignore[misc]
    """A PyDataset that gives a pass in the adapter's order, and ignores the indices that `fit` shuffles.

    Keras asks for the length whenever it starts to read. If an epoch has ended since the last
    batch, the next read opens a new pass. If Keras read only a few batches to inspect them, the
    Loader's pass starts again.
    """

    def __init__(self, adapter: AdapterBase, opened: _passes.Opener) -> None:
        super().__init__()
        self._adapter, self._opened = adapter, opened
        self._batches: _passes.BatchIterator | None = None
        self._first_index: int | None = None
        self._start = self._served = 0
        self._starting = self._ended = self._length_asked = False

    @property
    def num_batches(self) -> int | None:
        """The batches in a whole pass or, at the start of an epoch, those that a resumed Loader has left."""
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
        """Notes that an epoch is starting."""
        self._starting = True

    def on_epoch_end(self) -> None:
        """Rewinds the Loader if Keras only inspected the first batches. Keras calls this then too."""
        peeked = self._length_asked and 0 < self._served < (self._adapter.num_batches or 0)
        if peeked and self._adapter.loader is not None:
            # Keras may have read the last batch of a resumed pass, which would end that pass.
            self._adapter.loader.seek(self._start)
            self._served = 0
        self._starting, self._ended = False, True

    def __getitem__(self, index: int) -> Any:
        again = operator.index(index) == self._first_index
        if self._batches is None or again or (self._ended and self._length_asked):
            self._batches, self._first_index, self._served = self._opened(), index, 0
            self._start = getattr(self._adapter.loader, "step", 0)
        self._served += 1
        self._starting = self._ended = self._length_asked = False
        try:
            return next(self._batches)
        except StopIteration:
            raise core.OutOfRangeError(f"The data ended before batch {index}.") from None


def of_unknown_length(sample: list[core.Batch], opened: _passes.Opener) -> Any:
    """Returns a dataset for Keras's JAX backend whose number of batches is not known in advance.

    A PyDataset cannot end early, and a generator gives only one epoch. The remaining option is
    Keras's own adapter for generators, which is not public.
    """
    try:
        base = importlib.import_module("keras.src.trainers.data_adapters").GeneratorDataAdapter
        result = base(batch for batch in sample)
        usable = callable(result.generator)
    except (ImportError, AttributeError):
        usable = False
    if not usable:
        raise core.ArgumentError(
            f"On JAX, Keras {keras.__version__} needs the number of batches in an epoch. Pass "
            "num_batches= to adapt()."
        )
    result.generator = opened
    return result
