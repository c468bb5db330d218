"""A shuffle that reads only a few shards at a time.

The shards are permuted once and concatenated. Each lane owns a contiguous range of that sequence, as long
as its part of an epoch. So lanes share only the shards at their borders, and own the same shards in every
epoch. In each epoch a lane permutes its shards, groups them into windows, and permutes the records within
each window.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import ByEpoch, Int64s, Order, check_lanes, groups
from feedline.pipeline.orders._schedule import Schedule

# The uses of an order's key. Saved states rely on these numbers.
_OWNERS, _SHARDS, _RECORDS = range(3)


@dataclasses.dataclass(frozen=True)
class WindowShuffle(Order):
    """Shuffles the shards, and then the records within a window of a few shards at a time.

    Pass it as a Loader's `shuffle` for data that is best read a whole shard at a time, because it is
    compressed or on a slow disk or server. The source must have `shard_sizes`.

    Attributes:
        shards: The maximum number of shards in a window.
        lanes: The number of windows that are open at once. Each lane owns some of the shards and fills a
            contiguous part of every global batch. With one lane for each host, a host reads only its
            own shards. The order depends on `lanes`, and not on the number of hosts.
    """

    shards: int = 8
    lanes: int = 1

    def __post_init__(self) -> None:
        for name in ("shards", "lanes"):
            object.__setattr__(self, name, core.as_integer(name, getattr(self, name), 1))

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        return WindowOrder(self, source, key, None)

    def identity(self, source: core.IndexableSource) -> str:
        """Returns the string that identifies this shuffle of `source` in a Loader's state."""
        layout = core.digest(_shard_sizes(source).tolist())[:8]
        return f"window(shards={self.shards}, lanes={self.lanes}, layout={layout})"


def _shard_sizes(source: core.IndexableSource) -> Int64s:
    if source.shard_sizes is None:
        raise core.ArgumentError(
            f"WindowShuffle needs a source with shard_sizes, and {source!r} has none. "
            "Use shuffle=True."
        )
    sizes = np.array(source.shard_sizes, np.int64)
    if sizes.sum() != len(source) or (sizes < 0).any():
        raise core.ArgumentError(
            f"The shard_sizes of {source!r} add up to {sizes.sum()}, but it has {len(source)} rows."
        )
    return sizes[sizes > 0]


def _permutation(key: int, size: int) -> Int64s:
    return _native.shuffle(key, size, np.arange(size))


class _Plan(NamedTuple):
    """One epoch's records, lane after lane. A place is a record's number in that sequence.

    Attributes:
        lanes: The place at which each lane starts, and then the end.
        windows: The same for each window.
        pieces: The same for each piece, which is a shard or a lane's part of one.
        firsts: The source's index of each piece's first record.
    """

    lanes: Int64s
    windows: Int64s
    pieces: Int64s
    firsts: Int64s


