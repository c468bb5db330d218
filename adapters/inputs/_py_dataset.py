"""Reads Keras's `PyDataset` as Keras does, with its epoch hooks."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from feedline.core import batches, nest
from feedline.formats import _conversion
from feedline.pipeline import LONGEST_PEEK


def is_py_dataset(value: Any) -> bool:
    """Whether this is a `keras.utils.PyDataset`, also known as `Sequence`. It never imports Keras."""
    kind = getattr(getattr(sys.modules.get("keras"), "utils", None), "Sequence", None)
    return kind is not None and isinstance(value, kind)


class Epochs:
    """Iterates over a PyDataset, calling `on_epoch_begin` before each pass and `on_epoch_end` after it."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self._served: int | None = None  # The batches given in this epoch. None between epochs.

    def __len__(self) -> int:
        count = self._batches.num_batches
        return sys.maxsize if count is None else int(count)

    def __iter__(self) -> Iterator[Any]:
        if (self._served or 0) > LONGEST_PEEK:
            self._end()
        if self._served is None:
            self._batches.on_epoch_begin()
        self._served = 0
        try:
            last = len(self)
        except NotImplementedError:
            last = sys.maxsize
        for served, batch in enumerate(self._in_order(last), 1):
            self._served = served
            if served == last:
                # A caller that knows the length never asks for another batch, so end the epoch here.
                # Copy the batch first, because the hook may shuffle the data in place.
                batch = nest.map_leaves(batches.copy_leaf, _conversion.as_batch(batch))
                self._end()
            yield batch
            if served == last:
                return
        self._end()

    def _in_order(self, count: int) -> Iterable[Any]:
        if isinstance(self._batches, Iterable):  # It is not, in older versions of Keras.
            return self._batches
        return map(self._batches.__getitem__, range(count))

    def _end(self) -> None:
        self._served = None
        self._batches.on_epoch_end()
