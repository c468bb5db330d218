"""Notices a source or a transform that writes each batch into the same array."""

import weakref
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest

_BATCHES_WATCHED = 4
_VALUES_COMPARED = 64


class ReuseCheck:
    """Watches the first batches of a pass. Later ones would overwrite those that wait to be delivered."""

    def __init__(self) -> None:
        self.left = _BATCHES_WATCHED
        self._seen: dict[tuple[Any, ...], tuple[weakref.ref[core.Array], bytes]] = {}

    def __call__(self, batch: core.Batch) -> None:
        """Raises if a leaf lies where it did in an earlier batch, and has other values."""
        self.left -= 1
        for path, leaf in nest.flatten(batch):
            if type(leaf) is not np.ndarray or leaf.dtype.hasobject or not leaf.size:
                continue
            owner = leaf.base if isinstance(leaf.base, np.ndarray) else leaf
            place = path, leaf.__array_interface__["data"][0], leaf.shape, leaf.strides
            values = leaf.flat[:: leaf.size // _VALUES_COMPARED | 1].tobytes()
            earlier, before = self._seen.get(place, (None, values))
            if earlier and earlier() is owner and before != values:
                raise core.ArgumentError(
                    f"The source or the transform writes {nest.named(path)} of each batch into the "
                    "same array, which overwrites the batches that are made ahead. Return a new "
                    "array each time, such as a copy()."
                )
            self._seen[place] = weakref.ref(owner), values
