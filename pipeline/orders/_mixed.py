"""The order of a mixture, and how far each of its sources has come."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s, Order, groups

# Weights become integers that add up to about this, so that the order is exact and the same everywhere.
_RESOLUTION = 2**30

Path: TypeAlias = tuple[str | int, ...]
"""A source's name, after those of the mixtures around it, or after the number of its length bucket."""


def shares_of(weights: Iterable[float]) -> list[int]:
    """Returns weights that add up to 1 as integers."""
    return [max(round(weight * _RESOLUTION), int(weight > 0)) for weight in weights]


class Dealer:
    """Deals the positions of a stream to several sources.

    The first source takes its share of the positions, evenly spread. The second takes its share of
    those that are left, and so on. So a position's source, and how many rows that source has given
    before it, follow from the position alone.

    Args:
        stages: The sources' shares, by the position from which they hold. The first is 0.
        period: The number of positions after which the stages start again, while the sources go on.
    """

    def __init__(self, stages: Mapping[int, Sequence[int]], period: int | None = None) -> None:
        self.stages, self.period = stages, period
        self._starts, self._shares = np.array([*stages]), np.array([*stages.values()], np.int64)
        # Each stage deals as if it had begun at 0. These make each source continue where it was.
        self._shifts = np.zeros_like(self._shares)
        for stage, start in enumerate([*stages][1:], 1):
            self._shifts[stage] = self._given(stage - 1, start) - self._given(stage, start)
        self._in_period = self._given(self._stages(period or 0), period or 0)
        self._plain = len(stages) == 1 and self._shares.all() and not period

    def counts(self, position: int) -> Int64s:
        """Returns how many rows each source has given before a position."""
        rounds, position = divmod(position, self.period) if self.period else (0, position)
        return rounds * self._in_period + self._given(self._stages(position), position)

    def deal(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """Returns the source at each position, and how many rows it has given before."""
        if self._plain:
            return _native.deal(self._shares[0], positions)
        period = self.period or 2**62
        rounds, positions = positions // period, positions % period
        sources, own = np.empty_like(positions), np.empty_like(positions)
        for stage, rows in groups(self._stages(positions)):
            (used,) = self._shares[stage].nonzero()
            found, given = _native.deal(self._shares[stage, used], positions[rows])
            sources[rows], own[rows] = used[found], given + self._shifts[stage, used][found]
        return sources, own + rounds * self._in_period[sources]

    def _stages(self, positions: Int64s | int) -> Any:
        return self._starts.searchsorted(positions, "right") - 1

    def _given(self, stage: int, left: int) -> Int64s:
        counts: Int64s = self._shifts[stage].copy()
        shares = self._shares[stage].tolist()
        total = sum(shares)
        for source in np.flatnonzero(shares):
            counts[source] += (taken := (left * shares[source] + total // 2) // total)
            left, total = left - taken, total - shares[source]
        return counts


class Part(NamedTuple):
    """One source of a mixture.

    Attributes:
        start: The mixture's index of its first row.
        number: Determines the key of its shuffle.
        make_order: Takes that key.
        shift: How many rows it is ahead of what was dealt to it, after a remix.
    """

    path: Path
    source: core.IndexableSource
    start: int
    number: int
    make_order: Callable[[int], Order]
    shift: int = 0


Recall: TypeAlias = Callable[[Path, Part], tuple[int, int]]
"""Returns the `number` of a source, and the rows that it has given, as a state has them."""


class MixedOrder(Order):
    """Interleaves the orders of several sources. Each lane is interleaved separately."""

    def __init__(self, parts: list[Part], dealer: Dealer, key: int) -> None:
        self.parts, self.key = parts, key
        self._orders = [part.make_order(_native.derive_key(key, part.number)) for part in parts]
        self.sharded = all(order.sharded for order in self._orders)
        self.sources = sum(order.sources for order in self._orders)
        self.lanes = max(order.lanes for order in self._orders)
        if dealer.period and self.lanes > 1:
            raise core.ArgumentError("A Mixture with stop= cannot be shuffled in several lanes.")
        in_lane = {-(-start // self.lanes): shares for start, shares in dealer.stages.items()}
        self.dealer = Dealer(in_lane, dealer.period)

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the mixture's index at each position."""
        result = np.empty_like(positions)
        for rows, own, part, order in self._dealt(positions):
            result[rows] = part.start + order.indices(own)
        return result

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch that each position's source is in."""
        result = np.empty_like(positions)
        for rows, own, part, order in self._dealt(positions):
            result[rows] = order.epochs(own, len(part.source))
        return result

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns one index in each of the next shards of every source that has rows here."""
        dealt = self._dealt(positions)
        return np.concatenate([p.start + order.upcoming(own, None) for _, own, p, order in dealt])

    def progress(self, position: int, within: Path = ()) -> Iterator[tuple[Path, Part, int]]:
        """Yields each source, also of inner mixtures, with the rows that it gave before a position."""
        for part, order, count in self._counts(position):
            yield within + part.path, part, count + part.shift
            if isinstance(order, MixedOrder):
                yield from order.progress(abs(count + part.shift), within + part.path)

    def resumed(self, position: int, recall: Recall, within: Path = ()) -> "MixedOrder":
        """Returns the order in which each source, at `position`, is where `recall` says."""
        result = copy.copy(self)
        result.parts, result._orders = [], []
        for part, order, count in self._counts(position):
            number, given = recall(within + part.path, part)
            if number != part.number:
                order = part.make_order(_native.derive_key(self.key, number))
            if isinstance(order, MixedOrder):
                order = order.resumed(abs(given), recall, within + part.path)
            result.parts.append(part._replace(number=number, shift=given - count))
            result._orders.append(order)
        return result

    def _counts(self, position: int) -> Iterator[tuple[Part, Order, int]]:
        """Yields each source, its order, and the rows that were dealt to it before a position."""
        counts = self.dealer.counts(position // self.lanes) * self.lanes
        return zip(self.parts, self._orders, counts.tolist(), strict=True)

    def _dealt(self, positions: Int64s) -> Iterator[tuple[core.Array | slice, Int64s, Part, Order]]:
        """Yields for each source that has rows here: the rows, their positions in it, it, and its order."""
        if self.lanes == 1:
            sources, own = self.dealer.deal(positions)
        else:
            places, lanes = np.divmod(positions, self.lanes)
            sources, own = self.dealer.deal(places)
            own = own * self.lanes + lanes
        for source, rows in groups(sources):
            part = self.parts[source]
            # Steps before a remix may reach back beyond a source's start. Adapters sample such steps.
            given = abs(own[rows] + part.shift) if part.shift else own[rows]
            yield rows, given, part, self._orders[source]
