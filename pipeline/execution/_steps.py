"""Makes the batch at a step: read, transform, pad."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline._transform import BatchInfo, Transform
from feedline.pipeline.orders._order import Int64s, Order
from feedline.pipeline.orders._schedule import Schedule, positions_of

MASK = "_mask"

_STEPS_AHEAD = 4


Made: TypeAlias = tuple[core.Batch, int]
"""A finished batch, and how many of its rows stand in for damaged records."""


@dataclasses.dataclass(frozen=True)
class Steps:
    """A pure function from steps to one process's batches. Thread-safe."""

    source: core.Source
    schedule: Schedule
    order: Order
    seed: int
    transform: Transform | None
    skip_damaged: bool

    def make(self, steps: range) -> Iterator[Made]:
        """Yields the batch of each step, and raises an error only at the step that causes it.

        Several steps share one read, so the source must be `rowwise` unless there is just one.
        """
        spans = self.schedule.spans(steps)
        self._hint(steps, spans[-1])
        if len(steps) > 1 and all(spans):
            positions = positions_of(spans)
            indices = self.order.indices(positions)
            try:
                joined = self._read(indices)
            except Exception:  # noqa: S110 - it comes up again below, at its own step
                pass
            else:
                sizes = [len(span) for span in spans]
                if self.transform is None and not self._masks:
                    yield from zip(batches.split(joined, sizes), itertools.repeat(0))
                    return
                parts = batches.split((joined, indices, positions), sizes)
                for step, (batch, indices, positions) in zip(steps, parts, strict=True):
                    batch = self._transformed(batch, step, indices, positions)
                    yield self._padded(batch, np.ones(len(indices), bool)), 0
                return
        for step, span in zip(steps, spans, strict=True):
            yield self._make_one(step, span)

    @property
    def _masks(self) -> bool:
        return self.skip_damaged or self.schedule.remainder == "pad"

    def _hint(self, steps: range, last: range) -> None:
        """Tells the source what will be read after `steps`: the next shards, or else rows."""
        prefetch = getattr(self.source, "prefetch", None)
        if prefetch is None or not last:
            return
        stop = self.schedule.stop_position(steps.start)
        if hasattr(self.source, "shard_sizes"):
            indices = self.order.upcoming(positions_of([last]), stop)
        else:
            positions = positions_of([self.schedule.span(step + _STEPS_AHEAD) for step in steps])
            indices = self.order.indices(positions if stop is None else positions[positions < stop])
        if len(indices):
            prefetch(indices)

    def _make_one(self, step: int, span: range) -> Made:
        positions = positions_of([span])
        indices = self.order.indices(positions)
        intact = np.ones(len(indices), bool)
        try:
            batch = self._read(indices, self._info(step, indices, positions)) if span else None
        except core.DamagedPayloadError:
            if not self.skip_damaged:
                raise
            intact = self._intact(indices)
            positions, indices = positions[intact], indices[intact]
            batch = (
                self._read(indices, self._info(step, indices, positions)) if len(indices) else None
            )
        batch = (
            self._transformed(batch, step, indices, positions)
            if len(indices)
            else self._no_rows(step)
        )
        return self._padded(batch, intact), len(intact) - len(indices)

    def _info(self, step: int, indices: Int64s, positions: Int64s) -> BatchInfo:
        return BatchInfo(step, indices, positions, self.seed, self._global_indices)

    def _global_indices(self, step: int) -> Int64s:
        return self.order.indices(positions_of([self.schedule.global_span(step)]))

    def _read(self, indices: Int64s, info: BatchInfo | None = None) -> core.Batch:
        read_step = getattr(self.source, "read_step", None)
        batch = read_step(info) if info and read_step else self.source.read(indices)
        batches.check_rows(batch, len(indices), f"{type(self.source).__name__}.read")
        return batch

    def _intact(self, indices: Int64s) -> core.Array:
        """Returns which of these can be read. Halving finds them through any wrapper."""
        try:
            self.source.read(indices)
        except core.DamagedPayloadError:
            if len(indices) == 1:
                return np.zeros(1, bool)
            return np.concatenate([self._intact(half) for half in np.array_split(indices, 2)])
        return np.ones(len(indices), bool)

    def _no_rows(self, step: int) -> core.Batch:
        """Returns an empty batch, whose leaves have the shapes that the transform would give."""
        if self.transform is None:
            none = np.zeros(0, np.int64)
            return self._read(none, self._info(step, none, none))
        # A transform of no rows cannot show its shapes, so it gets one that is then cut off.
        first = self.schedule.global_span(step).start
        for position in range(first, first + 2 * self.schedule.size):
            positions = np.array([position])
            indices = self.order.indices(positions)
            if not self.skip_damaged or self._intact(indices)[0]:
                break
        batch = self._transformed(
            self._read(indices, self._info(step, indices, positions)), step, indices, positions
        )
        return batches.take(batch, slice(0, 0))

    def _transformed(
        self, batch: core.Batch, step: int, indices: Int64s, positions: Int64s
    ) -> core.Batch:
        if self.transform is None:
            return batch
        batch = self.transform(batch, self._info(step, indices, positions))
        batches.check_rows(batch, len(indices), "transform")
        return batch

    def _padded(self, batch: core.Batch, intact: core.Array) -> core.Batch:
        """Adds `_mask`, and zero rows for damaged records and for the end of an epoch."""
        if not self._masks:
            return batch
        if not isinstance(batch, dict):
            option = "skip_damaged=True" if self.skip_damaged else "remainder='pad'"
            raise core.ArgumentError(
                f"{option} adds {MASK!r} to each batch, so a batch must be a dict, not a "
                f"{type(batch).__name__}. Make it one with Map or a transform."
            )
        mask = intact
        if self.schedule.remainder == "pad" and len(intact) < self.schedule.batch_size:
            mask = np.pad(intact, (0, self.schedule.batch_size - len(intact)))
        if not mask.all():
            batch = batches.spread(batch, mask)
        # A mask that the batch brings along is now false in the new rows, too.
        own = batch.get(MASK, mask)
        if getattr(own, "dtype", None) != np.bool_ or own.ndim != 1:
            raise core.ArgumentError(
                f"The batch has its own {MASK!r}, which is not one bool for each row. Rename it."
            )
        return {**batch, MASK: own}
