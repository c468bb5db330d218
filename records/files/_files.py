"""Random access to the records of many TFRecord files."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files import _shard
from feedline.records.files._extract import Extract
from feedline.records.files._framing import Payloads, Place, ReadFault, Stop, stop_error
from feedline.records.files._index import Index
from feedline.records.files._read_ahead import ReadAhead
from feedline.storage import Cache, Stamp

_Int64s: TypeAlias = npt.NDArray[np.int64]

# Indexing waits on the disk as much as on the processor.
_OPENING_THREADS = 8


class RecordFiles:
    """Files that are opened and indexed when they are first read. Thread-safe, and it pickles.

    Args:
        paths: The files or URLs, plain or compressed.
        verify: Whether to verify each payload's checksum.
        counts: The number of records that each file must have, if that is known.
        extract: Reads files that are not TFRecords. Each is then converted once, into the cache.
    """

    def __init__(
        self,
        paths: Sequence[str],
        *,
        verify: bool = True,
        counts: Sequence[int] | None = None,
        extract: Extract | None = None,
    ) -> None:
        self.paths = [storage.absolute(path) for path in paths]
        self._extract = extract
        self._verify = verify
        self._counts = counts
        # With counts, files are opened only as they are needed, and may have changed by then.
        self._snapshot = None if counts is None else storage.Snapshot(self.paths)
        # Each file's count and digest when first seen, which it must keep.
        self._contents: dict[int, tuple[int, int]] = {}
        self._close_all()

    def _close_all(self) -> None:
        self._lock = core.ForkSafeLock()
        self._shards: dict[int, _shard.Shard] = {}
        self._handles: list[object] = [None] * len(self.paths)
        self._rebuilt: set[int] = set()
        self._copied_bytes = 0
        self._ahead = ReadAhead(self._extract)

    def __getstate__(self) -> dict[str, Any]:
        kept = ("paths", "_verify", "_counts", "_snapshot", "_extract")
        return {name: vars(self)[name] for name in kept} | {"_contents": dict(self._contents)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._close_all()

    def check_unchanged(self, file: int, stamp: Stamp | None = None) -> None:
        """Raises if a file that has `counts` is no longer the one that was there at the start."""
        if self._snapshot:
            self._snapshot.check(self.paths[file], stamp)

    def contents(self) -> list[tuple[int, int]]:
        """Returns each file's number of records and a digest of them. It indexes every file."""
        cache = Cache.from_environment()

        def learn(file: int) -> None:
            index = _shard.cached_index(cache, self.paths[file])
            if index:
                self._check(file, index)
            else:
                self._open(cache, file)

        with self._lock:
            unknown = [file for file in range(len(self.paths)) if file not in self._contents]
            core.in_threads(learn, unknown, _OPENING_THREADS)
        return [self._contents[file] for file in range(len(self.paths))]

    def read(self, files: _Int64s, records: _Int64s) -> Payloads:
        """Returns record `records[i]` of file `files[i]`, for each `i`."""
        handles = self._handles
        while True:
            try:
                found = _files_native.gather(handles, files, records, self._verify)
            except ReadFault as fault:
                stop, row, errno = fault.args
                self._recover(handles, int(files[row]), int(records[row]), stop, errno)
                found = None
            if found:
                return Payloads(*found, lambda row: self._place(int(files[row]), int(records[row])))
            handles = self._open_all(set(files.tolist()))

    def prefetch(self, files: _Int64s) -> None:
        """Starts to download, unpack and index these files, in the background."""
        wanted = dict.fromkeys(files.tolist())
        self._ahead.request([self.paths[file] for file in wanted if file not in self._shards])

    def _place(self, file: int, record: int) -> Place:
        shard = self._shards.get(file)
        return Place(self.paths[file], record, int(shard.index.offsets[record]) if shard else None)

    def _open_all(self, needed: set[int]) -> list[object]:
        """Returns handles that include `needed`, whatever other threads close meanwhile."""
        cache = Cache.from_environment()
        with self._lock:
            if self._copied_bytes > cache.limit // 10:
                self._close_evicted(cache, keep=needed)
            closed = sorted(needed - self._shards.keys())
            core.in_threads(lambda file: self._open(cache, file), closed, _OPENING_THREADS)
            return list(self._handles)

    def _open(self, cache: Cache, file: int) -> None:
        try:
            shard = _shard.open_shard(cache, self.paths[file], self._extract)
        except core.DataError:
            self.check_unchanged(file)  # It may be in the middle of being copied.
            raise
        if file not in self._contents:
            self.check_unchanged(file, shard.stamp)
        self._ahead.used(self.paths[file])
        try:
            self._check(file, shard.index)
        except core.DataError:
            # A server that gives no size can cut a download between two records unnoticed.
            _shard.discard(cache, self.paths[file], shard)
            raise
        self._shards[file] = shard
        self._handles[file] = shard.handle
        if shard.copy:
            self._copied_bytes += int(shard.index.offsets[-1])

    def _close(self, file: int) -> None:
        # A new list, so that a read which is under way still knows the handle that it used.
        self._handles = [*self._handles[:file], None, *self._handles[file + 1 :]]
        del self._shards[file]

    def _close_evicted(self, cache: Cache, keep: set[int]) -> None:
        """Lets go of copies that have left the cache, whose disk space a map would hold on to."""
        self._copied_bytes = 0
        for file, shard in list(self._shards.items()):
            if shard.copy and file not in keep and not os.path.exists(cache.path(shard.copy)):
                self._close(file)

    def _check(self, file: int, index: Index) -> None:
        content = (len(index.offsets) - 1, index.digest)
        if self._counts is not None:
            check_count(self.paths[file], content[0], self._counts[file])
        if self._contents.setdefault(file, content) != content:
            raise core.FileChangedError(
                f"{self.paths[file]} has changed since it was first read. Make the source again."
            )

    def _recover(self, used: list[object], file: int, record: int, stop: int, errno: int) -> None:
        """Prepares another try if the cache may be at fault, and otherwise raises the error."""
        path = self.paths[file]
        with self._lock, core.storage_errors("read", path):
            shard = self._shards.get(file)
            if shard is None or shard.handle is not used[file]:
                return  # Another thread has just closed it.
            place = self._place(file, record)
            if shard.copy and file not in self._rebuilt:
                self._rebuilt.add(file)
                _shard.discard(Cache.from_environment(), path, shard)
                self._close(file)
                return
            if errno:
                raise OSError(errno, os.strerror(errno))
            # A record that the file has lost is not one to be skipped as damaged.
            changed = stop == Stop.CHANGED or Stamp.of(path)[:2] != shard.stamp[:2]
        raise stop_error(Stop.CHANGED if changed else stop, place) from None


def check_count(path: str, found: int, expected: int) -> None:
    """Requires a file to hold as many records as its dataset's metadata says."""
    if found != expected:
        raise core.DataError(
            f"{path} holds {found} records, but the dataset's metadata says {expected}. "
            "Copy or prepare the dataset again."
        )
