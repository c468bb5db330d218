"""Random access to the records of many files."""

import contextlib
import time
import weakref
from typing import NamedTuple, cast

import numpy as np

from feedline import core, storage
from feedline.storage import Cache, _native
from feedline.storage.indexed._fetcher import ShardFetcher
from feedline.storage.indexed._index import Int64s
from feedline.storage.indexed._payloads import Payloads, Place, ReadFault
from feedline.storage.indexed._ranged import Found, RangedRecords, Row
from feedline.storage.indexed._shard import Shard
from feedline.storage.indexed._shards import THREADS, Shards

# The disk counts as cold for this many reads after one that missed the page cache.
_COLD_READS = 16

# Costs are in bytes of sequential reading. These are the costs of a byte read from a random place,
# and of a second of waiting.
_COST_OF_MISSED_BYTE = 5
_COST_OF_SECOND = 300e6

# A job that has missed this many bytes is likely to go on, so its misses then cost more. Each leaves small
# pages in the page cache, around which the later sequential read takes many times the processor time.
_SHORT_JOB_BYTES = 64 << 20
_COST_IN_LONG_JOB = 40

# Opening files on a local disk is quicker than starting threads. It is tried for this long.
_SECONDS_OF_OPENING = 0.01

# How far ahead the reader asks for prefetch hints.
_BYTES_AHEAD = 32 << 20
_MOST_ROWS_AHEAD = 2048


class _Request(NamedTuple):
    """Some records, or a piece of each."""

    files: Int64s
    records: Int64s
    pieces: Int64s | None = None

    def take(self, rows: Int64s) -> "_Request":
        pieces = None if self.pieces is None else self.pieces[rows]
        return _Request(self.files[rows], self.records[rows], pieces)

    def rows(self, shards: dict[int, Shard]) -> list[Row]:
        pieces = [] if self.pieces is None else [map(tuple, self.pieces.tolist())]
        return [*map(Row, map(shards.get, self.files.tolist()), self.records.tolist(), *pieces)]


