"""Reads parts of files, many at a time if they are behind URLs."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from feedline import core
from feedline.storage import _remote, _stores, _web
from feedline.storage._paths import opened
from feedline.storage._urls import is_http, is_url, options_of

# To save requests, ranges are joined across gaps that add up to this share of what is wanted.
_MOST_WASTE = 0.1

# A larger request is slower than several at once.
_LARGEST_JOINED = 4 << 20


class Range(NamedTuple):
    """The bytes of a file from `start` up to `stop`, which must lie within it."""

    path: str
    start: int
    stop: int


class RangeReader:
    """Reads ranges of local files and of URLs. Thread-safe."""

    def __init__(self) -> None:
        self._exact: dict[str, bool] = {}  # For each folder on a web server.
        self._lock = core.ForkSafeLock()

    def is_exact(self, path: str) -> bool:
        """Whether a range of this non-empty file can be fetched without downloading the rest.

        Some web servers send the whole file. One request finds that out for a whole folder, and so does
        any later one that is answered in that way.
        """
        folder = os.path.dirname(path)
        if is_http(path) and folder not in self._exact:
            with self._lock:
                if folder not in self._exact:
                    self._exact[folder] = bool(_fetch([Range(path, 0, 1)]))
        return self._exact.get(folder, True)

    def read(self, ranges: Sequence[Range]) -> tuple[list[memoryview], int]:
        """Returns the bytes of each range, and the number of requests that it took.

        A range comes back short if its file has shrunk.
        """
        joined, places = _joined(ranges)
        blocks = {part: b"" for part in joined if part.start == part.stop}
        by_store: dict[tuple[str, str], list[Range]] = {}
        for part in joined:
            if part not in blocks and is_url(part.path) and self.is_exact(part.path):
                store = (_stores.scheme(part.path), repr(options_of(part.path)))
                by_store.setdefault(store, []).append(part)
        for parts in by_store.values():
            blocks |= _fetch(parts)
        rest = [part for part in joined if part not in blocks]
        for path, of_file in itertools.groupby(rest, lambda part: part.path):
            if is_url(path):
                self._exact[os.path.dirname(path)] = False
            blocks |= _read_in_order(path, [*of_file])
        views = [
            memoryview(blocks[part := joined[place]])[start - part.start : stop - part.start]
            for place, (_, start, stop) in zip(places, ranges, strict=True)
        ]
        return views, len(joined)


def _joined(ranges: Sequence[Range]) -> tuple[list[Range], list[int]]:
    """Returns fewer ranges that cover these, and which of them holds each."""
    order = sorted(range(len(ranges)), key=ranges.__getitem__)
    gaps = sorted(
        (ranges[later].start - ranges[earlier].stop, later)
        for earlier, later in itertools.pairwise(order)
        if ranges[earlier].path == ranges[later].path
    )
    allowance, bridged = _MOST_WASTE * sum(stop - start for _, start, stop in ranges), set()
    for gap, later in gaps:
        if (allowance := allowance - max(gap, 0)) < 0:
            break
        bridged.add(later)
    joined: list[Range] = []
    places = [0] * len(ranges)
    for number in order:
        part = ranges[number]
        if number in bridged and part.stop - joined[-1].start <= _LARGEST_JOINED:
            part = Range(part.path, joined[-1].start, max(joined.pop().stop, part.stop))
        places[number] = len(joined)
        joined.append(part)
    return joined, places


def _read_in_order(path: str, parts: list[Range]) -> dict[Range, bytes]:
    """Reads sorted ranges of a local file, or of a remote one in a single download."""
    with opened(path) as (file, _):
        if not is_url(path):
            return {p: os.pread(file.fileno(), p.stop - p.start, p.start) for p in parts}
        blocks, held, end = {}, bytearray(), 0  # What is held precedes the offset `end`.
        for part in parts:
            while end < part.stop and (block := file.read(min(part.stop - end, _LARGEST_JOINED))):
                held, end = held + block, end + len(block)
                del held[: max(0, part.start - end + len(held))]
            start = part.start - end + len(held)
            blocks[part] = bytes(held[start : start + part.stop - part.start])
        return blocks


def _fetch(parts: Sequence[Range]) -> dict[Range, bytes]:
    """Returns the ranges of one store that it honours. Those that fail are asked for again, all together."""
    blocks: dict[Range, bytes] = {}
    waits = iter(_stores.RETRY_SECONDS)
    while parts:
        failed = {}
        for part, answer in zip(parts, _ask(parts), strict=True):
            if isinstance(answer, Exception):
                failed[part] = answer
            elif answer is not None and len(answer) != part.stop - part.start:
                failed[part] = _stores.IncompleteError(
                    f"{len(answer):,} bytes arrived, not {part.stop - part.start:,}"
                )
            elif answer:
                blocks[part] = answer
        if failed:
            part = max(failed, key=lambda each: _stores.wait_asked_by(failed[each]))
            if len(failed) < len(parts):
                waits = iter(_stores.RETRY_SECONDS)
            if _stores.status_of(failed[part]) not in _stores.BUSY:
                with contextlib.suppress(OSError):
                    size = _remote.entry(part.path).size
                    blocks |= {p: b"" for p in failed if p.path == part.path and 0 <= size < p.stop}
            if part not in blocks:
                with core.storage_errors("read", part.path):
                    _stores.wait_or_raise(part.path, failed[part], waits)
        parts = [part for part in failed if part not in blocks]
    return blocks


def _ask(parts: Sequence[Range]) -> list[bytes | Exception | None]:
    urls, starts, stops = map(list, zip(*parts, strict=True))
    with core.storage_errors("read", urls[0]):
        resources = {url: found for url in set(urls) if (found := _web.Resource.at(url))}
    if len(resources) == len(set(urls)):
        return _web.read_ranges([(resources[url], start, stop) for url, start, stop in parts])
    stores = {url: _stores.connect(url) for url in set(urls)}
    store, paths = stores[urls[0]][0], [stores[url][1] for url in urls]
    options = _stores.exactly(store) or {"batch_size": _stores.REQUESTS_AT_ONCE}
    return list(store.cat_ranges(paths, starts, stops, **options))
