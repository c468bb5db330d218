"""Reads parts of files, many at a time if they are behind URLs."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from feedline import core
from feedline.storage import _remote, _stores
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
        self._exact: dict[str, bool] = {}
        self._lock = core.ForkSafeLock()

    def is_exact(self, path: str) -> bool:
        """Whether a range of this non-empty file can be fetched without downloading the rest.

        Some web servers always send the whole file. One request finds that out for a whole folder.
        """
        if not is_http(path):
            return True
        folder = os.path.dirname(path)
        with self._lock, core.storage_errors("read", path):
            if folder not in self._exact:
                self._exact[folder] = _remote.serves_ranges(path)
            return self._exact[folder]

    def read(self, ranges: Sequence[Range]) -> tuple[list[memoryview], int]:
        """Returns the bytes of each range, and the number of requests that it took.

        A range comes back short if its file has shrunk.
        """
        joined, places = _joined(ranges)
        blocks: list[bytes] = [b""] * len(joined)
        by_store: dict[tuple[str, str], list[int]] = {}
        for number, part in enumerate(joined):
            if part.start == part.stop:
                continue
            if is_url(part.path) and self.is_exact(part.path):
                store = (part.path.partition("://")[0], repr(options_of(part.path)))
                by_store.setdefault(store, []).append(number)
            else:
                blocks[number] = _read_alone(part)
        for numbers in by_store.values():
            for number, block in zip(numbers, _fetch([joined[n] for n in numbers]), strict=True):
                blocks[number] = block
        views = [
            memoryview(blocks[place])[start - joined[place].start : stop - joined[place].start]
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


def _read_alone(part: Range) -> bytes:
    with core.storage_errors("read", part.path):
        if is_url(part.path):
            return _remote.read_from_stream(*part)
        with open(part.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), part.stop - part.start, part.start)


def _fetch(parts: Sequence[Range]) -> list[bytes]:
    """Returns ranges of one store. Those that fail are asked for again, all together."""
    urls = {url: _stores.connect(url) for url in dict.fromkeys(part.path for part in parts)}
    store = urls[parts[0].path][0]
    extra = {"headers": _remote.plain_headers(store)} if is_http(parts[0].path) else {}
    blocks: dict[Range, bytes] = {}
    missing, waits = list(parts), iter(_stores.RETRY_SECONDS)
    while missing:
        paths, starts, stops = map(list, zip(*missing, strict=True))
        answers = store.cat_ranges(
            [urls[url][1] for url in paths],
            starts,
            stops,
            batch_size=_stores.REQUESTS_AT_ONCE,
            **extra,
        )
        failed = {}
        for part, answer in zip(missing, answers, strict=True):
            if isinstance(answer, Exception):
                failed[part] = answer
            elif len(answer) != part.stop - part.start:
                failed[part] = _stores.IncompleteError(
                    f"{len(answer):,} bytes arrived, not {part.stop - part.start:,}"
                )
            else:
                blocks[part] = answer
        if failed:
            part, error = next(iter(failed.items()))
            if len(failed) < len(missing):
                waits = iter(_stores.RETRY_SECONDS)
            with contextlib.suppress(OSError):
                size = _remote.entry(part.path).size
                for beyond in [p for p in failed if p.path == part.path and 0 <= size < p.stop]:
                    blocks[beyond] = b""
            if part not in blocks:
                with core.storage_errors("read", part.path):
                    _stores.wait_or_raise(part.path, error, waits)
        missing = [part for part in missing if part not in blocks]
    return [blocks[part] for part in parts]
