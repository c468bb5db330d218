"""The length of every row, for length buckets."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest, padding, sounds
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._scan import scan
from feedline.pipeline.sources._wrapper import Wrapper, overrides, with_inner


def all_lengths(source: core.IndexableSource, *, mapped: bool = False) -> core.Array:
    """Returns what `source.lengths` gives, or else the length of each row's longest sequence or sound.

    A damaged row counts as empty here. The Loader raises the error, or skips the row, when it reads it.

    Args:
        source: The source to measure.
        mapped: Whether to measure the rows as a `Map` leaves them, if its source only counts its own.
    """
    known = source.lengths
    has_map = any(isinstance(x, Wrapper) and overrides(x, "finish") for x in with_inner(source))
    read = None if mapped and isinstance(known, core.Counted) and has_map else known

    def measure(batch: core.Batch, indices: Int64s) -> Any:
        if (lengths := batch if read else batches.lengths(padding.lists_as_ragged(batch))) is None:
            return known(indices) if known else _of_sound_files(source, batch)
        return lengths

    result = scan(
        source,
        measure,
        action="Measuring lengths",
        recipe=() if read is known else "mapped",
        read=read,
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
