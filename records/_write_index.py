"""Writes `feedline.index` for TFRecord files, with their schemas."""

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import Any

from feedline import core, storage
from feedline.records._example_source import ExampleSource
from feedline.records.files._container import TFRecord
from feedline.records.files._patterns import Patterns, expand
from feedline.storage import indexed

# Inferring each schema reads a sample of the records, so their number is limited.
_MOST_SCHEMAS = 8


def write_index(
    patterns: Patterns,
    output: storage.Path | None = None,
    *,
    schemas: bool = True,
    allow_cut: bool = False,
    storage_options: storage.Options = None,
    map_files: indexed.MapFiles | None = None,
) -> dict[str, dict[str, int]]:
    """Scans TFRecord shards and writes `feedline.index`, so that readers need not scan them.

    If the index exists, its entries for other shards are kept.

    Args:
        patterns: The files: paths, folders, globs or URLs. See `expand`.
        output: The folder or URL to write to. Pass it to a source as `index`. If None, an index is
            written into each folder of shards.
        schemas: Whether to also store the schema that `ExampleSource` would infer, both for all the
            files together and for each group of files whose names differ only in digits.
        allow_cut: Whether to index the complete records of a truncated shard instead of raising an
            error.
        storage_options: Options for the fsspec driver of a URL, such as credentials.
        map_files: A function like `map` that scans the shards, such as a process pool's. If None,
            they are scanned on threads.

    Returns:
        A dict from the path of each index file to a dict of the record counts of its scanned
            shards.
    """
    paths = expand(patterns, storage_options=storage_options)
    target = None if output is None else storage.absolute(output, storage_options)
    notes = functools.partial(_schemas, allow_cut=allow_cut) if schemas else None
    return indexed.write_index(
        paths, TFRecord(), target, allow_cut=allow_cut, notes=notes, map_files=map_files
    )


def _schemas(paths: list[str], *, allow_cut: bool) -> dict[str, Any]:
    sets: dict[str, list[str]] = {}
    for path in paths:
        sets.setdefault(re.sub(r"\d+", "0", storage.without_query(path)), []).append(path)
    likely: Iterable[list[str]] = sets.values() if 1 < len(sets) < _MOST_SCHEMAS else []
    notes = {}
    for files in (paths, *likely):
        with contextlib.suppress(core.DataError):  # These files have no common schema.
            key, note = ExampleSource(files, allow_cut=allow_cut).schema_note()
            notes[key] = note
    return notes
