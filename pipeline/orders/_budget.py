"""Batches in which every row is from one length bucket, and each bucket has its own number of rows."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._buckets import Buckets
from feedline.pipeline.orders._mixed import Dealer, MixedOrder, Part, Path, Recall, shares_of
from feedline.pipeline.orders._order import Int64s, Order, groups
from feedline.pipeline.orders._schedule import Schedule


class BucketSteps(Order):
    """An order in which each step has one bucket, and `stride` positions of which it may use fewer."""

    sharded = False
    steps = 0  # In an epoch, if there are epochs.

    def __init__(self, rows: list[int]) -> None:
        self.rows, self.stride = rows, max(rows)

    def batch(self, step: int) -> tuple[int, int]:
        """Returns the bucket of a step, and its number of real rows."""
        raise NotImplementedError


class BudgetOrder(BucketSteps):
    """Cuts each epoch into batches, from the longest bucket to the shortest, and shuffles the batches.

    A bucket's last batch is filled up from the next, so only one is incomplete. It ends the epoch.

    Args:
        buckets: The bucket of each row.
        rows: The rows in a batch of each bucket.
        key: Shuffles each bucket, and the batches. None shuffles neither.
        drop: Whether to leave out the incomplete batch.
    """

    def __init__(self, buckets: Buckets, rows: list[int], key: int | None, drop: bool) -> None:
        super().__init__(rows)
        self._key, self.size = key, len(buckets.of_row)
        self._sorted, counts = _longest_first(buckets.of_row, len(rows))
        self._bounds, starts, at = core.splits_of(counts), [], 0
        for size, end in zip(rows[::-1], self._bounds[1:].tolist(), strict=True):
            starts.append(np.arange(at, end, size))
            at += size * len(starts[-1])
        self._starts = np.append(np.concatenate(starts), min(at, self.size))
        self._buckets = np.repeat(range(len(rows))[::-1], [*map(len, starts)])
        self._full = len(self._buckets) - (at > self.size)
        self.steps = self._full if drop else len(self._buckets)

    def batch(self, step: int) -> tuple[int, int]:
        """Returns the bucket of a step, and its number of real rows."""
        (number,) = self._numbers(np.array([step]))
        return int(self._buckets[number]), int(self._starts[number + 1] - self._starts[number])

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        steps, rows = np.divmod(positions, self.stride)
        places = (self._starts[self._numbers(steps)] + rows) % self.size
        if self._key is not None:
            for bucket, own in groups(np.searchsorted(self._bounds, places, "right") - 1):
                start, end = self._bounds[bucket : bucket + 2].tolist()
                within = steps[own] // self.steps * (end - start) + places[own] - start
                key = _native.derive_key(self._key, 2**63 + bucket)
                places[own] = start + _native.shuffle(key, end - start, within)
        return np.asarray(self._sorted[places], np.int64)

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch of each position."""
        return positions // (self.stride * self.steps)

    def _numbers(self, steps: Int64s) -> Int64s:
        epochs, numbers = np.divmod(steps, self.steps)
        if self._key is not None and (full := numbers < self._full).any():
            within = (epochs * self._full + numbers)[full]
            numbers[full] = _native.shuffle(self._key, self._full, within)
        return numbers


