"""Fetches single records of uncompressed remote files with range requests, and prefetches them."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline import core, storage
from feedline.storage import _native
from feedline.storage._stores import REQUESTS_AT_ONCE
from feedline.storage.indexed import _index
from feedline.storage.indexed._container import Run
from feedline.storage.indexed._index import ENTRY, Block, Int64s
from feedline.storage.indexed._lookup import Indexes
from feedline.storage.indexed._payloads import ReadFault, Stop
from feedline.storage.indexed._shard import Shard


class Row(NamedTuple):
    """A record of a file, or only one piece of it: its start in the payload, its size and its CRC."""

    shard: Shard
    record: int
    piece: tuple[int, ...] = ()


# A remote table is fetched in pages of about this share of a record's size, and they are kept.
_PAGE_SHARE = 0.05
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 4096
_MOST_PAGE_BYTES = 64 << 20

# A request costs about as much time as this many bytes of a download.
_BYTES_PER_REQUEST = 64 << 10


class Extents(NamedTuple):
    """The byte ranges of some records according to their index, and the checksum that each must have."""

    starts: Int64s
    stops: Int64s
    checksums: core.Array


class RangedRecords:
    """Reads by ranges. Thread-safe.

    Args:
        indexes: The files' indexes, through which the requests are made.
    """

    def __init__(self, indexes: Indexes) -> None:
        self._indexes, self._framing = indexes, indexes.container.framing
        self._lock = core.ForkSafeLock()
        self._pages: dict[tuple[Shard, int], bytes] = {}
        self._page_bytes = self._cost = 0
        self._pool = core.ThreadPool(REQUESTS_AT_ONCE, "feedline-ranges")
        self._coming: dict[Row, tuple[core.Task[list[tuple[memoryview, int]]], int]] = {}

    def take_cost(self) -> int:
        """Returns what the requests since the last call have cost, in bytes of a download."""
        with self._lock:
            cost, self._cost = self._cost, 0
        return cost

    def request(self, rows: Sequence[Row], most_held: int) -> None:
        """Starts to fetch rows. If more than `most_held` earlier rows are unread, the oldest are dropped."""
        with self._lock:
            coming = self._coming
            for row in list(coming)[: max(0, len(coming) - most_held)]:
                del coming[row]
            if new := [row for row in dict.fromkeys(rows) if row not in coming]:
                task = self._pool.submit(self._fetch, new)
                coming.update((row, (task, number)) for number, row in enumerate(new))

    def read(self, rows: Sequence[Row], verify: bool) -> tuple[Block, Int64s, Int64s]:
        """Returns a block with the starts and sizes of these payloads, or raises as `gather` does."""
        with self._lock:
            claims = {row: self._coming.pop(row) for row in rows if row in self._coming}
        found: dict[Row, tuple[memoryview, int]] = {}

        def fetch(wanted: list[Row]) -> None:
            found.update(zip(wanted, self._fetch(wanted), strict=True))

        fetch([row for row in dict.fromkeys(rows) if row not in claims])
        for row, (task, number) in claims.items():
            with contextlib.suppress(Exception):  # The row is fetched again below.
                found[row] = task.result()[number]
        fetch([row for row in claims if row not in found])
        fetched = [found[row] for row in rows]
        return (
            _checked_pieces(rows, fetched)
            if rows and rows[0].piece
            else self._checked(fetched, verify)
        )

    def extents(self, rows: Sequence[Row]) -> Extents:
        """Looks rows up in their local or remote tables. An invalid entry gives an empty extent."""
        keys = [(shard, record // _page_length(shard)) for shard, record, _ in rows]
        remote = [
            key for key in dict.fromkeys(keys) if isinstance(key[0].index.table, storage.Range)
        ]
        pages = self._get_pages(remote)

        def pair(shard: Shard, record: int, key: tuple[Shard, int]) -> bytes:
            if not isinstance(shard.index.table, storage.Range):
                return _native.copy_entries(shard.index.table, [record, record + 1]).tobytes()
            at = record % _page_length(shard) * ENTRY.itemsize
            return pages[key][at : at + 2 * ENTRY.itemsize].ljust(2 * ENTRY.itemsize, b"\0")

        entries = np.frombuffer(
            b"".join(pair(row.shard, row.record, key) for row, key in zip(rows, keys, strict=True)),
            ENTRY,
        )
        starts, stops = entries["offset"][::2], entries["offset"][1::2]
        ends = np.array([row.shard.index.summary.end for row in rows], np.int64)
        least = self._framing.header + self._framing.footer
        possible = (starts >= 0) & (starts < stops) & (stops <= ends) & (stops - starts >= least)
        records = np.array([row.record for row in rows], np.int64)
        return Extents(
            starts * possible, stops * possible, _index.stored_checksums(entries[::2], records)
        )

    def _fetch(self, rows: Sequence[Row]) -> list[tuple[memoryview, int]]:
        """Returns each row's bytes, with a whole record's framing, and the checksum that its index gives."""
        if not rows:
            return []
        starts, stops, checksums = (each.tolist() for each in self.extents(rows))
        wanted = map(self._range, rows, starts, stops)
        return list(
            zip(self._add_cost(*self._indexes.ranges.read([*wanted])), checksums, strict=True)
        )

    def _range(self, row: Row, start: int, stop: int) -> storage.Range:
        """Returns a row's range, given its record's. It is empty if a piece is out of bounds."""
        if row.piece:
            start, end = start + self._framing.header + row.piece[0], stop
            stop = start + row.piece[1] * (start + row.piece[1] <= end)
        return storage.Range(row.shard.path, start, stop)

    def _checked(
        self, fetched: list[tuple[memoryview, int]], verify: bool
    ) -> tuple[Block, Int64s, Int64s]:
        """Checks whole records, by reading them as one small file that is in memory."""
        builder, numbers = _index.Builder(), np.arange(len(fetched))
        builder.add(Run([len(data) for data, _ in fetched], [checksum for _, checksum in fetched]))
        block = np.frombuffer(b"".join(data for data, _ in fetched), np.uint8)
        file = _native.new_shard(
            b"", len(block), 0, self._indexes.whole_table(builder.finish()), block
        )
        found = _native.gather(self._framing.native(), [file], 0 * numbers, numbers, None, verify)
        assert found
        return found[:3]

    def _get_pages(self, keys: list[tuple[Shard, int]]) -> dict[tuple[Shard, int], bytes]:
        with self._lock:
            pages = {key: self._pages[key] for key in keys if key in self._pages}
        missing = [key for key in keys if key not in pages]
        wanted = [_page_range(*key) for key in missing]
        fetched = [*map(bytes, self._add_cost(*self._indexes.read_tables(wanted)))]
        pages.update(zip(missing, fetched, strict=True))
        with self._lock:
            if self._page_bytes > _MOST_PAGE_BYTES:
                self._pages, self._page_bytes = {}, 0
            self._pages.update(zip(missing, fetched, strict=True))
            # 200 is Python's overhead.
            self._page_bytes += sum(len(page) + 200 for page in fetched)
        return pages

    def _add_cost(self, views: list[memoryview], requests: int) -> list[memoryview]:
        with self._lock:
            self._cost += requests * _BYTES_PER_REQUEST + sum(map(len, views))
        return views


def _page_length(shard: Shard) -> int:
    summary = shard.index.summary
    entries = int(_PAGE_SHARE * summary.end / summary.records / ENTRY.itemsize)
    return min(max(entries, _FEWEST_ENTRIES), _MOST_ENTRIES)


def _page_range(shard: Shard, page: int) -> storage.Range:
    """Returns the byte range of a page of a table, including the first entry of the next page."""
    table, size = shard.index.table, _page_length(shard) * ENTRY.itemsize
    assert isinstance(table, storage.Range)
    start = table.start + page * size
    return storage.Range(table.path, start, min(start + size + ENTRY.itemsize, table.stop))


def _checked_pieces(
    rows: Sequence[Row], fetched: list[tuple[memoryview, int]]
) -> tuple[Block, Int64s, Int64s]:
    for number, (row, (data, _)) in enumerate(zip(rows, fetched, strict=True)):
        if (len(data), _native.crc32c(data)) != row.piece[1:]:
            raise ReadFault(
                Stop.BAD_PAYLOAD if len(data) == row.piece[1] else Stop.CHANGED, number, 0
            )
    sizes = np.array([len(data) for data, _ in fetched], np.int64)
    block = np.frombuffer(b"".join(data for data, _ in fetched), np.uint8)
    return block, np.cumsum(sizes) - sizes, sizes
