"""Shuffles more payloads than memory holds.

Each payload draws a key from the seed and its position, and they come out sorted by key. So the
order does not depend on how much of the work was done on disk.
"""

import contextlib
import itertools
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from feedline import core, pipeline

_BYTES_IN_MEMORY = 64 << 20
_OVERHEAD = 80  # About what Python spends on a payload and its key.
_KEY_BITS = 63
_BUCKET_BITS = 6
_BUFFER_BYTES = 8 << 10  # For each bucket's file. From Python 3.14 on, the default is 128 KiB.

# Keys, and an object array of their payloads.
_Chunk: TypeAlias = tuple[core.Array, core.Array]


def shuffled(payloads: Iterable[bytes], seed: int, scratch: str) -> Iterator[bytes]:
    """Yields the payloads in an order that depends only on the seed and their number.

    Temporary files have names that start with the path `scratch`. Each is removed once it is read.
    """
    return itertools.chain.from_iterable(_sorted(_keyed(payloads, seed), _KEY_BITS, scratch))


def _keyed(payloads: Iterable[bytes], seed: int) -> Iterator[_Chunk]:
    def chunk() -> _Chunk:
        keys = pipeline.draws.integers(seed, np.arange(start, start + len(held)))
        return keys, core.object_array(held)

    start, size, held = 0, 0, []
    for payload in payloads:
        held.append(payload)
        if (size := size + len(payload) + _OVERHEAD) > _BYTES_IN_MEMORY // 8:
            yield chunk()
            start, size, held = start + len(held), 0, []
    yield chunk()


def _sorted(chunks: Iterator[_Chunk], bits: int, scratch: str) -> Iterator[core.Array]:
    """Yields by key the payloads of chunks whose keys differ only in their lowest `bits`."""
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        size += sum(map(len, chunk[1])) + _OVERHEAD * len(chunk[1])
        if size > _BYTES_IN_MEMORY and len(held) > 1 and bits >= _BUCKET_BITS:
            break
    else:
        if held:
            keys, payloads = map(np.concatenate, zip(*held, strict=True))
            yield payloads[np.argsort(keys, kind="stable")]
        return
    bits -= _BUCKET_BITS
    paths = [f"{scratch}.{bucket}" for bucket in range(1 << _BUCKET_BITS)]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "xb", _BUFFER_BYTES)) for path in paths]
        for keys, payloads in itertools.chain((held.pop(0) for _ in range(len(held))), chunks):
            buckets = (keys >> bits) % len(files)
            for bucket in np.unique(buckets):
                pickle.dump((keys[own := buckets == bucket], payloads[own]), files[bucket])
    for path in paths:
        yield from _sorted(_taken_from(path), bits, path)


def _taken_from(path: str) -> Iterator[_Chunk]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    os.unlink(path)