class BucketedMixture(BucketSteps):
    """Deals the steps to the buckets, each of which is a mixture of the sources' rows of that length.

    Every row of a source comes equally often, and a source has its weight's share of all rows. A
    source that has less than a batch in a bucket adds shorter rows to it, so as not to repeat any.

    Args:
        mixed: The order of the mixture without buckets.
        buckets: The bucket of each row.
        rows: The rows in a batch of each bucket.
        shuffle: Whether to shuffle each source's rows.
    """

    def __init__(self, mixed: MixedOrder, buckets: Buckets, rows: list[int], shuffle: bool) -> None:
        super().__init__(rows)
        # The bucket beyond the boundaries has a bound that depends on all sources, which may change.
        fewest = [rows[min(bucket, len(buckets.boundaries) - 1)] for bucket in range(len(rows))]
        members = [
            _members(buckets.of_row[part.start : part.start + len(part.source)], fewest)
            for part in mixed.parts
        ]
        fractions = np.array([[len(each) / sum(map(len, own)) for each in own] for own in members])
        # For each stage, by its first step: the share of all rows that each source has in each bucket.
        cells: dict[int, core.Array] = {}
        step, before, steps_per_row = 0, 0, 0.0
        for start, shares in mixed.dealer.stages.items():
            step, before = step + round((start - before) * steps_per_row), start
            cells[step] = (fractions * np.array(shares)[:, None] / sum(shares)).T
            steps_per_row = math.fsum((cells[step] / np.array(rows)[:, None]).flat)
        steps = {at: [*map(math.fsum, each)] / np.array(rows) for at, each in cells.items()}
        self._dealer = Dealer({at: _scaled(each) for at, each in steps.items()})
        self._mixtures: dict[int, MixedOrder] = {}
        for bucket in np.flatnonzero(fractions.any(axis=0)).tolist():
            used = np.flatnonzero(fractions[:, bucket])
            parts = [
                mixed.parts[n]._replace(
                    path=(bucket, *mixed.parts[n].path),
                    make_order=functools.partial(_Members, members[n][bucket], shuffle),
                )
                for n in used
            ]
            stages = {self._before(at, bucket): _scaled(cells[at][bucket, used]) for at in cells}
            key = _native.derive_key(mixed.key, bucket)
            self._mixtures[bucket] = MixedOrder(parts, Dealer(stages), key)
        self.sources = mixed.sources

    def batch(self, step: int) -> tuple[int, int]:
        """Returns the bucket of a step, and its number of real rows."""
        bucket = int(self._dealer.deal(np.array([step]))[0][0])
        return bucket, self.rows[bucket]

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the mixture's index at each position."""
        return self._ask(MixedOrder.indices, positions)

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch that each position's source is in."""
        return self._ask(lambda order, own: order.epochs(own, size), positions)

    def progress(self, position: int) -> Iterator[tuple[Path, Part, int]]:
        """Yields each source of each bucket, with the rows that it gave before a position."""
        for bucket, order in self._mixtures.items():
            yield from order.progress(self._before(position // self.stride, bucket))

    def resumed(self, position: int, recall: Recall) -> "BucketedMixture":
        """Returns the order in which each source of each bucket, at `position`, is where `recall` says."""
        result = copy.copy(self)
        result._mixtures = {
            bucket: order.resumed(self._before(position // self.stride, bucket), recall)
            for bucket, order in self._mixtures.items()
        }
        return result

    def _before(self, step: int, bucket: int) -> int:
        return int(self._dealer.counts(step)[bucket]) * self.rows[bucket]

    def _ask(self, ask: Callable[[MixedOrder, Int64s], Int64s], positions: Int64s) -> Int64s:
        steps, rows = np.divmod(positions, self.stride)
        buckets, turns = self._dealer.deal(steps)
        result = np.empty_like(positions)
        for bucket, own in groups(buckets):
            result[own] = ask(self._mixtures[bucket], turns[own] * self.rows[bucket] + rows[own])
        return result


class _Members(Order):
    """Some rows of a source, over and over."""

    def __init__(self, rows: core.Array, shuffle: bool, key: int) -> None:
        self._rows, self._shuffle, self.key, self.size = rows, shuffle, key, len(rows)

    def indices(self, positions: Int64s) -> Int64s:
        places = self.shuffled(positions, self.size) if self._shuffle else positions % self.size
        return self._rows[places].astype(np.int64)

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        return positions // self.size


def _longest_first(of_row: core.Array, count: int) -> tuple[core.Array, Int64s]:
    """Returns the rows, and how many each bucket has, from the longest bucket to the shortest."""
    rows = np.argsort(count - 1 - of_row, kind="stable").astype(np.min_scalar_type(len(of_row)))
    return rows, np.bincount(of_row, minlength=count)[::-1]


def _members(of_row: core.Array, fewest: list[int]) -> list[core.Array]:
    """Divides a source's rows among the buckets, so that each has none, or at least its `fewest`."""
    rows, counts = _longest_first(of_row, len(fewest))
    cuts = [0]
    for least, end in zip(fewest[::-1], np.cumsum(counts).tolist(), strict=True):
        cuts.append(max(end, cuts[-1] + least) if end > cuts[-1] else cuts[-1])
        if cuts[-1] > len(rows) > cuts[-2] > 0:  # Too few are left: the bucket before takes them.
            cuts = [len(rows) if cut >= cuts[-2] else cut for cut in cuts]
    return np.split(rows, cuts[1:-1])[::-1]


def _scaled(weights: core.Array) -> list[int]:
    return shares_of((weights / (math.fsum(weights) or 1)).tolist())


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetSchedule(Schedule):
    """A schedule whose steps differ in their rows. `global_batch_size` is the most that one has.

    Rows that do not divide evenly are padded, so the same ones make a step on any number of processes.
    """

    order: BucketSteps

    def __post_init__(self) -> None:
        self._check_epochs()

    @property
    def steps_per_epoch(self) -> int:
        """The steps that an epoch takes, unless the source is endless."""
        return self.order.steps

    def global_span(self, step: int) -> range:
        """Returns the positions of the global batch at `step`, padding left out."""
        return range(start := step * self.global_batch_size, start + self.order.batch(step)[1])

    def spans(self, steps: range) -> list[range]:
        """Returns the `span` of each of these steps."""
        return [self.span(step) for step in steps]

    def share(self, whole: range) -> int:
        """Returns the rows, padding included, that each process has of a `global_span`."""
        bucket, _ = self.order.batch(whole.start // self.global_batch_size)
        return -(-self.order.rows[bucket] // self.process.count)
