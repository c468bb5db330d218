"""Shuffles more payloads than memory holds.

Each payload draws a key from the seed and its position, and they come out sorted by key. So the
order does not depend on how much of the work was done on disk.
"""

import contextlib
import itertools
import operator
import os
import struct
from collections.abc import Iterable, Iterator

import numpy as np

from feedline import pipeline

_BYTES_IN_MEMORY = 64 << 20
_OVERHEAD = 160  # About what Python spends on a payload and its key.
_KEYS_AT_ONCE = 4096
_KEY_BITS = 63
_BUCKET_BITS = 6
_BUFFER_BYTES = 8 << 10  # For each bucket's file. From Python 3.14 on, the default is 128 KiB.
_HEADER = struct.Struct("<QQ")  # The key, and the payload's size.

_Keyed = tuple[int, bytes]


def shuffled(payloads: Iterable[bytes], seed: int, scratch: str) -> Iterator[bytes]:
    """Yields the payloads in an order that depends only on the seed and their number.

    Temporary files have names that start with the path `scratch`. Each is removed once it is read.
    """
    keys = (
        key
        for start in itertools.count(0, _KEYS_AT_ONCE)
        for key in pipeline.draws.integers(seed, np.arange(start, start + _KEYS_AT_ONCE)).tolist()
    )
    return _sorted(zip(keys, payloads, strict=False), _KEY_BITS, scratch)


def _sorted(items: Iterator[_Keyed], bits: int, scratch: str) -> Iterator[bytes]:
    """Yields by key the payloads of items whose keys differ only in their lowest `bits`."""
    held, size = [], 0
    for item in items:
        held.append(item)
        size += len(item[1]) + _OVERHEAD
        if size > _BYTES_IN_MEMORY and len(held) > 1 and bits >= _BUCKET_BITS:
            break
    else:
        held.sort(key=operator.itemgetter(0))
        yield from (payload for _, payload in held)
        return
    bits -= _BUCKET_BITS
    paths = [f"{scratch}.{bucket}" for bucket in range(1 << _BUCKET_BITS)]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "xb", _BUFFER_BYTES)) for path in paths]
        for key, payload in itertools.chain(held, items):
            files[(key >> bits) % len(files)].write(_HEADER.pack(key, len(payload)) + payload)
    held.clear()
    for path in paths:
        yield from _sorted(_taken_from(path), bits, path)


def _taken_from(path: str) -> Iterator[_Keyed]:
    with open(path, "rb") as file:
        while header := file.read(_HEADER.size):
            key, size = _HEADER.unpack(header)
            yield key, file.read(size)
    os.unlink(path)
