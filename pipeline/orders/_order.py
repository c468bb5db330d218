"""Maps each position of the global stream to the index of an example.

The stream is all the epochs, one after the other: position `p` is in epoch `p // len(source)`.
"""

import abc
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.pipeline import _native

Int64s: TypeAlias = npt.NDArray[np.int64]

_T = TypeVar("_T")

_SHARDS_AHEAD = 2
_EPOCHS_KEPT = 3


class Purpose(enum.IntEnum):
    """The independent uses of a Loader's seed. Saved states rely on these numbers."""

    ORDER = 0
    ROW_SEEDS = 1
    BUCKETS = 2

    def key(self, seed: int) -> int:
        """Returns the key for this use of `seed`."""
        return _native.derive_key(seed, self)


class Order(abc.ABC):
    """A pure function from positions to indices. It can be pickled.

    Attributes:
        sharded: Whether the source's shards are known. If not, prefetch hints name single rows.
        sources: The number of sources that it reads.
        lanes: The number of lanes. Within a mixture, position `p` belongs to lane `p % lanes`.
    """

    sharded = True
    sources = 1
    lanes = 1

    @abc.abstractmethod
    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch of each position, in a source of `size` examples."""
        return positions // max(size, 1)

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns one index in each shard that will be read soon after `positions`, and before `stop`.

        An order that reads all shards at once returns none.
        """
        return positions[:0]


class PlainOrder(Order):
    """The source's own order, in every epoch."""

    def __init__(self, size: int, shard_sizes: Sequence[int] | None) -> None:
        self._size = size
        self.sharded = shard_sizes is not None
        self._shard_ends = np.cumsum(() if shard_sizes is None else shard_sizes, dtype=np.int64)
        self._shard_ends = self._shard_ends[np.diff(self._shard_ends, prepend=0) > 0]

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return positions % self._size

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns the first index of each of the next few shards."""
        epoch, index = divmod(int(positions[-1]), self._size)
        shard = np.searchsorted(self._shard_ends, index, side="right")
        starts = epoch * self._size + self._shard_ends[shard : shard + _SHARDS_AHEAD]
        return self.indices(starts if stop is None else starts[starts < stop])


class FullShuffle(Order):
    """A fresh permutation of the whole source in every epoch, in constant memory."""

    def __init__(self, size: int, key: int, *, sharded: bool) -> None:
        self.sharded = sharded
        self._size = size
        self._key = key

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return _native.shuffle(self._key, self._size, positions)


class Lanes(Order):
    """Gives each lane of a mixture's order a contiguous part of every global batch."""

    def __init__(self, order: Order, batch: int) -> None:
        check_lanes(batch, order.lanes)
        self.sharded, self.sources = order.sharded, order.sources
        self._order, self._batch = order, batch

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return self._order.indices(self._inner(positions))

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch of each position."""
        return self._order.epochs(self._inner(positions), size)

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns one index in each of the next shards of these positions' lanes."""
        return self._order.upcoming(self._inner(positions), None)

    def _inner(self, positions: Int64s) -> Int64s:
        width = self._batch // self._order.lanes
        steps, rows = np.divmod(positions, self._batch)
        inner: Int64s = (steps * width + rows % width) * self._order.lanes + rows // width
        return inner


def check_lanes(batch: int, lanes: int) -> None:
    """Requires every lane to have the same share of a global batch."""
    if batch % lanes:
        raise core.ArgumentError(
            f"A global batch of {batch} cannot be split evenly over {lanes} lanes. "
            f"Use a multiple of {lanes}, or fewer lanes."
        )


class ByEpoch(Generic[_T]):
    """Caches a value for each of the most recently used epochs. Thread-safe."""

    def __init__(self) -> None:
        self._kept: dict[int, _T] = {}
        self._lock = core.ForkSafeLock()

    def get(self, epoch: int, make: Callable[[int], _T]) -> _T:
        """Returns `make(epoch)`."""
        with self._lock:
            self._kept[epoch] = self._kept.pop(epoch) if epoch in self._kept else make(epoch)
            if len(self._kept) > _EPOCHS_KEPT:
                del self._kept[next(iter(self._kept))]
            return self._kept[epoch]


def groups(labels: Int64s) -> Iterator[tuple[int, core.Array | slice]]:
    """Yields each distinct label, with the rows that have it."""
    if len(labels) and labels.min() == labels.max():
        yield int(labels[0]), slice(None)
    elif len(labels):
        # NumPy sorts 16-bit integers in linear time.
        above = labels - labels.min()
        order = np.argsort(above.astype(np.uint16) if above.max() < 2**16 else above, kind="stable")
        rising = labels[order]
        bounds = [0, *(np.flatnonzero(rising[1:] != rising[:-1]) + 1).tolist(), len(labels)]
        for label, start, stop in zip(
            rising[bounds[:-1]].tolist(), bounds, bounds[1:], strict=False
        ):
            yield label, order[start:stop]
