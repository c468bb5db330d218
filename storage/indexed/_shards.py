"""Tracks a source's open files, checks that their content stays the same, and recovers from faults."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from feedline import core, storage
from feedline.storage import Cache, Stamp
from feedline.storage.indexed._index import Index, Summary, ignore
from feedline.storage.indexed._lookup import Indexes
from feedline.storage.indexed._payloads import Place, Stop, stop_error, warn_of_loss
from feedline.storage.indexed._shard import Shard, ShardOpener

# Indexing waits on the disk as much as on the processor. Requests to a store are mostly waiting.
THREADS = 8
_THREADS_FOR_URLS = 64

# Copies are kept while files are counted if they all fit in this share of the cache.
_SHARE_OF_CACHE = 0.85


class _NoRoomError(Exception):
    pass


class Shards:
    """Opens files as they are needed. It is thread-safe and picklable.

    Attributes:
        open: The files that are open, by number.
        handles: The native handle of each file, or None.
        indexes: Finds their indexes.
        losses: With `allow_cut`, an error for each truncated file.
        identified: Whether the files' digests are in a fingerprint, and so can no longer be corrected.
    """

    def __init__(
        self, paths: Sequence[str], indexes: Indexes, counts: Sequence[int] | None, allow_cut: bool
    ) -> None:
        self.paths, self.indexes, self._counts, self._allow_cut = paths, indexes, counts, allow_cut
        # With counts, files are opened only as they are needed, and may have changed by then.
        watched = paths if counts is not None else [*filter(storage.is_url, paths)]
        self._snapshot = storage.Snapshot(watched)
        # Each file's summary when first seen, which it must keep, and the index file that gave it.
        self._contents: dict[int, tuple[Summary, str | None]] = {}
        self.losses: dict[int, core.DamagedRecordError] = {}
        self.identified = False
        self._reset()

    def _reset(self) -> None:
        self.open: dict[int, Shard] = {}
        self.handles: list[object] = [None] * len(self.paths)
        self._opener = ShardOpener(self.indexes)
        self._lock, self._counting = core.ForkSafeLock(), core.ForkSafeLock()
        self._file_locks = [core.ForkSafeLock() for _ in self.paths[:256]]
        self._rebuilt: set[int] = set()
        self._bytes = sum(summary.end for summary, _ in self._contents.values())

    def __getstate__(self) -> dict[str, Any]:
        names = ("paths", "indexes", "_counts", "_allow_cut", "_snapshot", "identified")
        kept = {name: vars(self)[name] for name in names}
        return kept | {"_contents": dict(self._contents), "losses": dict(self.losses)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    @property
    def mean_size(self) -> int:
        """The mean size of the files that have been indexed so far, unpacked."""
        return self._bytes // max(len(self._contents), 1)

    def check_unchanged(self, file: int, stamp: Stamp | None = None) -> None:
        """If `counts` was given, raises an error if the file has changed since this object was created."""
        if self._counts is not None:
            self._snapshot.check(self.paths[file], stamp)

    def summaries(self) -> list[Summary]:
        """Returns what each file holds. It scans those that have no index."""
        with self._counting:
            unknown = [file for file in range(len(self.paths)) if file not in self._contents]
            remote = any(storage.is_url(self.paths[file]) for file in unknown)
            with core.progress("Looking for indexes", len(unknown), "shards") as advance:

                def look_up(file: int) -> None:
                    stamp, index = self.find(file, check_tail=True)
                    if index:
                        self._accept(file, stamp, index)
                    advance(1)

                core.in_threads(look_up, unknown, _THREADS_FOR_URLS if remote else THREADS)
            self._count([file for file in unknown if file not in self._contents])
        return [self._contents[file][0] for file in range(len(self.paths))]

    def revisions(self) -> list[tuple[int, int]]:
        """Returns values that change when a file is rewritten, without trusting a `feedline.index`.

        For a URL that has a version, they are its size and that version. For any other file they are
        the count and the digest of its records, from a scan on this machine.
        """
        urls = {f: self._snapshot.stamp(p) for f, p in enumerate(self.paths) if storage.is_url(p)}
        versions = {file: stamp[:2] for file, stamp in urls.items() if stamp.shows_changes}
        others = [file for file in range(len(self.paths)) if file not in versions]

        def confirm(file: int) -> None:
            with self._lock_of(file):
                stamp, index = self.find(file)
                if index and not index.stored_in:
                    self._accept(file, stamp, index)
                    advance(1)
                else:
                    self._scan(file, advance)

        with core.progress("Checking", len(others), "shards") as advance:
            core.in_threads(confirm, others, THREADS)
        return [versions.get(f) or self._contents[f][0][:2] for f in range(len(self.paths))]

    def find(self, file: int, *, check_tail: bool = False) -> tuple[Stamp, Index | None]:
        """Returns a file's stamp, and its index if that is known without reading it."""
        path, known = self.paths[file], self._contents.get(file)
        stamp = self._snapshot.stamp(path)
        index = self.indexes.cached(path, stamp)
        if not index and file not in self._rebuilt and not (known and known[1] is None):
            index = self.indexes.stored(path, stamp, check_tail=check_tail)
        return stamp, index

    def open_if_ready(self, file: int) -> Shard | None:
        """Returns an open file, unless it would have to be scanned or copied first."""
        if shard := self.open.get(file):
            if shard.handle or self.indexes.ranges.is_exact(shard.path):
                return shard
            self._close(file, shard)  # Its server has stopped honouring ranges.
        stamp, index = self.find(file)
        shard = index and self._opener.open_if_ready(self.paths[file], stamp, index)
        return self._register(file, shard, replace=False) if shard else None

    def get(self, file: int, advance: core.Advance) -> Shard:
        """Returns an open file, which is scanned or copied if need be."""
        with self._lock_of(file):
            return self.open_if_ready(file) or self._scan_or_copy(file, advance)

    def in_place(self, file: int) -> bool:
        """Whether a file is read with no copy of it."""
        return not self._opener.needs_copy(self.paths[file])

    def download(self, file: int) -> None:
        """Switches a file from range requests to a downloaded copy."""
        with self._lock_of(file):
            if (shard := self.open.get(file)) and shard.handle is None:
                self._register(file, self._opener.copy(shard.path, ignore))

    def close_if_evicted(self, file: int) -> None:
        """Closes a copy that has left the cache."""
        shard = self.open.get(file)
        if shard and shard.copy and not os.path.exists(shard.local or ""):
            self._close(file, shard)

    def recover(
        self,
        file: int,
        shard: Shard,
        place: Place,
        fault: tuple[int, int],
        tries: int,
        advance: core.Advance,
    ) -> Shard:
        """Returns a shard for another try if the cache or an index may be at fault, or else raises.

        Args:
            file: The file's number.
            shard: What was read.
            place: The record that failed.
            fault: The stop and the errno.
            tries: How often this read has failed before.
            advance: A progress callback.
        """
        path, (stop, errno) = self.paths[file], fault
        with self._lock_of(file), core.storage_errors("read", path):
            if not tries and (other := self.open.get(file, shard)) is not shard:
                return other
            if shard.copy and stop == Stop.CHANGED:  # It was evicted.
                self._close(file, shard)
                if not tries:
                    return self.get(file, advance)
                private = self._opener.copy(path, advance, private=True)
                self._accept(file, private.stamp, private.index)
                return private
            if errno:
                raise OSError(errno, os.strerror(errno))
            # A changed file is an error that skip_damaged must not hide.
            if not shard.copy and Stamp.of(path)[:2] != shard.stamp[:2]:
                raise stop_error(Stop.CHANGED, place) from None
            if file in self._rebuilt or (stop == Stop.BAD_PAYLOAD and not shard.copy):
                raise stop_error(stop, place) from None
            self._rebuilt.add(file)
            self._opener.discard(path, shard.stamp)
            if shard.index.stored_in and stop == Stop.CHANGED:
                self.indexes.report_stale(shard.index.stored_in, path)
            scanned = self._scan(file, advance) if shard.handle is None else None
            return scanned or self._scan_or_copy(file, advance)

    def _lock_of(self, file: int) -> core.ForkSafeLock:
        return self._file_locks[file % len(self._file_locks)]

    def _count(self, files: list[int]) -> None:
        """Scans files. Their copies are kept if all fit in the cache, since they are needed next."""
        room = int(Cache.from_environment().limit * _SHARE_OF_CACHE)
        urls = filter(storage.is_url, (self.paths[file] for file in files))
        if sum(self._snapshot.stamp(url).size for url in urls) > room:
            room = 0
        lock = threading.Lock()

        def spend(size: int) -> None:
            nonlocal room
            with lock:
                if (room := room - size) < 0:
                    raise _NoRoomError

        def count(file: int) -> None:
            try:
                if room > 0:
                    self._scan_or_copy(file, advance, spend)
                    return
            except _NoRoomError:
                pass
            self._scan(file, advance)

        with core.progress("Indexing", len(files), "shards") as advance:
            core.in_threads(count, files, THREADS)

    def _scan_or_copy(
        self, file: int, advance: core.Advance, spend: Callable[[int], object] = ignore
    ) -> Shard:
        path = self.paths[file]
        try:
            scanned = self._scan(file, advance) if self.in_place(file) else None
            return scanned or self._register(file, self._opener.copy(path, advance, spend=spend))
        except core.DataError:
            self.check_unchanged(file)  # It may be in the middle of being copied.
            raise

    def _scan(self, file: int, advance: core.Advance) -> Shard | None:
        """Indexes a file, and opens it if that takes no copy."""
        path = self.paths[file]
        stamp, index = self._opener.scan(path, advance)
        index = self.indexes.save(path, stamp, index)
        self._accept(file, stamp, index)
        shard = self._opener.open_if_ready(path, stamp, index)
        return self._register(file, shard) if shard else None

    def _register(self, file: int, shard: Shard, *, replace: bool = True) -> Shard:
        self._accept(file, shard.stamp, shard.index)
        with self._lock:
            if replace or file not in self.open:
                self.open[file], self.handles[file] = shard, shard.handle
            return self.open[file]

    def _close(self, file: int, shard: Shard) -> None:
        with self._lock:
            if self.open.get(file) is shard:
                self.handles[file] = None
                del self.open[file]

    def _accept(self, file: int, stamp: Stamp, index: Index) -> None:
        """Checks that a file is complete, and that its records are the same as when it was first seen."""
        path, summary = self.paths[file], index.summary
        before, stored_in = self._contents.get(file, (None, None))
        if before and before[:2] == summary[:2]:
            return
        self.check_unchanged(file, stamp)
        try:
            loss = self._loss(file, summary)
        except core.DataError:
            # A server that gives no size can cut a download unnoticed.
            self._opener.discard(path, stamp)
            raise
        if before:
            # No row has come from the wrong index, since each is compared with its entry.
            counted = self._counts is not None
            was_stale = stored_in and (counted or self.indexes.stored(path, stamp, check_tail=True))
            if not was_stale:
                raise core.FileChangedError(
                    f"{path} has changed since it was first read. Create the source again."
                )
            if self.identified or before.records != summary.records:
                raise core.FileChangedError(
                    f"{stored_in} is out of date: {path} has changed since it was indexed. Run "
                    "`feedline data index` on it, and create the source again."
                )
            self.indexes.report_stale(str(stored_in), path)
        with self._lock:
            self._bytes += 0 if file in self._contents else summary.end
            self._contents[file] = summary, index.stored_in
            if loss and self.losses.setdefault(file, loss) is loss:
                warn_of_loss(loss)

    def _loss(self, file: int, summary: Summary) -> core.DamagedRecordError | None:
        """Returns the error for a truncated file if `allow_cut` is set, and otherwise raises it."""
        path, problem = self.paths[file], summary.loss
        expected = summary.records if self._counts is None else self._counts[file]
        if self._allow_cut and summary.records < expected:
            lost = f"{expected - summary.records:,} of the {expected:,} records in the metadata are lost"
            problem = f"{lost}: {problem}" if problem else f"{lost}."
        elif not problem or self._allow_cut:
            check_count(path, summary.records, expected)
        if not problem:
            return None
        if self._allow_cut:
            return core.DamagedRecordError(path, summary.records, summary.end, problem)
        advice = " Or pass allow_cut=True to read the records before it." if summary.records else ""
        raise core.DamagedRecordError(path, summary.records, summary.end, problem + advice)


def check_count(path: str, found: int, expected: int) -> None:
    """Requires a file to hold as many records as its dataset's metadata says."""
    if found != expected:
        raise core.DataError(
            f"{path} holds {found} records, but the dataset's metadata says {expected}. "
            "Copy or prepare the dataset again."
        )
