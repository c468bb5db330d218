"""Writes `feedline.index`, which lets any host read shards at random without scanning them first."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from feedline import core, storage
from feedline.storage.indexed import _index_file
from feedline.storage.indexed._container import Container
from feedline.storage.indexed._index import Index
from feedline.storage.indexed._index_file import IndexFile, Listing
from feedline.storage.indexed._lookup import INDEX_NAME, Indexes, read_index, version_key
from feedline.storage.indexed._shard import ShardOpener
from feedline.storage.indexed._shards import THREADS


def write_index(
    paths: Iterable[str],
    container: Container,
    output: str | None = None,
    *,
    allow_cut: bool = False,
    notes: Callable[[list[str]], dict[str, Any]] | None = None,
) -> dict[str, dict[str, int]]:
    """Indexes files of any container, as `records.write_index` describes.

    `notes` takes the files of one index, and returns values for `IndexedFiles.note`, by their keys.
    """
    by_folder: dict[str, list[str]] = {}
    for path in dict.fromkeys(map(storage.absolute, paths)):
        by_folder.setdefault(output or storage.parent(path), []).append(path)
    written = {}
    for folder, files in by_folder.items():
        location = storage.join(folder, INDEX_NAME)
        # Open the output first, so that an unwritable folder is reported before the long scan.
        with storage.written(location) as file, _Spool(location, container) as spool:
            written[location] = spool.scan(files, allow_cut=allow_cut, cached=bool(notes))
            spool.write(file, notes(files) if notes else {})
    return written


class _Spool(contextlib.ExitStack):
    """Holds the tables on disk until the contents, which come first, are known."""

    def __init__(self, location: str, container: Container) -> None:
        import tempfile  # Slow to import, and seldom needed.

        super().__init__()
        self._location, self._indexes = location, Indexes(container, None)
        self._tables = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._listed: dict[tuple[str, str], tuple[Listing, int]] = {}
        self._versions: dict[str, bool] = {}
        self._lock = threading.Lock()

    def scan(self, paths: list[str], *, allow_cut: bool, cached: bool) -> dict[str, int]:
        """Adds these shards, and returns the number of records in each. `cached` also caches each index."""
        opener, counts = ShardOpener(self._indexes), dict.fromkeys(paths, 0)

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
            self._add(
                Listing(self._indexes.listed_name(path), origin, stamp.size, tail, summary), index
            )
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