class WindowOrder(Order):
    """The order of a `WindowShuffle`. It takes memory for each shard, and none for each record."""

    def __init__(
        self,
        shuffle: WindowShuffle,
        source: core.IndexableSource,
        key: int,
        schedule: Schedule | None,
    ) -> None:
        self._shards, self.lanes = shuffle.shards, shuffle.lanes
        # A part of a mixture has no batches, and its lanes take turns with single rows.
        self._batch = schedule.global_batch_size if schedule else self.lanes
        check_lanes(self._batch, self.lanes)
        self._size = len(source)
        self._seamless = schedule is None or schedule.seamless
        # Processes split a short last batch evenly, so the lanes must too.
        short = schedule and schedule.last_global_size < self._batch
        self._short = self._size % self._batch if short else 0
        self._keys = [_native.derive_key(key, use) for use in (_OWNERS, _SHARDS, _RECORDS)]
        sizes = _shard_sizes(source)
        shuffled = _permutation(self._keys[_OWNERS], len(sizes))
        self._firsts = core.splits_of(sizes)[shuffled]
        self._starts = core.splits_of(sizes[shuffled])
        self._plans: ByEpoch[_Plan] = ByEpoch()

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        result = np.empty_like(positions)
        for epoch, rows in groups(positions // max(self._size, 1)):
            plan = self._plan(epoch)
            places = self._places(plan, epoch, positions[rows])
            epoch_key = _native.derive_key(self._keys[_RECORDS], epoch)
            for window, inside in groups(np.searchsorted(plan.windows, places, "right") - 1):
                start, end = plan.windows[window : window + 2].tolist()
                key = _native.derive_key(epoch_key, window)
                places[inside] = start + _native.shuffle(key, end - start, places[inside] - start)
            piece = np.searchsorted(plan.pieces, places, "right") - 1
            result[rows] = plan.firsts[piece] + places - plan.pieces[piece]
        return result

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns an index in each shard of the next window, for each lane of `positions`."""
        epoch = int(positions.max()) // self._size
        plan = self._plan(epoch)
        places = self._places(plan, epoch, positions[positions >= epoch * self._size])
        found = []
        for window in np.unique(np.searchsorted(plan.windows, places, "right")).tolist():
            later, start = plan, plan.windows[window]
            lane = np.searchsorted(plan.lanes, start - 1, "right") - 1
            if start == plan.lanes[lane + 1]:
                if stop is not None and (epoch + 1) * self._size >= stop:
                    continue
                later = self._plan(epoch + 1)
                start = later.lanes[lane]
            window = int(np.searchsorted(later.windows, start))
            first, *last = np.searchsorted(later.pieces, later.windows[window : window + 2])
            found.append(later.firsts[first : max(last, default=first)])
        return np.concatenate([positions[:0], *found])

    def _rows_before(self, epoch: int, offsets: Int64s, lanes: Int64s) -> Int64s:
        """Returns how many rows each of `lanes` has filled in an epoch, up to each offset."""
        width = self._batch // self.lanes

        def filled(count: Int64s | int) -> Int64s:
            return count // self._batch * width + np.clip(
                count % self._batch - lanes * width, 0, width
            )

        if self._seamless:
            lead = epoch * self._size % self._batch
            return filled(offsets + lead) - filled(lead)
        full = np.minimum(offsets, self._size - self._short)
        first, last = (-(-lane * self._short // self.lanes) for lane in (lanes, lanes + 1))
        rows: Int64s = filled(full) + np.clip(offsets - full, first, last) - first
        return rows

    def _places(self, plan: _Plan, epoch: int, positions: Int64s) -> Int64s:
        offsets = positions - epoch * self._size
        if self.lanes == 1:
            return offsets
        rows = (positions if self._seamless else offsets) % self._batch
        in_short_batch = offsets >= self._size - self._short
        lanes = rows * self.lanes // np.where(in_short_batch, self._short, self._batch)
        places: Int64s = plan.lanes[lanes] + self._rows_before(epoch, offsets, lanes)
        return places

    def _plan(self, epoch: int) -> _Plan:
        return self._plans.get(epoch, self._make_plan)

    def _make_plan(self, epoch: int) -> _Plan:
        lanes = core.splits_of(
            self._rows_before(epoch, np.array(self._size), np.arange(self.lanes))
        )
        cuts = np.union1d(self._starts, lanes)
        shard = np.searchsorted(self._starts, cuts[:-1], "right") - 1
        firsts = self._firsts[shard] + cuts[:-1] - self._starts[shard]
        epoch_key = _native.derive_key(self._keys[_SHARDS], epoch)
        windows = []
        for lane, (start, end) in enumerate(itertools.pairwise(np.searchsorted(cuts, lanes))):
            if count := int(end - start):
                pieces = start + _permutation(_native.derive_key(epoch_key, lane), count)
                # Of even size, since a last window of one shard would hardly be shuffled.
                windows += np.array_split(pieces, -(-count // self._shards))
        order = np.concatenate(windows)
        pieces = core.splits_of(np.diff(cuts)[order])
        return _Plan(
            lanes, pieces[core.splits_of(np.array([*map(len, windows)]))], pieces, firsts[order]
        )
