"""Fetches single records of uncompressed remote files with range requests, and prefetches them."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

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

Found: TypeAlias = tuple[Block, Int64s, Int64s]
"""A block of memory, and the starts and sizes of the payloads in it."""

# A remote table is fetched in pages of about this share of a record's size, and they are kept.
_PAGE_SHARE = 0.05
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 4096
_MOST_PAGE_BYTES = 64 << 20
_PAIR = 2 * ENTRY.itemsize

# A request costs about as much time as this many bytes of a download.
_BYTES_PER_REQUEST = 64 << 10


class Row(NamedTuple):
    """A record of a file, or only one piece of it: its start in the payload, its size and its CRC."""

    shard: Shard
    record: int
    piece: tuple[int, ...] = ()


class RangedRecords:
    """Reads by ranges, which it requests through the files' indexes. Thread-safe."""

    def __init__(self, indexes: Indexes) -> None:
        self._indexes, self._framing = indexes, indexes.container.framing
        self._lock = core.ForkSafeLock()
        self._pages: dict[storage.Range, bytes] = {}
        self._page_bytes = self._cost = 0
        self._pool = core.ThreadPool(REQUESTS_AT_ONCE, "feedline-ranges")
        self._coming: dict[Row, core.Task[dict[Row, tuple[memoryview, int]]]] = {}

    def take_cost(self) -> int:
        """Returns what the requests since the last call have cost, in bytes of a download."""
        with self._lock:
            cost, self._cost = self._cost, 0
        return cost

    def request(self, rows: Sequence[Row], most_held: int) -> None:
        """Starts to fetch rows. If more than `most_held` earlier rows are unread, the oldest are dropped."""
        with self._lock:
            for row in list(self._coming)[:-most_held]:
                del self._coming[row]
            if new := [row for row in rows if row not in self._coming]:
                self._coming |= dict.fromkeys(new, self._pool.submit(self._fetch, new))

    def read(self, rows: Sequence[Row], verify: bool) -> Found:
        """Returns these payloads, or raises as `gather` does."""
        with self._lock:
            claims = {row: self._coming.pop(row) for row in rows if row in self._coming}
        found = self._fetch([row for row in rows if row not in claims])
        for row, task in claims.items():
            with contextlib.suppress(Exception):  # The row is fetched again below.
                found[row] = task.result()[row]
        found |= self._fetch([row for row in claims if row not in found])
        views, checksums = zip(*map(found.__getitem__, rows), strict=True)
        block = np.frombuffer(b"".join(views), np.uint8)
        sizes = np.fromiter(map(len, views), np.int64)
        if not rows[0].piece:
            return self._checked(block, Run(sizes, checksums), verify)
        for number, (row, view) in enumerate(zip(rows, views, strict=True)):
            if (len(view), _native.crc32c(view)) != row.piece[1:]:
                stop = Stop.BAD_PAYLOAD if len(view) == row.piece[1] else Stop.CHANGED
                raise ReadFault(stop, number, 0)
        return block, np.cumsum(sizes) - sizes, sizes

    def extents(self, rows: Sequence[Row]) -> tuple[Int64s, Int64s, core.Array]:
        """Returns the start, the stop and the checksum of each record, from a local or remote table.

        An invalid entry gives an empty extent.
        """
        places = [_page_of(row) for row in rows]
        pages, pairs = self._get_pages({place[0] for place in places if place}), bytearray()
        for (shard, record, _), place in zip(rows, places, strict=True):
            if place:
                page, at = place
                pairs += pages[page][at : at + _PAIR].ljust(_PAIR, b"\0")
            else:
                table = self._indexes.whole_table(shard.index)
                pairs += _native.copy_entries(table, [record, record + 1]).data
        entries = np.frombuffer(pairs, ENTRY)
        starts, stops = entries["offset"][::2], entries["offset"][1::2]
        ends = np.array([row.shard.index.summary.end for row in rows], np.int64)
        least = self._framing.header + self._framing.footer
        possible = (starts >= 0) & (starts < stops) & (stops <= ends) & (stops - starts >= least)
        records = np.array([row.record for row in rows], np.int64)
        return starts * possible, stops * possible, _index.stored_checksums(entries[::2], records)

    def _fetch(self, rows: Sequence[Row]) -> dict[Row, tuple[memoryview, int]]:
        """Returns each row's bytes, with a whole record's framing, and the checksum that its index gives."""
        if not rows:
            return {}
        starts, stops, checksums = (each.tolist() for each in self.extents(rows))
        views = self._charged(*self._indexes.ranges.read([*map(self._range, rows, starts, stops)]))
        return dict(zip(rows, zip(views, checksums, strict=True), strict=True))

    def _range(self, row: Row, start: int, stop: int) -> storage.Range:
        """Returns a row's range, given its record's. It is empty if a piece is out of bounds."""
        if row.piece:
            start, end = start + self._framing.header + row.piece[0], stop
            stop = start + row.piece[1] * (start + row.piece[1] <= end)
        return storage.Range(row.shard.path, start, stop)

    def _checked(self, block: Block, run: Run, verify: bool) -> Found:
        """Checks whole records, by reading them as one small file that is in memory."""
        (builder := _index.Builder()).add(run)
        index = builder.finish()
        file = _native.new_shard(b"", len(block), 0, self._indexes.whole_table(index), block)
        numbers = np.arange(index.summary.records)
        found = _native.gather(self._framing.native(), [file], 0 * numbers, numbers, None, verify)
        assert found
        return found[:3]

    def _get_pages(self, wanted: set[storage.Range]) -> dict[storage.Range, bytes]:
        with self._lock:
            pages = {page: self._pages[page] for page in wanted if page in self._pages}
        if missing := [*wanted - pages.keys()]:
            fetched = [*map(bytes, self._charged(*self._indexes.read_tables(missing)))]
            pages.update(zip(missing, fetched, strict=True))
            with self._lock:
                if self._page_bytes > _MOST_PAGE_BYTES:
                    self._pages, self._page_bytes = {}, 0
                self._pages.update(zip(missing, fetched, strict=True))
                self._page_bytes += sum(
                    len(page) + 200 for page in fetched
                )  # With Python's overhead.
        return pages

    def _charged(self, views: list[memoryview], requests: int) -> list[memoryview]:
        with self._lock:
            self._cost += requests * _BYTES_PER_REQUEST + sum(map(len, views))
        return views


def _page_of(row: Row) -> tuple[storage.Range, int] | None:
    """Returns the page that has a row's entry and the next, and their offset. None if it is in memory."""
    summary, table, _ = row.shard.index
    if not isinstance(table, storage.Range):
        return None
    entries = int(_PAGE_SHARE * summary.end / summary.records / ENTRY.itemsize)
    size = min(max(entries, _FEWEST_ENTRIES), _MOST_ENTRIES) * ENTRY.itemsize
    page, offset = divmod(row.record * ENTRY.itemsize, size)
    start = table.start + page * size
    return storage.Range(table.path, start, min(start + size + ENTRY.itemsize, table.stop)), offset
