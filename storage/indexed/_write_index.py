"""Writes `feedline.index`, which lets any host read shards at random without scanning them first."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from feedline import core, storage
from feedline.storage.indexed import _index_file, _shard
from feedline.storage.indexed._container import Container
from feedline.storage.indexed._index import Index, ignore
from feedline.storage.indexed._index_file import IndexFile, Listing
from feedline.storage.indexed._lookup import INDEX_NAME, Indexes, version_key
from feedline.storage.indexed._shards import THREADS

MapFiles: TypeAlias = Callable[[Callable[[str], Any], list[str]], Iterable[Any]]
"""Like `map`, with the results in order. The function, the paths and the results can be pickled."""


def write_index(
    paths: Iterable[str],
    container: Container,
    output: str | None = None,
    *,
    allow_cut: bool = False,
    notes: Callable[[list[str]], dict[str, Any]] | None = None,
    map_files: MapFiles | None = None,
) -> dict[str, dict[str, int]]:
    """Indexes files of any container, as `records.write_index` describes.

    `notes` takes the files of one index, and returns values for `IndexedFiles.note`, by their keys.
    """
    import tempfile  # Slow to import, and seldom needed.

    indexes, lock = Indexes(container, None), threading.Lock()

    def write(location: str, files: list[str]) -> dict[str, int]:
        counts, versions = dict.fromkeys(files, 0), []
        # The tables wait on disk until the contents, which come first, are known.
        spooled: dict[tuple[str, str], tuple[Listing, int]] = {}

        def spool(listing: Listing, index: Index) -> None:
            table = indexes.whole_table(index)
            with lock:
                spooled[listing[:2]] = listing, tables.tell()
                tables.write(table.data)

        def add(path: str, stamp: storage.Stamp, index: Index, tail: str) -> None:
            if notes:  # They are made by reading the files.
                indexes.save(path, stamp, index)
            # Empty if the index is next to the data, so that it stays valid when both are copied.
            folder, home = (storage.without_query(storage.parent(x)) for x in (path, location))
            origin = "" if folder == home else core.digest(folder)[:8]
            name = indexes.listed_name(path)
            spool(Listing(name, origin, stamp.size, tail, index.summary), index)
            if storage.is_url(path) and stamp.shows_changes:
                versions.append(version_key(path, stamp, index))
            counts[path] = index.summary.records

        # The output is opened first, so that an unwritable folder is reported before the long scan.
        with storage.written(location) as file, tempfile.TemporaryFile() as tables:
            scan = functools.partial(_scan, indexes, allow_cut)
            with core.progress("Indexing", len(files), "shards") as advance:
                if map_files:
                    for path, scanned in zip(files, map_files(scan, files), strict=True):
                        add(path, *scanned)
                        advance(1)
                else:
                    core.in_threads(lambda path: add(path, *scan(path, advance)), files, THREADS)
            new_notes = (notes(files) if notes else {}) | dict.fromkeys(sorted(versions), True)
            old = IndexFile()
            with contextlib.suppress(core.NotFoundError, core.DataError):
                old = _index_file.read(location, indexes.ranges)
            for listing, table in itertools.chain(*old.shards.values()):
                if listing[:2] not in spooled:
                    spool(listing, Index(listing.summary, table))
            listed = sorted(spooled.values())  # So that the same shards always give the same file.
            file.write(_index_file.front([each for each, _ in listed], {**old.notes, **new_notes}))
            for listing, at in listed:
                tables.seek(at)
                file.write(tables.read(listing.summary.table_size))
        return counts

    by_index: dict[str, list[str]] = {}
    for path in dict.fromkeys(map(storage.absolute, paths)):
        location = storage.join(output or storage.parent(path), INDEX_NAME)
        by_index.setdefault(location, []).append(path)
    return {location: write(location, files) for location, files in by_index.items()}


def _scan(
    indexes: Indexes, allow_cut: bool, path: str, advance: core.Advance = ignore
) -> tuple[storage.Stamp, Index, str]:
    """Returns a file's stamp, its index and the digest of its last bytes."""
    stamp, index = _shard.scan(indexes.container, path, advance)
    records, _, end, _, loss, _ = index.summary
    if loss and not allow_cut:
        advice = " Or pass allow_cut to index the records before it." if records else ""
        raise core.DamagedRecordError(path, records, end, loss + advice)
    return stamp, index, indexes.tail(path, stamp)
