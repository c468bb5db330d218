"""Knows what a source's files hold, opens them, checks that they stay the same, and recovers from faults."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from feedline import core, storage
from feedline.storage import Cache, Stamp
from feedline.storage.indexed import _shard
from feedline.storage.indexed._container import Container
from feedline.storage.indexed._index import Index, Summary, ignore
from feedline.storage.indexed._lookup import INDEX_NAME, Indexes
from feedline.storage.indexed._payloads import Place, Stop, stop_error, warn_of_loss
from feedline.storage.indexed._shard import Shard

# Indexing waits on the disk as much as on the processor. Requests to a store are mostly waiting.
THREADS = 8
_THREADS_FOR_URLS = 64

# Shards that are fetched before they are needed may fill this share of the memory or of the cache.
SHARE = 0.85


class _NoRoomError(Exception):
    pass


class Shards:
    """Files that are opened and indexed on first use. It is thread-safe and picklable.

    Args:
        paths: The files or URLs, plain or compressed.
        container: Their kind.
        verify: Whether to verify each payload's checksum.
        counts: The number of records that each file must have, if that is known.
        index: The folder or URL that holds `feedline.index`, if it is not next to the files.
        allow_cut: Whether to read the complete records of a truncated file, with a warning.

    Attributes:
        open: The files that are open, by number.
    """

    def __init__(
        self,
        paths: Sequence[str],
        container: Container,
        *,
        verify: bool = True,
        counts: Sequence[int] | None = None,
        index: storage.Path | None = None,
        allow_cut: bool = False,
    ) -> None:
        self.paths = [storage.absolute(path) for path in paths]
        folder = None if index is None else storage.absolute(index)
        if folder and storage.base_name(folder) == INDEX_NAME:
            folder = storage.parent(folder)
        self.index_folder, self._indexes = folder, Indexes(container, folder)
        self._verify, self._counts, self._allow_cut = verify, counts, allow_cut
        # With counts, files are opened only as they are needed, and may have changed by then.
        watched = self.paths if counts is not None else [*filter(storage.is_url, self.paths)]
        self._snapshot = storage.Snapshot(watched)
        # Each file's summary when first seen, which it must keep, and the index file that gave it.
        self._contents: dict[int, tuple[Summary, str | None]] = {}
        self._losses: dict[int, core.DamagedRecordError] = {}
        self._identified = False  # Once digests are in a fingerprint, they cannot be corrected.
        self._pickled = ["_pickled", *vars(self)]
        self._reset()

    def _reset(self) -> None:
        """Makes what belongs to this process."""
        self.open: dict[int, Shard] = {}
        self._handles: list[object] = [None] * len(self.paths)
        self._lock, self._counting = core.ForkSafeLock(), core.ForkSafeLock()
        self._file_locks = [core.ForkSafeLock() for _ in self.paths[:256]]
        self._rebuilt: set[int] = set()
        self._bytes = sum(summary.end for summary, _ in self._contents.values())

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: vars(self)[name] for name in self._pickled}
        return kept | {"_contents": dict(self._contents), "_losses": dict(self._losses)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    @property
    def losses(self) -> list[core.DamagedRecordError]:
        """An error for each truncated file, among the files that have been indexed."""
        return [error for _, error in sorted(self._losses.items())]

    @property
    def mean_size(self) -> int:
        """The mean size of the files that have been indexed so far, unpacked."""
        return self._bytes // max(len(self._contents), 1)

    def check_unchanged(self, file: int, stamp: Stamp | None = None) -> None:
        """If `counts` was given, raises an error if the file has changed since this object was created."""
        if self._counts is not None:
            self._snapshot.check(self.paths[file], stamp)

    def counts(self) -> list[int]:
        """Returns each file's number of records. It indexes every file."""
        return [summary.records for summary in self._summaries()]

    def layouts(self) -> set[str]:
        """Returns each distinct `Run.layout`. It indexes every file."""
        return {layout for summary in self._summaries() for layout in summary.layouts}

    def contents(self) -> list[tuple[int, int]]:
        """Returns each file's number of records and a digest of them. It indexes every file."""
        self._identified = True
        return [summary[:2] for summary in self._summaries()]

    def revisions(self) -> list[tuple[int, int]]:
        """Returns values that change when a file is rewritten, without trusting a `feedline.index`.

        For a URL that has a version, they are its size and that version. For any other file they are
        the count and the digest of its records, from a scan on this machine.
        """
        urls = {f: self._snapshot.stamp(p) for f, p in enumerate(self.paths) if storage.is_url(p)}
        versions = {file: stamp[:2] for file, stamp in urls.items() if stamp.shows_changes}

        def confirm(file: int, advance: core.Advance) -> None:
            with self._lock_of(file):
                stamp, index = self._find(file)
                if index and not index.stored_in:
                    self._accept(file, stamp, index)
                    advance(1)
                else:
                    self._scan(file, advance)

        _for_each("Checking", confirm, [f for f in range(len(self.paths)) if f not in versions])
        return [versions.get(f) or self._contents[f][0][:2] for f in range(len(self.paths))]

    def note(self, subject: str, make: Callable[[], Any]) -> tuple[str, Any]:
        """Returns the key and the value of a note on these records, such as their schema.

        The value is JSON. It comes from the cache or the files' index, or else from `make`.
        """
        key = core.digest(subject, [summary[:2] for summary in self._summaries()])
        return key, self._indexes.note(self.paths[0], key, make)

    def open_if_ready(self, file: int) -> Shard | None:
        """Returns an open file, unless it would have to be scanned or copied first."""
        if shard := self.open.get(file):
            if shard.handle or self._indexes.ranges.is_exact(shard.path):
                return shard
            self.close(file, shard)  # Its server has stopped honouring ranges.
        stamp, index = self._find(file)
        shard = index and _shard.open_if_ready(self._indexes, self.paths[file], stamp, index)
        return self._register(file, shard, replace=False) if shard else None

    def get(self, file: int, advance: core.Advance = ignore) -> Shard:
        """Returns an open file, which is scanned or copied if need be."""
        with self._lock_of(file):
            return self.open_if_ready(file) or self._scan_or_copy(file, advance)

    def in_place(self, file: int) -> bool:
        """Whether a file is read with no copy of it."""
        return not _shard.needs_copy(self._indexes.container, self.paths[file])

    def download(self, file: int) -> None:
        """Switches a file from range requests to a downloaded copy."""
        with self._lock_of(file):
            if (shard := self.open.get(file)) and shard.handle is None:
                self._scan_or_copy(file, ignore)

    def close(self, file: int, shard: Shard) -> None:
        """Closes a file, unless it has been opened again since `shard`."""
        with self._lock:
            if self.open.get(file) is shard:
                self._handles[file] = None
                del self.open[file]

    def _summaries(self) -> list[Summary]:
        """Returns what each file holds. It scans those that have no index."""
        room = SHARE * Cache.from_environment().limit

        def look_up(file: int, advance: core.Advance) -> None:
            stamp, index = self._find(file, check_tail=True)
            if index:
                self._accept(file, stamp, index)
            advance(1)

        def spend(size: int) -> None:
            nonlocal room
            with self._lock:
                if (room := room - size) < 0:
                    raise _NoRoomError

        def count(file: int, advance: core.Advance) -> None:
            with contextlib.suppress(_NoRoomError):
                if room > 0:  # The copies are needed next, so they are kept if all fit.
                    self._scan_or_copy(file, advance, spend)
                    return
            self._scan(file, advance)

        with self._counting:
            unknown = [file for file in range(len(self.paths)) if file not in self._contents]
            urls = [file for file in unknown if storage.is_url(self.paths[file])]
            _for_each(
                "Looking for indexes", look_up, unknown, _THREADS_FOR_URLS if urls else THREADS
            )
            unknown = [file for file in unknown if file not in self._contents]
            sizes = (
                self._snapshot.stamp(self.paths[f]).size for f in urls if f not in self._contents
            )
            room = room if sum(sizes) <= room else 0
            _for_each("Indexing", count, unknown)
        return [self._contents[file][0] for file in range(len(self.paths))]

    def _find(self, file: int, *, check_tail: bool = False) -> tuple[Stamp, Index | None]:
        """Returns a file's stamp, and its index if that is known without reading it."""
        path, known = self.paths[file], self._contents.get(file)
        stamp = self._snapshot.stamp(path)
        index = self._indexes.cached(path, stamp)
        if not index and file not in self._rebuilt and not (known and known[1] is None):
            index = self._indexes.stored(path, stamp, check_tail=check_tail)
        return stamp, index

    def _recover(
        self, file: int, shard: Shard, place: Place, stop: int, errno: int, is_first: bool
    ) -> Shard:
        """Returns a shard for another try if the cache or an index may be at fault, or else raises.

        The record at `place` failed in `shard`, and `is_first` says that this read had not failed before.
        """
        path = self.paths[file]
        with self._lock_of(file), core.storage_errors("read", path):
            if is_first and (other := self.open.get(file, shard)) is not shard:
                return other
            if shard.copy and stop == Stop.CHANGED:  # It was evicted.
                self.close(file, shard)
                if is_first:
                    return self.get(file)
                private = _shard.copy(self._indexes, path, ignore, private=True)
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
            _shard.discard(self._indexes, path, shard.stamp)
            if shard.index.stored_in and stop == Stop.CHANGED:
                self._indexes.report_stale(shard.index.stored_in, path)
            scanned = self._scan(file, ignore) if shard.handle is None else None
            return scanned or self._scan_or_copy(file, ignore)

    def _lock_of(self, file: int) -> core.ForkSafeLock:
        return self._file_locks[file % len(self._file_locks)]

    def _scan_or_copy(
        self, file: int, advance: core.Advance, spend: Callable[[int], object] = ignore
    ) -> Shard:
        try:
            if self.in_place(file) and (shard := self._scan(file, advance)):
                return shard
            shard = _shard.copy(self._indexes, self.paths[file], advance, spend=spend)
            return self._register(file, shard)
        except core.DataError:
            self.check_unchanged(file)  # It may be in the middle of being copied.
            raise

    def _scan(self, file: int, advance: core.Advance) -> Shard | None:
        """Indexes a file, and opens it if that takes no copy."""
        path = self.paths[file]
        stamp, index = _shard.scan(self._indexes.container, path, advance)
        index = self._indexes.save(path, stamp, index)
        self._accept(file, stamp, index)
        shard = _shard.open_if_ready(self._indexes, path, stamp, index)
        return shard and self._register(file, shard)

    def _register(self, file: int, shard: Shard, *, replace: bool = True) -> Shard:
        self._accept(file, shard.stamp, shard.index)
        with self._lock:
            if replace or file not in self.open:
                self.open[file], self._handles[file] = shard, shard.handle
            return self.open[file]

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
            _shard.discard(self._indexes, path, stamp)
            raise
        if before:
            # No row has come from the wrong index, since each is compared with its entry.
            counted = self._counts is not None
            was_stale = stored_in and (
                counted or self._indexes.stored(path, stamp, check_tail=True)
            )
            if not was_stale:
                raise core.FileChangedError(
                    f"{path} has changed since it was first read. Create the source again."
                )
            if self._identified or before.records != summary.records:
                raise core.FileChangedError(
                    f"{stored_in} is out of date: {path} has changed since it was indexed. Run "
                    "`feedline data index` on it, and create the source again."
                )
            self._indexes.report_stale(str(stored_in), path)
        with self._lock:
            self._bytes += 0 if file in self._contents else summary.end
            self._contents[file] = summary, index.stored_in
            if loss and self._losses.setdefault(file, loss) is loss:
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


def _for_each(
    action: str, work: Callable[[int, core.Advance], None], files: list[int], threads: int = THREADS
) -> None:
    with core.progress(action, len(files), "shards") as advance:
        core.in_threads(lambda file: work(file, advance), files, threads)
