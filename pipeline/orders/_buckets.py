"""Batches of examples of about one length."""

import itertools
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import ByEpoch, Int64s, Order, groups
from feedline.pipeline.orders._schedule import Schedule

_ROWS_PER_MEASUREMENT = 256


def check_buckets(boundaries: Sequence[int]) -> tuple[int, ...]:
    """Returns the longest length of each bucket."""
    if isinstance(boundaries, str) or np.ndim(boundaries) != 1:
        raise core.BadArgumentError(f"Length buckets are a list of lengths, not {boundaries!r}.")
    checked = tuple(core.as_integer("A bucket's length", each, 1) for each in boundaries)
    if not checked or any(low >= high for low, high in itertools.pairwise(checked)):
        raise core.ArgumentError(f"The buckets' lengths must rise, and {boundaries} do not.")
    return checked


class BucketOrder(Order):
    """Regroups each epoch of another order, whose full batches it sorts by bucket and cuts anew.

    The rows of an epoch's incomplete batches stay where they are, so every example is as likely to
    be dropped as before. Where two buckets meet, one batch holds both. It keeps a few integers for
    each example.

    Args:
        order: The order to regroup.
        source: Gives the lengths.
        boundaries: The longest length of each bucket. Longer examples make one more.
        schedule: Says where batches start.
        key: Shuffles the batches. If None, they go from the shortest bucket to the longest.
    """

    def __init__(
        self,
        order: Order,
        source: core.IndexableSource,
        boundaries: tuple[int, ...],
        schedule: Schedule,
        key: int | None,
    ) -> None:
        if schedule.endless:
            raise core.ArgumentError(
                f"Length buckets regroup each epoch, and {source!r} has no epochs."
            )
        if source.lengths is None:
            raise core.ArgumentError(
                f"Length buckets need a source with lengths(), not {source!r}."
            )
        self.sharded = order.sharded
        self._order, self._schedule, self._key = order, schedule, key
        self._buckets = np.empty(schedule.size, np.min_scalar_type(len(boundaries)))
        for start in range(0, schedule.size, _ROWS_PER_MEASUREMENT):
            indices = np.arange(start, min(start + _ROWS_PER_MEASUREMENT, schedule.size))
            self._buckets[indices] = np.searchsorted(boundaries, source.lengths(indices))
        self._epochs: ByEpoch[Int64s] = ByEpoch()

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        epochs, offsets = np.divmod(positions, max(self._schedule.size, 1))
        result = np.empty_like(positions)
        for epoch, rows in groups(epochs):
            result[rows] = self._epochs.get(epoch, self._regrouped)[offsets[rows]]
        return result

    def _regrouped(self, epoch: int) -> Int64s:
        size, rows = self._schedule.size, self._schedule.global_batch_size
        indices = self._order.indices(epoch * size + np.arange(size))
        start = min(-epoch * size % rows, size) if self._schedule.seamless else 0
        count = (size - start) // rows
        full = indices[start : start + count * rows]
        batches = full[np.argsort(self._buckets[full], kind="stable")].reshape(count, rows)
        if self._key is not None:
            key = _native.derive_key(self._key, epoch)
            batches = batches[_native.shuffle(key, count, np.arange(count))]
        full[:] = batches.ravel()
        return indices
