"""Batches of examples of about one length."""

import itertools
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import ByEpoch, Int64s, Order, groups
from feedline.pipeline.orders._schedule import Schedule
from feedline.pipeline.scans._lengths import all_lengths

_ROWS_PER_PART = 4096


def check_buckets(boundaries: Sequence[int]) -> tuple[int, ...]:
    """Validates the maximum length of each bucket, and returns the lengths as a tuple."""
    if isinstance(boundaries, str) or np.ndim(boundaries) != 1:
        raise core.ArgumentTypeError(f"Length buckets are a list of lengths, not {boundaries!r}.")
    checked = tuple(core.as_integer("A bucket's length", each, 1) for each in boundaries)
    if not checked or any(low >= high for low, high in itertools.pairwise(checked)):
        raise core.ArgumentError(
            f"Length buckets must be one or more increasing lengths, not {boundaries}."
        )
    return checked


class BucketOrder(Order):
    """Regroups each epoch of another order: sorts the rows of its full batches by bucket, and rebatches.

    The rows of an epoch's incomplete batches stay where they are, so every example is equally likely to
    be dropped. Where two buckets meet, one batch holds both. It takes up to 30 bytes for each example.

    Args:
        order: The order to regroup.
        source: Provides the lengths.
        boundaries: The maximum length of each bucket. Longer examples form one more bucket.
        schedule: Determines where batches start.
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
                f"length_buckets cannot be used with {source!r}, because buckets regroup each epoch "
                "and this source has no epochs."
            )
        self.sharded = order.sharded
        self._order, self._schedule, self._key = order, schedule, key
        self._buckets = np.empty(schedule.size, np.min_scalar_type(len(boundaries)))
        lengths = all_lengths(source)
        for start in range(0, schedule.size, _ROWS_PER_PART):
            part = slice(start, start + _ROWS_PER_PART)
            self._buckets[part] = np.searchsorted(boundaries, lengths[part])
        self._epochs: ByEpoch[core.Array] = ByEpoch()

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        epochs, offsets = np.divmod(positions, max(self._schedule.size, 1))
        result = np.empty_like(positions)
        for epoch, rows in groups(epochs):
            result[rows] = self._epochs.get(epoch, self._sorted)[self._places(epoch, offsets[rows])]
        return result

    def _full_batches(self, epoch: int) -> range:
        """Returns where in an epoch each of its full batches starts."""
        size, rows = self._schedule.size, self._schedule.global_batch_size
        start = min(-epoch * size % rows, size) if self._schedule.seamless else 0
        return range(start, start + (size - start) // rows * rows, rows)

    def _places(self, epoch: int, offsets: Int64s) -> Int64s:
        """Returns the place in the sorted epoch of each of these, once the batches are shuffled."""
        if self._key is None:
            return offsets
        full, places = self._full_batches(epoch), offsets.copy()
        inside = (offsets >= full.start) & (offsets < full.stop)
        batches, rows = np.divmod(offsets[inside] - full.start, full.step)
        batches = _native.shuffle(_native.derive_key(self._key, epoch), len(full), batches)
        places[inside] = full.start + batches * full.step + rows
        return places

    def _sorted(self, epoch: int) -> core.Array:
        """Returns an epoch's indices, with those of its full batches sorted by bucket."""
        size, full = self._schedule.size, self._full_batches(epoch)
        indices = np.empty(size, np.min_scalar_type(size))
        buckets = np.empty_like(self._buckets)
        for start in range(0, size, _ROWS_PER_PART):
            part = slice(start, min(start + _ROWS_PER_PART, size))
            indices[part] = self._order.indices(epoch * size + np.arange(part.start, part.stop))
            buckets[part] = self._buckets[indices[part]]
        unsorted, buckets = indices[full.start : full.stop].copy(), buckets[full.start : full.stop]
        at = full.start
        for bucket in range(int(buckets.max(initial=0)) + 1):
            members = unsorted[buckets == bucket]
            indices[at : (at := at + len(members))] = members
        return indices
