"""The rows of a source that pass a test."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline._batch_info import BatchInfo
from feedline.pipeline._transform import on_rows
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan, warn_of_skipped
from feedline.pipeline.sources._wrapper import Wrapper, refuse_mixture, sizes_below, versioned

_BYTES_PER_BLOCK = 64  # As in packing.h.


class Filter(Wrapper):
    """A source of the rows for which `predicate` is true, in their original order.

    The constructor scans the source, unless an earlier run has cached the result. It copies no rows, and
    takes 1.125 bits of memory for each row of the source.

    Args:
        source: The source to filter.
        predicate: Takes `(batch)` or `(batch, info)`, and returns a bool for each row. It must be pure
            and thread-safe.
        version: A label for `predicate`, and for any `Map` in the source that has no version. Change it
            when they change. Without a version, every run scans the source again.
        **options: `threads`, `workers`, `engine`, `batch_size` and `skip_damaged`: see `ScanOptions`.
    """

    def __init__(
        self,
        source: core.Source,
        predicate: Callable[[core.Batch], Any] | Callable[[core.Batch, BatchInfo], Any],
        *,
        version: str | int | None = None,
        **options: Unpack[ScanOptions],
    ) -> None:
        super().__init__(source)
        refuse_mixture(self.parts[0], "Filter")
        if not callable(predicate):
            raise core.ArgumentTypeError(f"Filter takes a function of a batch, not {predicate!r}.")
        self.source = source
        found = scan(
            source,
            functools.partial(_tested, on_rows(predicate, self.parts[0])),
            action="Filtering",
            recipe=versioned(predicate, version),
            version=version,
            gather=_as_bits,
            **options,
        )
        warn_of_skipped(found, source)
        bitmap = np.zeros(-(-len(source) // (8 * _BYTES_PER_BLOCK)) * _BYTES_PER_BLOCK, np.uint8)
        for part in found:
            bitmap[part["first"] : part["first"] + len(part["bits"])] |= part["bits"]
        self._words = bitmap.view("<u8")
        counts = np.bitwise_count(self._words).reshape(-1, _BYTES_PER_BLOCK // 8)
        self._kept_before = core.splits_of(counts.sum(axis=1))

    def __len__(self) -> int:
        return int(self._kept_before[-1])

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the index in the wrapped source of each of these rows."""
        blocks = np.searchsorted(self._kept_before, indices, side="right") - 1
        return _native.select(self._words, blocks, indices - self._kept_before[blocks])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the source and the rows that are kept, whichever function chose them."""
        return self.fingerprint_of(lambda inner: ("filter", inner[0], self._words.tobytes()))

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...] | None:
        """The number of rows that are kept from each of the source's shards, or None if it has no shards."""
        sizes = self.parts[0].shard_sizes
        return None if sizes is None else sizes_below(np.cumsum(sizes), self.locate, len(self))

    def __repr__(self) -> str:
        return f"Filter({self.source!r}, {len(self):,} of {len(self.source):,} rows)"


def _tested(predicate: Callable[..., Any], batch: core.Batch, indices: Int64s) -> core.Array:
    passed = np.asarray(predicate(batch, indices)) if len(indices) else np.zeros(0, bool)
    if passed.dtype != bool or passed.shape != indices.shape:
        raise core.ArgumentError(
            f"Filter's predicate must return a bool for each of the batch's {len(indices)} rows, "
            f"not {passed.dtype} of shape {passed.shape}."
        )
    return passed


def _as_bits(rows: range, values: Iterator[tuple[Int64s, Any]]) -> Iterator[core.Batch]:
    """Yields one row: the bytes of the bitmap that cover a part, and the offset of the first byte."""
    first = rows.start // 8
    passed = np.zeros(rows.stop - 8 * first, bool)
    for indices, own in values:
        passed[indices - 8 * first] = own
    bits = np.packbits(passed, bitorder="little")
    yield {"first": np.array([first]), "bits": core.Ragged(bits, [0, len(bits)])}
