"""Decides when to fetch whole shards, and fetches them in the background.

A record can be read on its own, from a disk or a URL, or its whole shard can be loaded into memory
or the cache. The length of a job is not known in advance. So records are read on their own until
that has cost as much as loading the shards would, which costs at most twice the best choice.
"""

import math
import os
import time
import warnings
import weakref
from collections.abc import Iterable

from feedline import core, storage
from feedline.storage import Cache
from feedline.storage._eviction import mark_used
from feedline.storage.indexed._index import Int64s
from feedline.storage.indexed._shards import SHARE, THREADS, Shards

# For this many reads after a prefetch hint, the order is assumed to use a few shards at a time.
_READS_PER_ANNOUNCEMENT = 32

_BYTES_PER_CALL = 8 << 20
_SECONDS_BETWEEN_MARKS = 0.1

# A job thrashes if it copies this many times the bytes that it uses.
_MOST_WASTE = 10

# The bytes that each source of this process has claimed, in the cache (True) or in memory (False).
_CLAIMS: "weakref.WeakKeyDictionary[ShardFetcher, tuple[bool, int]]" = weakref.WeakKeyDictionary()


class ShardFetcher:
    """Fetches shards based on hints and read costs. It ignores errors, which the actual read raises."""

    def __init__(self, shards: Shards) -> None:
        self._used = self._reads = 0
        self._announced: list[int] = []
        self._next_mark = 0.0
        self._shards = shards
        self._lock = core.ForkSafeLock()
        self._spent = self._copied = 0
        self._announced_at = -_READS_PER_ANNOUNCEMENT
        self._warned = False
        self._pool = core.ThreadPool(THREADS, "feedline-ahead")
        self._asked: dict[tuple[int, bool], int] = {}  # At which read each was last asked for.

    @property
    def reads_few_shards(self) -> bool:
        """Whether the order reads a few shards at a time."""
        return self._reads - self._announced_at < _READS_PER_ANNOUNCEMENT

    def announce(self, files: Int64s) -> None:
        """Prepares shards that will be read from start to end soon."""
        self._announced = list(dict.fromkeys(files.tolist()))
        self._announced_at = self._reads
        # About as many shards are still being read, and they must not be evicted.
        self._request(self._announced, len(self._announced) + 1)

    def charge(self, cost: int, files: Int64s, *, remote: bool) -> None:
        """Notes what reading single records of these files has cost, in bytes of sequential reading."""
        self._spent += cost
        total = self._shards.mean_size * len(self._shards.paths)
        if self.reads_few_shards:
            self._request(dict.fromkeys(files.tolist()), 1)
        elif self._spent >= total and self not in _CLAIMS:
            with self._lock:
                copied = any(shard.copy for shard in list(self._shards.open.values()))
                claimed = sum(size for cached, size in list(_CLAIMS.values()) if cached == remote)
                if total + claimed <= _room(cache=remote or copied, memory=not remote):
                    _CLAIMS[self] = remote, total
                    self._request(range(len(self._shards.paths)), 0)
                else:
                    self._spent = 0

    def note_read(self, files: Int64s, size: int) -> None:
        """Counts a read. It keeps the copies that are being read, and those that come next, from eviction."""
        self._used += size
        self._reads += 1
        if time.monotonic() > self._next_mark:
            self._next_mark = time.monotonic() + _SECONDS_BETWEEN_MARKS
            for shard in map(self._shards.open.get, {*files[:1024].tolist(), *self._announced}):
                if shard and shard.copy:
                    mark_used(shard.copy)

    def note_copy(self, size: int, path: str) -> None:
        """Counts a copy that a read had to wait for, and warns once if the job thrashes."""
        self._copied += size
        limit, mean = Cache.from_environment().limit, self._shards.mean_size
        total = mean * len(self._shards.paths)
        allowed = limit if self.reads_few_shards else 3 * mean
        if total > limit and self._copied > max(allowed, _MOST_WASTE * self._used):
            with self._lock:
                warned, self._warned = self._warned, True
            if not warned:
                warnings.warn(
                    f"Whole shards such as {path} are being copied to read a few rows each, "
                    f"because the data (about {total:,} bytes) does not fit in the cache "
                    f"({limit:,} bytes). Use shuffle=WindowShuffle(shards) with fewer shards than "
                    "the cache holds, or raise FEEDLINE_CACHE_LIMIT. If the shards are "
                    "uncompressed and the server supports range requests, run `feedline data "
                    "index`, and no copies are needed.",
                    stacklevel=1,
                )

    def _request(self, files: Iterable[int], beside: int) -> None:
        """Queues files. Unless `beside` is 0, file n is fetched only if `beside + n` such files would fit."""
        whole = 0 < self._shards.mean_size <= self._spent
        with self._lock:
            for number, file in enumerate(files):
                last, self._asked[file, whole] = self._asked.get((file, whole)), self._reads
                if last is None or self._reads - last > _READS_PER_ANNOUNCEMENT:
                    room_for = beside and beside + number
                    self._pool.submit(self._fetch, file, whole, room_for)

    def _fetch(self, file: int, whole: bool, times: int) -> None:
        """Opens a shard, and loads it if `whole`, provided that `times` such shards would fit."""
        shards = self._shards
        if (shard := shards.open.get(file)) and shard.copy and not os.path.exists(shard.copy):
            shards.close(file, shard)  # It was evicted.
        shard = shards.open_if_ready(file)
        size = shard.index.summary.end if shard else shards.mean_size
        size = size or storage.Stamp.of(shards.paths[file]).size
        fits = times * size <= _room(cache=True) and Cache.from_environment().writable()
        if not shard:
            if not (fits or shards.in_place(file)):
                return
            shard = shards.get(file)
        if whole and shard.handle is None and fits:
            shards.download(file)
        elif whole and shard.local and times * size <= _room(memory=True):
            _warm(shard.local)


def _room(*, cache: bool = False, memory: bool = False) -> float:
    """Returns how many bytes of shards fit in the cache, in memory, or in both."""
    in_cache = Cache.from_environment().limit if cache else math.inf
    in_memory = core.free_memory() if memory else math.inf
    return SHARE * min(in_cache, in_memory)


def _warm(path: str) -> None:
    """Reads a file into the page cache, in order and with no copying."""
    with open(path, "rb", buffering=0) as file, open(os.devnull, "wb", buffering=0) as nowhere:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
        while os.sendfile(nowhere.fileno(), file.fileno(), None, _BYTES_PER_CALL):
            pass
