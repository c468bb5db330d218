"""The length of every row, for length buckets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._scan import scan


def all_lengths(source: core.IndexableSource) -> core.Array:
    """Returns what `source.lengths` gives, or else the length of each row's longest sequence.

    A damaged row counts as empty here. The Loader raises the error, or skips the row, when it reads it.
    """

    def measure(batch: core.Batch, _: Int64s) -> core.Array:
        if (lengths := batches.lengths(batch) if source.lengths is None else batch) is None:
            raise core.ArgumentError(
                f"Length buckets need a source with lengths(), or with a Ragged leaf, not {source!r}."
            )
        return lengths

    result = scan(
        source,
        measure,
        action="Measuring lengths",
        read=source.lengths,
        gather=_by_row,
        skip_damaged=True,
    )
    lengths: core.Array = result.columns.values
    return lengths


def _by_row(rows: range, values: Iterator[tuple[Int64s, Any]]) -> Iterator[core.Array]:
    lengths = np.zeros(len(rows), np.int64)
    for indices, own in values:
        lengths[indices - rows.start] = own
    yield lengths
