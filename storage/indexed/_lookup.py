"""Finds a file's index without reading the file: in the cache, or in a `feedline.index`."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.storage import Cache, Stamp
from feedline.storage._eviction import mark_used
from feedline.storage.indexed import _index_file
from feedline.storage.indexed._container import Container
from feedline.storage.indexed._index import Block, Index
from feedline.storage.indexed._index_file import IndexFile, Listing

INDEX_NAME = "feedline.index"

# A TFRecord file's last bytes hold the last record's checksum, or that of all the content if it is
# compressed.
_TAIL_SIZE = 32


class Indexes:
    """The indexes of one source's files. Thread-safe.

    Args:
        container: The kind of the files.
        folder: The folder of `feedline.index`. If None, it is looked for next to each file.

    Attributes:
        ranges: Reads parts of the files and of their indexes.
    """

    def __init__(self, container: Container, folder: str | None) -> None:
        self.container, self.ranges = container, storage.RangeReader()
        self._folder = folder
        self._stored: dict[str, IndexFile] = {}
        self._locations: dict[str, str] = {}
        self._reported: set[str] = set()
        self._lock = core.ForkSafeLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Indexes, (self.container, self._folder)

    def cached(self, path: str, stamp: Stamp) -> Index | None:
        """Returns the index that this machine has made of this version of the file."""
        for listing, table in _from_cache(self.entry_name(path)).shards.get("", []):
            if listing.mark == _mark(stamp):
                return Index(listing.summary, table)
        return None

    def stored(self, path: str, stamp: Stamp, *, check_tail: bool) -> Index | None:
        """Returns the entry in `feedline.index` for a file with this name and size.

        Times are not compared, since copying changes them. `check_tail` also compares the file's
        last bytes.
        """
        location = self._location(path)
        named = self._open(location).shards.get(self.listed_name(path), [])
        found = [each for each in named if each[0].size == stamp.size]
        check_tail = check_tail and stamp.size > 0
        if len(found) > 1 or (found and check_tail and self.ranges.is_exact(path)):
            tail = self.tail(path, stamp)
            found = [each for each in found if each[0].mark == tail]
        if named and not found:
            self.report_stale(location, path)
        return Index(found[0][0].summary, found[0][1], location) if found else None

    def listed_name(self, path: str) -> str:
        """Returns the name of a file's entry in `feedline.index`."""
        return "/".join(filter(None, [storage.base_name(path), self.container.name]))

    def tail(self, path: str, stamp: Stamp) -> str:
        """Returns a digest of the last bytes of a file."""
        last = storage.Range(path, max(0, stamp.size - _TAIL_SIZE), stamp.size)
        return core.digest(bytes(self.ranges.read([last])[0][0]) if stamp.size > 0 else b"")[:16]

    def whole_table(self, index: Index) -> Block:
        """Returns all the entries. Any that cannot be read are zeros, which no record matches."""
        if not isinstance(index.table, storage.Range):
            return index.table
        table = np.zeros(index.summary.table_size, np.uint8)
        (found,), _ = self.read_tables([index.table])
        table[: len(found)] = np.frombuffer(found, np.uint8)
        return table

    def read_tables(self, parts: Sequence[storage.Range]) -> tuple[list[memoryview], int]:
        """As `ranges.read`, for parts of index files. They are empty if their file was removed or replaced.

        The entries of a newer index would match a newer shard, whose rows would pass for the old ones.
        """
        opened = {part.path: self._stored[part.path] for part in parts if part.path in self._stored}
        headers = [storage.Range(path, 0, len(each.header)) for path, each in opened.items()]
        with contextlib.suppress(core.NotFoundError):
            views, requests = self.ranges.read([*parts, *headers])
            if views[len(parts) :] == [each.header for each in opened.values()]:
                return views[: len(parts)], requests
        return [memoryview(b"")] * len(parts), 0

    def is_current(self, path: str, stamp: Stamp, index: Index) -> bool:
        """Whether an index is known to have been made from this very version of the file."""
        if index.stored_in is None:
            return True
        return version_key(path, stamp, index) in self._open(index.stored_in).notes

    def save(self, path: str, stamp: Stamp, index: Index) -> Index:
        """Caches an index if that is possible, and returns the copy of it to keep."""
        listing = Listing("", "", stamp.size, _mark(stamp), index.summary)
        front = _index_file.front([listing], {})
        _to_cache(self.entry_name(path), front, self.whole_table(index).data)
        is_large = index.summary.table_size > _index_file.LARGEST_IN_MEMORY
        saved = is_large and self.cached(path, stamp)
        return saved if saved and saved.summary == index.summary else index

    def note(self, path: str, key: str, make: Callable[[], Any]) -> Any:
        """Returns the JSON value under a digest: from the cache, the index of `path`, or else `make`."""
        notes = _from_cache(f"{key}.note").notes or self._open(self._location(path)).notes
        if key not in notes:
            _to_cache(f"{key}.note", _index_file.front([], notes := {key: make()}))
        return notes[key]

    def report_stale(self, location: str, path: str) -> None:
        """Warns that an index file does not describe one of its shards."""
        self._report(location, f"{location} is out of date or damaged: it does not match {path}")

    def _report(self, location: str, problem: str) -> None:
        with self._lock:
            if location not in self._reported:
                self._reported.add(location)
                warnings.warn(
                    f"{problem}. The shards are scanned instead, which is slower. "
                    "Run `feedline data index` on them again.",
                    stacklevel=1,
                )

    def entry_name(self, path: str) -> str:
        """Returns the name of a file's index in the cache."""
        return f"{core.digest(storage.identity(path), self.container.name)}.index"

    def _location(self, path: str) -> str:
        # Files that are each signed on their own share one index, which is looked for once.
        location = storage.join(self._folder or storage.parent(path), INDEX_NAME)
        return self._locations.setdefault(storage.without_query(location), location)

    def _open(self, location: str) -> IndexFile:
        with self._lock:
            if location not in self._stored:
                found = IndexFile()
                try:
                    found = _index_file.read(location, self.ranges)
                except core.DataError as error:
                    self._report(location, str(error))
                except core.StorageError as error:
                    # Without list permission, a bucket reports a missing file as forbidden. So the
                    # error is raised only if the user named the index's folder.
                    if self._folder:
                        error.add_note(
                            "To write this index, run `feedline data index PATH --output FOLDER`."
                        )
                        raise
                self._stored[location] = found
            return self._stored[location]


def version_key(path: str, stamp: Stamp, index: Index) -> str:
    """Returns the key of the note by which an index vouches for one version of a remote file."""
    return core.digest("version", storage.base_name(path), stamp, index.summary.digest)


def _mark(stamp: Stamp) -> str:
    return f"{stamp.size} {stamp.modified_ns} {stamp.changed_ns}"


def _from_cache(name: str) -> IndexFile:
    mark_used(path := Cache.from_environment().path(name))
    try:
        return _index_file.read(path, lasting=False)
    except (OSError, core.DataError):
        return IndexFile()


def _to_cache(name: str, *blocks: bytes | memoryview) -> None:
    # A full or read-only cache costs only a scan next time.
    with contextlib.suppress(OSError):
        os.close(Cache.from_environment().store(name, blocks, name))
