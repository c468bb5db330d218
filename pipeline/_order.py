"""Which example stands at each position of the global stream.

The stream is epoch after epoch: position `p` lies in epoch `p // len(source)`.
"""

import dataclasses
import enum
from typing import Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.pipeline import _native

Int64s: TypeAlias = npt.NDArray[np.int64]


class Purpose(enum.IntEnum):
    """The unrelated uses of a loader's one seed. Saved states rely on these numbers."""

    ORDER = 0
    ROW_SEEDS = 1

    def key(self, seed: int) -> int:
        """Returns the key for this use of `seed`."""
        return _native.derive_key(seed, self)


class Order(Protocol):
    """A pure function from positions to indices. It pickles."""

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""


@dataclasses.dataclass(frozen=True)
class PlainOrder:
    """The source's own order, in every epoch."""

    size: int

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return positions % self.size


@dataclasses.dataclass(frozen=True)
class FullShuffle:
    """A fresh permutation of the whole source in every epoch, in constant memory."""

    size: int
    key: int

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return _native.shuffle(self.key, self.size, positions)
