"""Chooses the order that a Loader's options ask for."""

import functools
from typing import Any, NamedTuple

from feedline import core
from feedline.pipeline._code import is_feedlines
from feedline.pipeline.orders._buckets import BucketOrder, Buckets
from feedline.pipeline.orders._budget import BucketedMixture, BudgetOrder, BudgetSchedule
from feedline.pipeline.orders._mixed import MixedOrder
from feedline.pipeline.orders._order import CheckedOrder, FullShuffle, Lanes, Order, PlainOrder
from feedline.pipeline.orders._schedule import Schedule
from feedline.pipeline.orders._window import WindowOrder, WindowShuffle
from feedline.pipeline.sources._packed import Packed
from feedline.pipeline.sources._wrapper import with_inner


class Budget(NamedTuple):
    """The options of batches by budget."""

    max_tokens: int
    rows_multiple: int
    drop: bool

    def rows(self, buckets: Buckets) -> list[int]:
        """Returns the rows in a batch of each bucket."""
        multiple = self.rows_multiple
        rows = [self.max_tokens // bound // multiple * multiple for bound in buckets.bounds]
        for bucket, (row, length) in buckets.longest.items():
            if not rows[bucket]:
                raise core.ArgumentError(
                    f"Row {row} is {length} long, so a batch with it takes at least "
                    f"{multiple * buckets.bounds[bucket]} tokens, but max_tokens={self.max_tokens}. "
                    "Raise that, or shorten or leave out such rows with map or filter."
                )
        return [max(each, 1) for each in rows]

    def __str__(self) -> str:  # States hold this.
        return f"max_tokens={self.max_tokens}/{self.rows_multiple}{'/drop' * self.drop}"


def order_of(
    shuffle: bool | Order, schedule: Schedule | None, source: core.IndexableSource, key: int
) -> Order:
    """Returns the order of a source. A part of a mixture has no schedule of its own."""
    if source.own_order is not None:
        own: Order = source.own_order(key, functools.partial(order_of, shuffle, None))
        return own if is_feedlines(type(own)) else CheckedOrder(own, source)
    if isinstance(shuffle, WindowShuffle):
        return WindowOrder(shuffle, source, key, schedule)
    if isinstance(shuffle, Order):
        return CheckedOrder(shuffle.bind(source, key), source)
    if shuffle:
        return FullShuffle().bind(source, key)
    return PlainOrder(len(source), source.shard_sizes)


def in_lanes(order: Order, schedule: Schedule) -> Order:
    laned = schedule.endless and order.lanes > 1
    return Lanes(order, schedule.global_batch_size) if laned else order


def bucketed(
    order: Order, buckets: Buckets, schedule: Schedule, key: int | None, budget: Budget | None
) -> tuple[Order, Schedule]:
    """Returns the order and the schedule that group rows by length. `key` is None if unshuffled."""
    if not (budget or schedule.endless):
        return BucketOrder(order, buckets, schedule, key), schedule
    rows = budget.rows(buckets) if budget else [schedule.global_batch_size] * len(buckets.bounds)
    if isinstance(order, MixedOrder):
        order = BucketedMixture(order, buckets, rows, key is not None)
    else:
        order = BudgetOrder(buckets, rows, key, bool(budget and budget.drop))
    fields: dict[str, Any] = vars(schedule) | {"global_batch_size": max(rows)}
    return order, BudgetSchedule(**fields, order=order) if budget else schedule


def check_bucketed(
    source: core.IndexableSource, order: Order, shuffle: bool | Order, by_steps: bool
) -> None:
    """Raises if an order cannot be grouped by length. With `by_steps`, each step has one bucket."""
    if isinstance(shuffle, Order if by_steps else WindowShuffle):
        raise core.ArgumentError(
            f"These length buckets cannot be combined with a {type(shuffle).__name__}, because a "
            "bucket takes examples from all shards, and each equally often. Use shuffle=True."
        )
    if by_steps and any(isinstance(each, Packed) for each in with_inner(source)):
        raise core.ArgumentError("Packed rows all have one length, so pass only global_batch_size.")
    if isinstance(order, MixedOrder):
        fits = not order.dealer.period and not any(part.source.own_order for part in order.parts)
    else:
        fits = isinstance(order, FullShuffle | PlainOrder)
    if by_steps and not fits:
        raise core.ArgumentError(
            "Batches cannot be formed by length from a mixture of mixtures or a source with its own "
            "order, nor by max_tokens from a mixture with stop=. Mix all sources at once, without stop."
        )
