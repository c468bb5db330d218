"""Batches of examples of about one length."""

import itertools
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import ByEpoch, Int64s, Order, groups
from feedline.pipeline.orders._schedule import Schedule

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


def default_buckets(max_tokens: int) -> tuple[int, ...]:
    """Returns four boundaries for each doubling of the length, which keeps padding to about 8%."""
    bounds = {n << shift for n in (8, 10, 12, 14) for shift in range(max_tokens.bit_length())}
    return (*sorted(bound for bound in bounds if bound < max_tokens), max_tokens)


class Buckets:
    """The length bucket of each row of a source.

    Args:
        lengths: The length of each row.
        boundaries: The maximum length of each bucket. Longer rows form one more bucket.

    Attributes:
        bounds: The boundaries, and then the length of the longest row if that is greater.
        of_row: The bucket of each row.
        longest: The index and the length of the longest row in each bucket that has rows.
        extremes: The indices of rows of the two least lengths, and of the greatest.
    """

    def __init__(self, lengths: core.Array, boundaries: tuple[int, ...]) -> None:
        self.of_row = np.empty(len(lengths), np.min_scalar_type(len(boundaries)))
        examples: dict[int, int] = {}  # A row of each length.
        for start in range(0, len(lengths), _ROWS_PER_PART):
            part = slice(start, start + _ROWS_PER_PART)
            self.of_row[part] = np.searchsorted(boundaries, lengths[part])
            examples.update(zip(lengths[part].tolist(), itertools.count(start)))
        self.boundaries, rising = boundaries, sorted(examples)
        self.bounds = (*boundaries, *(n for n in rising[-1:] if n > boundaries[-1]))
        self.longest = {int(self.of_row[examples[n]]): (examples[n], n) for n in rising}
        self.extremes = [examples[n] for n in rising[:2] + rising[-1:]]


class BucketOrder(Order):
    """Regroups each epoch of another order: sorts the rows of its full batches by bucket, and rebatches.

    The rows of an epoch's incomplete batches stay where they are, so every example is equally likely to
    be dropped. Where two buckets meet, one batch holds both. It takes up to 30 bytes for each example.

    Args:
        order: The order to regroup.
        buckets: The bucket of each example.
        schedule: Determines where batches start.
        key: Shuffles the batches. If None, they go from the shortest bucket to the longest.
    """

    def __init__(self, order: Order, buckets: Buckets, schedule: Schedule, key: int | None) -> None:
        self.sharded = order.sharded
        self._order, self._buckets, self._schedule, self._key = order, buckets.of_row, schedule, key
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
        indices = np.empty(size, np.min_scalar_type(len(self._buckets)))
        buckets = np.empty(size, self._buckets.dtype)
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
