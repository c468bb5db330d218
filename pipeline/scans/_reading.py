"""Splits a source into parts, and a part into batches, independently of the threads, workers or engine."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._parts import Skipped

Step: TypeAlias = Callable[[Int64s], Any]
Gather: TypeAlias = Callable[[range, Iterator[tuple[Int64s, Any]]], Iterable[core.Batch]]

_PARTS_AT_LEAST = 32
_ROWS_PER_PART = (64, 1 << 16)

# A part's batches start small, and grow as long as they stay within these.
_FIRST_ROWS = 8
_GROWTH = 16
_MOST_ROWS = 1024
_MOST_BYTES = 16 << 20


def cuts_of(source: core.IndexableSource) -> list[int]:
    """Returns the row at which each part starts, and then the end. No part spans two shards."""
    size = len(source)
    rows = int(np.clip(-(-size // _PARTS_AT_LEAST), *_ROWS_PER_PART))
    shards = [size] if source.shard_sizes is None else [int(n) for n in source.shard_sizes]
    if len(shards) > max(size // _ROWS_PER_PART[0], _PARTS_AT_LEAST) or sum(shards) != size:
        shards = [size]  # They are too small to have a file each.
    cuts = [0]
    for shard in shards:
        start, count = cuts[-1], -(-shard // rows)
        cuts += [start + shard * (piece + 1) // count for piece in range(count)]
    return cuts if size else [0, 0]


@dataclasses.dataclass(frozen=True)
class ScanJob:
    """The work of a scan, as a pure function from a part to its results. It pickles with cloudpickle."""

    source: core.IndexableSource
    read: Step
    fn: Callable[[Any, Int64s], Any]
    gather: Gather | None
    batch_size: int | None
    skip_damaged: bool

    @property
    def first_rows(self) -> int:
        """The number of rows in a part's first batch."""
        return self.batch_size or core.rows_per_read(self.source, _FIRST_ROWS)

    def results(self, rows: range, count: Callable[[int], object] = int) -> Iterator[Any]:
        """Yields a part's batches, and then what was `Skipped`. `count` takes each number of rows read."""
        damaged: list[int] = []
        values = self._values(rows, count, damaged)
        yield from self.gather(rows, values) if self.gather else (value for _, value in values)
        yield Skipped(damaged)

    def spread_batch(self) -> Any:
        """Returns the function's value for rows from all over the source, to check a worker by."""
        size = len(self.source)
        rows = np.linspace(0, size - 1, min(size, self.first_rows), dtype=np.int64)
        return self.fn(self.read(rows), rows)

    def is_repaired(self, damaged: list[list[int]]) -> bool:
        """Whether any row can now be read, among these runs from a first row to a last."""
        rows = (row for first, last in damaged for row in range(first, last + 1))
        return any([*self._try(np.array([row]), [], [])] for row in rows)

    def _values(
        self, rows: range, count: Callable[[int], object], damaged: list[int]
    ) -> Iterator[Any]:
        start, size = rows.start, self.first_rows
        if not rows:
            yield from self._try(np.arange(0), damaged, [])
        while start < rows.stop:
            indices, sizes = np.arange(start, start := min(start + size, rows.stop)), [1]
            yield from self._try(indices, damaged, sizes)
            count(len(indices))
            fitting = _MOST_BYTES * len(indices) // sum(sizes)
            most = core.rows_per_read(self.source, _MOST_ROWS)
            size = self.batch_size or max(min(fitting, _GROWTH * size, most), 1)

    def _try(self, indices: Int64s, damaged: list[int], sizes: list[int]) -> Iterator[Any]:
        """Yields the value of these rows, or those of their pieces if some are damaged."""
        read = functools.partial(self._value, sizes)
        pieces = (
            core.bisect_damage(read, indices) if self.skip_damaged else [(indices, read(indices))]
        )
        for rows, value in pieces:
            if isinstance(value, core.DamagedDataError):
                damaged.extend(rows.tolist())
            else:
                yield rows, value

    def _value(self, sizes: list[int], indices: Int64s) -> Any:
        try:
            batch = self.read(indices)
            sizes.append(_native.size_of(batch))
            value = self.fn(batch, indices)
        except Exception as error:
            span = f"{indices[0]:,} to {indices[-1]:,}" if len(indices) else "(none)"
            skippable = isinstance(error, core.DamagedDataError) and not self.skip_damaged
            advice = " Pass skip_damaged=True to leave damaged rows out." * skippable
            error.add_note(f"While scanning the rows {span} of {self.source!r}.{advice}")
            raise
        sizes.append(_native.size_of(value))
        return value


def read_rows(source: core.IndexableSource, indices: Int64s) -> core.Batch:
    """Reads rows as a Loader would."""
    if source.prefetch_rows is not None and len(indices):
        source.prefetch_rows(indices)
    batch = source.read(indices)
    batches.check_rows(batch, len(indices), "The source")
    return batch