class IndexedFiles(Shards):
    """Reads the records of `Shards`: in place, by range requests, or from copies in the cache."""

    def _reset(self) -> None:
        super()._reset()
        # Weak, so that its work ends when the source is dropped.
        self._fetcher = ShardFetcher(weakref.proxy(self))
        self._ranged = RangedRecords(self._indexes)
        self._framing = self._indexes.container.framing
        self._native_framing = self._framing.native()
        self._any_url = any(map(storage.is_url, self.paths))
        self._cold, self._bytes_missed = 1, 0

    def read(self, files: Int64s, records: Int64s, pieces: Int64s | None = None) -> Payloads:
        """Returns record `records[i]` of file `files[i]`, for each `i`.

        With `pieces`, only `pieces[i]` of each payload is read. That is a start, a size and a CRC-32C,
        and it is always verified.
        """
        wanted = _Request(files, records, pieces)
        try:
            try:
                found = self._gather(self._handles, files, wanted)
            except ReadFault:
                found = None
            block, starts, sizes = found or self._read_in_parts(wanted)
        except MemoryError as error:
            raise self._too_large(files, records) from error
        self._fetcher.note_read(files, len(block))
        return Payloads(
            block, starts, sizes, lambda row: self._place(int(files[row]), int(records[row]))
        )

    def visit(self, files: Int64s, records: Int64s, visitor: object) -> bool:
        """Passes these records to a native visitor. If it returns False, the caller must use `read`."""
        try:
            found = self._gather(self._handles, files, _Request(files, records), visitor)
        except (ReadFault, MemoryError):
            return False
        if found:
            self._fetcher.note_read(files, int(found[2].sum()))
        return bool(found)

    def sizes(self, files: Int64s, records: Int64s) -> Int64s:
        """Returns the size of each of these payloads, from the index, without copying any file."""
        shards = {file: self._indexed(file) for file in np.unique(files).tolist()}
        return self._sizes(*self._ranged.extents(_Request(files, records).rows(shards))[:2])

    def entries(self, files: Int64s, records: Int64s) -> tuple[Int64s, core.Array]:
        """Returns the size of each of these payloads, and the checksum that its file holds for it now.

        A `feedline.index` may be older than its files, so its checksums are read from the files again.
        That needs a container whose footer is the checksum.
        """

        def is_current(shard: Shard) -> bool:
            return self._indexes.is_current(shard.path, shard.stamp, shard.index)

        shards = {file: self._indexed(file) for file in np.unique(files).tolist()}
        shards = {f: shard if is_current(shard) else self.get(f) for f, shard in shards.items()}
        doubted = {shard for shard in shards.values() if not is_current(shard)}
        rows = _Request(files, records).rows(shards)
        starts, stops, checksums = self._ranged.extents(rows)
        footers = {
            number: storage.Range(shard.local or shard.path, stop - self._framing.footer, stop)
            for number, ((shard, _, _), stop) in enumerate(zip(rows, stops.tolist(), strict=True))
            if stop and shard in doubted
        }
        checksums[[*footers]] = 0
        with contextlib.suppress(core.NotFoundError):  # A copy may have left the cache.
            found = self._indexes.ranges.read([*footers.values()])[0]
            checksums[[*footers]] = [int.from_bytes(each, "little") for each in found]
        return self._sizes(starts, stops), checksums

    def prefetch(self, files: Int64s) -> None:
        """Prepares files that will soon be read from start to end, in the background."""
        self._fetcher.announce(files)

    def prefetch_rows(self, files: Int64s, records: Int64s, pieces: Int64s | None = None) -> int:
        """Starts to read these records, or pieces of them. Returns how many rows ahead it wants hints."""
        wanted = self._cold > 0
        if wanted:
            started = time.perf_counter()
            missed = _native.advise(self._native_framing, self._handles, files, records, pieces)
            self._missed(missed, started, files)
        if not (wanted or self._any_url) or not len(files):
            return 0
        shard = self.open.get(int(files[0]))
        size = shard.index.summary.end // shard.index.summary.records if shard else _BYTES_AHEAD
        if pieces is not None:
            size = int(pieces[:, 1].mean()) + 1
        ahead = max(1, min(_BYTES_AHEAD // size, _MOST_ROWS_AHEAD))
        with contextlib.suppress(core.FeedlineError):  # The read itself reports it.
            rows, shards = self._remote(files)
            if len(rows):
                remote = _Request(files, records, pieces).take(rows)
                self._ranged.request(remote.rows(shards), 4 * max(ahead, len(rows)))
                return ahead
        return ahead if wanted else 0

    def _sizes(self, starts: Int64s, stops: Int64s) -> Int64s:
        sizes: Int64s = stops - starts - self._framing.header - self._framing.footer
        return sizes.clip(0)

    def _gather(
        self, handles: list[object], numbers: Int64s, wanted: _Request, visitor: object = None
    ) -> Found | None:
        """Reads from `handles[numbers]`, which are those of the wanted files, unless one is None."""
        started, framing, (files, records, pieces) = (
            time.perf_counter(),
            self._native_framing,
            wanted,
        )
        missed = _native.advise(framing, handles, numbers, records, pieces) if self._cold > 0 else 0
        if found := _native.gather(
            framing, handles, numbers, records, pieces, self._verify, visitor
        ):
            self._cold -= 1
            missed += found[3]
        self._missed(missed, started, files)
        return found and found[:3]

    def _missed(self, size: int, started: float, files: Int64s) -> None:
        if size:
            self._cold = _COLD_READS
            self._bytes_missed += size
            is_long = self._bytes_missed > _SHORT_JOB_BYTES
            cost = size * (_COST_IN_LONG_JOB if is_long else _COST_OF_MISSED_BYTE)
            waited = _COST_OF_SECOND * (time.perf_counter() - started)
            self._fetcher.charge(int(max(cost, waited)), files, remote=False)

    def _read_in_parts(self, wanted: _Request) -> Found:
        """Reads from open files, then by range requests, and then from each other file as it is opened.

        This way, the files of one batch need not all fit in the cache at once.
        """
        parts: list[tuple[Int64s, Found]] = []
        files, deadline = wanted.files, time.perf_counter() + _SECONDS_OF_OPENING
        for file in () if self._any_url else sorted({*files.tolist()}):
            if time.perf_counter() < deadline and self.open_if_ready(file):
                self._cold = max(self._cold, 1)
        left, handles = np.ones(len(files), bool), self._handles
        rows = np.flatnonzero([handles[file] is not None for file in files.tolist()])
        # Raised again below, when that file is read on its own.
        with contextlib.suppress(ReadFault):
            if len(rows) and (found := self._gather(handles, files[rows], wanted.take(rows))):
                parts.append((rows, found))
                left[rows] = False
        rows, shards = self._remote(files, left)
        with contextlib.suppress(ReadFault):
            if len(rows):
                found = self._ranged.read(wanted.take(rows).rows(shards), self._verify)
                parts.append((rows, found))
                left[rows] = False
                cost = self._ranged.take_cost()
                # Pieces may be a small share of the data, so all of it is never copied for them.
                if wanted.pieces is None or self._fetcher.reads_few_shards:
                    self._fetcher.charge(cost, files[rows], remote=True)
        rest = np.flatnonzero(left)
        rest = rest[np.argsort(files[rest], kind="stable")]
        groups = np.split(rest, np.flatnonzero(np.diff(files[rest])) + 1) if len(rest) else []
        # Copies that are being made take room in the cache too.
        fitting = Cache.from_environment().limit // (2 * self.mean_size + 1)
        with core.progress("Opening", len(groups), "shards") as advance:

            def read(rows: Int64s) -> None:
                parts.append((rows, self._read_file(wanted.take(rows), advance)))

            core.in_threads(read, groups, max(1, min(THREADS, fitting)))
        return _joined(parts, len(files))

    def _read_file(self, wanted: _Request, advance: core.Advance) -> Found:
        file, records = int(wanted.files[0]), wanted.records
        before = self.open_if_ready(file)
        shard, is_first = before or self.get(file, advance), True
        while True:
            if shard is not before and shard.handle and shard.local != shard.path:
                self._fetcher.note_copy(shard.index.summary.end, shard.path)
            try:
                if shard.handle is None:
                    return self._ranged.read(wanted.rows({file: shard}), self._verify)
                self._cold = max(self._cold, 1)
                return cast(Found, self._gather([shard.handle], 0 * records, wanted))
            except ReadFault as fault:
                stop, row, errno = fault.args
            place, before = self._place(file, int(records[row]), shard), shard
            shard, is_first = self._recover(file, shard, place, stop, errno, is_first), False

    def _remote(
        self, files: Int64s, among: core.Array | bool = True
    ) -> tuple[Int64s, dict[int, Shard]]:
        """Returns which rows are read by ranges, and their shards."""
        if not self._any_url:
            return files[:0], {}
        urls = (file for file in np.unique(files).tolist() if storage.is_url(self.paths[file]))
        found = {file: self.open_if_ready(file) for file in urls}
        shards = {file: shard for file, shard in found.items() if shard and shard.handle is None}
        return np.flatnonzero(np.isin(files, [*shards]) & among), shards

    def _indexed(self, file: int) -> Shard:
        """Returns a shard that has an index, and may not be open."""
        if shard := self.open.get(file):
            return shard
        stamp, index = self._find(file)
        return Shard(self.paths[file], stamp, index) if index else self.get(file)

    def _place(self, file: int, record: int, shard: Shard | None = None) -> Place:
        shard, offset = shard or self.open.get(file), None
        if shard:
            with contextlib.suppress(core.StorageError):
                starts, stops, _ = self._ranged.extents([Row(shard, record)])
                offset = int(starts[0]) if stops[0] else None
        return Place(self.paths[file], record, offset)

    def _too_large(self, files: Int64s, records: Int64s) -> core.OutOfMemoryError:
        sizes = self.sizes(files, records)
        row = int(sizes.argmax())
        return core.OutOfMemoryError(
            f"{len(sizes):,} records of {sizes.sum():,} bytes in all do not fit in memory. The largest, "
            f"of {sizes[row]:,} bytes, is {self._place(int(files[row]), int(records[row]))}. "
            "Read fewer at a time, or store smaller records."
        )


def _joined(parts: list[tuple[Int64s, Found]], count: int) -> Found:
    if len(parts) == 1:
        return parts[0][1]
    starts, sizes, at = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for rows, (block, own_starts, own_sizes) in parts:
        starts[rows], sizes[rows] = own_starts + at, own_sizes
        at += len(block)
    return np.concatenate([found[0] for _, found in parts]), starts, sizes
