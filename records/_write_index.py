"""Writes `feedline.index`, which lets any host read shards at random without scanning them first."""

import contextlib
import re
import threading
from collections.abc import Iterable
from typing import Any, BinaryIO

from feedline import core, storage
from feedline.records._example_source import ExampleSource
from feedline.records.access import _index_file
from feedline.records.access._index import Index
from feedline.records.access._index_file import IndexFile, Listing
from feedline.records.access._lookup import INDEX_NAME, Indexes, read_index, version_key
from feedline.records.access._shard import Opener
from feedline.records.access._shards import THREADS
from feedline.records.files._patterns import Patterns, expand

# Inferring each schema reads a sample of the records, so their number is limited.
_MOST_SCHEMAS = 8


def write_index(
    patterns: Patterns,
    output: storage.Path | None = None,
    *,
    schemas: bool = True,
    allow_cut: bool = False,
    storage_options: storage.Options = None,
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

    Returns:
        A dict from the path of each index file to a dict of the record counts of its scanned
            shards.
    """
    paths = [
        *dict.fromkeys(map(storage.absolute, expand(patterns, storage_options=storage_options)))
    ]
    target = None if output is None else storage.absolute(output, storage_options)
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(target or storage.parent(path), []).append(path)
    written = {}
    for folder, files in by_folder.items():
        location = storage.join(folder, INDEX_NAME)
        # Open the output first, so that an unwritable folder is reported before the long scan.
        with storage.written(location) as file, _Spool(location) as spool:
            written[location] = spool.scan(files, allow_cut=allow_cut, cached=schemas)
            notes = _schemas(files, allow_cut=allow_cut) if schemas else {}
            spool.write(file, notes)
    return written


class _Spool(contextlib.ExitStack):
    """Holds the tables on disk until the contents, which come first, are known."""

    def __init__(self, location: str) -> None:
        import tempfile  # Slow to import, and seldom needed.

        super().__init__()
        self._location, self._indexes = location, Indexes(None)
        self._tables = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._listed: dict[tuple[str, str], tuple[Listing, int]] = {}
        self._versions: dict[str, bool] = {}
        self._lock = threading.Lock()

    def scan(self, paths: list[str], *, allow_cut: bool, cached: bool) -> dict[str, int]:
        """Adds these shards, and returns the number of records in each. `cached` also caches each index."""
        opener, counts = Opener(self._indexes, None), dict.fromkeys(paths, 0)

        def add(path: str) -> None:
            stamp, index = opener.scan(path, advance)
            summary = index.summary
            if summary.loss and not allow_cut:
                advice = " Or pass allow_cut to index the records before it." * (
                    summary.records > 0
                )
                raise core.DamagedRecordError(
                    path, summary.records, summary.end, summary.loss + advice
                )
            if cached:
                self._indexes.save(path, stamp, index)
            # Empty if the index is next to the data, so that it stays valid when both are copied.
            folder = storage.parent(path)
            origin = "" if folder == storage.parent(self._location) else core.digest(folder)[:8]
            tail = self._indexes.tail(path, stamp)
            self._add(Listing(storage.base_name(path), origin, stamp.size, tail, summary), index)
            if storage.is_url(path) and stamp.shows_changes:
                self._versions[version_key(path, stamp, index)] = True
            counts[path] = summary.records

        with core.progress("Indexing", len(paths), "shards") as advance:
            core.in_threads(add, paths, THREADS)
        return counts

    def write(self, file: BinaryIO, notes: dict[str, Any]) -> None:
        """Writes these shards and notes, with the others that the existing file has."""
        old = IndexFile([], {})
        with contextlib.suppress(core.NotFoundError, core.DataError):
            old = read_index(self._location, self._indexes.ranges)
        for listing, table in old.shards:
            if listing[:2] not in self._listed:
                self._add(listing, Index(listing.summary, table))
        # Sorted, so that the same shards always give the same file.
        listed = [entry for _, entry in sorted(self._listed.items())]
        notes = old.notes | notes | dict(sorted(self._versions.items()))
        file.write(_index_file.front([listing for listing, _ in listed], notes))
        for listing, at in listed:
            self._tables.seek(at)
            file.write(self._tables.read(listing.summary.table_size))

    def _add(self, listing: Listing, index: Index) -> None:
        table = self._indexes.whole_table(index)
        with self._lock:
            self._listed[listing.name, listing.folder] = listing, self._tables.tell()
            self._tables.write(table.data)


def _schemas(paths: list[str], *, allow_cut: bool) -> dict[str, Any]:
    sets: dict[str, list[str]] = {}
    for path in paths:
        name = storage.join(storage.parent(path), storage.base_name(path))
        sets.setdefault(re.sub(r"\d+", "0", name), []).append(path)
    likely: Iterable[list[str]] = sets.values() if 1 < len(sets) < _MOST_SCHEMAS else []
    notes = {}
    for files in (paths, *likely):
        with contextlib.suppress(core.DataError):  # These files have no common schema.
            key, note = ExampleSource(files, allow_cut=allow_cut).schema_note()
            notes[key] = note
    return notes
