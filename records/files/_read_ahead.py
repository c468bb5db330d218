"""Brings shards into the cache on background threads, before they are read."""

import collections
import contextlib
import os
import threading
from collections.abc import Iterable

from feedline import core
from feedline.records.files import _shard
from feedline.records.files._extract import Extract
from feedline.storage import Cache, Stamp

_THREADS = 4

# What waits in the cache must not push out what is being read.
_SHARE_OF_CACHE = 0.4


class ReadAhead:
    """Takes hints. It reports no errors, since whoever then reads the shard meets them."""

    def __init__(self, extract: Extract | None) -> None:
        self._extract = extract
        self._lock = core.ForkSafeLock()
        self._reset()

    def _reset(self) -> None:
        self._owner = os.getpid()
        self._queue: collections.deque[str] = collections.deque()
        self._waiting: dict[str, int] = {}  # The size of each that was asked for and is not in use.
        self._threads = 0

    def request(self, paths: Iterable[str]) -> None:
        """Queues those of `paths` that are not on their way yet."""
        with self._lock:
            if self._owner != os.getpid():
                self._reset()  # A forked child has none of the threads.
            for path in paths:
                if path not in self._waiting:
                    self._waiting[path] = 0
                    self._queue.append(path)
                    if self._threads < _THREADS:
                        self._threads += 1
                        threading.Thread(
                            target=self._work, name="feedline-ahead", daemon=True
                        ).start()

    def used(self, path: str) -> None:
        """Notes that a shard no longer waits."""
        with self._lock:
            self._waiting.pop(path, None)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                path = self._queue.popleft()
            with contextlib.suppress(Exception):
                self._fetch(path)

    def _fetch(self, path: str) -> None:
        cache = Cache.from_environment()
        size = Stamp.of(path).size
        with self._lock:
            room = cache.limit * _SHARE_OF_CACHE - sum(self._waiting.values())
            if path not in self._waiting or size > room:
                return
            self._waiting[path] = size
        if cache.writable():
            _shard.open_shard(cache, path, self._extract)
