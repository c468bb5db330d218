"""The length of every row, for length buckets."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest, sounds
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._scan import scan


def all_lengths(source: core.IndexableSource) -> core.Array:
    """Returns what `source.lengths` gives, or else the length of each row's longest sequence or sound.

    A damaged row counts as empty here. The Loader raises the error, or skips the row, when it reads it.
    """

    def measure(batch: core.Batch, _: Int64s) -> core.Array:
        lengths = batches.lengths(batch) if source.lengths is None else batch
        return _of_sound_files(source, batch) if lengths is None else lengths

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


def _of_sound_files(source: core.IndexableSource, batch: core.Batch) -> core.Array:
    leaves, spec = dict(nest.flatten(batch)), nest.flatten(core.spec_of(source))
    found = [leaves[path] for path, x in spec if x and x.meaning == "audio" and not x.shape]
    if not found:
        raise core.ArgumentError(
            f"Length buckets need a source with lengths(), a Ragged leaf or sound files, not {source!r}."
        )
    lengths = [[sounds.header(io.BytesIO(x))[0] if x else 0 for x in leaf] for leaf in found]
    return np.array(np.max(lengths, axis=0), np.int64)


def _by_row(rows: range, values: Iterator[tuple[Int64s, Any]]) -> Iterator[core.Array]:
    lengths = np.zeros(len(rows), np.int64)
    for indices, own in values:
        lengths[indices - rows.start] = own
    yield lengths
