"""Maps each position of the global stream to the index of an example.

The stream is all the epochs, one after the other: position `p` is in epoch `p // len(source)`.
"""

import copy
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.core import fingerprints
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


class Order:
    """Which row fills each position of the stream, as a pure function. A Loader's `shuffle` takes any.

    The stream is the epochs one after the other, and the global batches are consecutive pieces of it.
    So position `p` is in epoch `p // size`. A subclass holds its options as attributes, and defines
    `indices`. In a `Mixture`, the order applies to each source separately.

    Attributes:
        size: The number of rows in the source. `bind` sets it.
        key: A 64-bit number that follows from the Loader's seed, to draw from. `bind` sets it.

    Examples:
        >>> from feedline.pipeline import Loader
        >>> from feedline.tools.testing import Numbers
        >>> class Backwards(Order):
        ...     def indices(self, positions):
        ...         return self.size - 1 - positions % self.size
        >>> Loader(Numbers(5), 3, shuffle=Backwards()).batch_at(0)["id"]
        array([4, 3, 2])
    """

    size: int
    key: int

    # Whether the source's shards are known. If not, prefetch hints name single rows.
    sharded = True
    # The number of sources that it reads.
    sources = 1
    # Within a mixture, position `p` belongs to lane `p % lanes`.
    lanes = 1

    def bind(self, source: core.IndexableSource, key: int) -> "Order":
        """Returns the order for one source: by default a copy of this one, with `size` and `key` set.

        Extend it to prepare anything else, such as a table from the source's labels.
        """
        bound = copy.copy(self)
        vars(bound).update(size=len(source), key=key, sharded=source.shard_sizes is not None)
        return bound

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position. Positions come in any order, on any thread."""
        raise core.ArgumentTypeError(f"{type(self).__name__} must define indices(positions).")

    def shuffled(self, positions: Int64s, size: int) -> Int64s:
        """Returns the numbers at these positions of an endless series of permutations of `range(size)`.

        They depend only on `key`, and take no memory. With the source's size, this is `shuffle=True`.
        """
        return _native.shuffle(self.key, size, np.ascontiguousarray(positions, np.int64))

    def identity(self, source: core.IndexableSource) -> str:
        """Returns the string that a Loader's state holds. A state with another one is refused.

        By default it covers the name of the class and its attributes, which must be plain values or arrays.
        """
        options = [[name, _plain(self, value)] for name, value in sorted(vars(self).items())]
        return f"{type(self).__name__}({core.digest(options)[:16]})"

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch of each position, in a source of `size` examples."""
        return positions // max(size, 1)

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns one index in each shard that will be read soon after `positions`, and before `stop`.

        An order that reads all shards at once returns none.
        """
        return positions[:0]


def _plain(order: Order, value: Any) -> Any:
    """Returns an option of an order as JSON, which is the same in every run."""
    if isinstance(value, np.ndarray | np.generic | bytes):
        return fingerprints.of_batch(value if isinstance(value, bytes) else np.asarray(value))
    if isinstance(value, list | tuple | dict):
        return [
            _plain(order, each) for each in (value.items() if isinstance(value, dict) else value)
        ]
    if isinstance(value, str | int | float | None):
        return value
    raise core.ArgumentTypeError(
        f"A Loader's state cannot identify {type(order).__name__}, which holds {value!r:.80}. Define "
        "its identity(source): a string that changes when its order does."
    )


class CheckedOrder(Order):
    """Gives a user's order the members that it lacks, and checks the indices that it returns."""

    def __init__(self, order: Any, source: core.IndexableSource) -> None:
        if not callable(getattr(order, "indices", None)):
            raise core.ArgumentTypeError(
                f"An order needs a method indices(positions), as in pipeline.Order, unlike {order!r}."
            )
        self._order, self.size, self.sharded = order, len(source), source.shard_sizes is not None
        members = ("sharded", "sources", "lanes", "epochs", "upcoming")
        vars(self).update({name: getattr(order, name) for name in members if hasattr(order, name)})

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        if not len(positions):
            return positions
        found = np.asarray(self._order.indices(positions.copy()))
        fits = found.shape == positions.shape and found.dtype.kind in "iu"
        if not (fits and found.min() >= 0 and found.max() < self.size):
            raise core.ArgumentError(
                f"{type(self._order).__name__}.indices must return an integer from 0 to {self.size - 1} "
                f"for each of the {len(positions)} positions, not {found!r:.200}."
            )
        return found.astype(np.int64)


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

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        return _native.shuffle(self.key, self.size, positions)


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
