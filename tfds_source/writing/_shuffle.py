"""Shuffles more records than memory holds.

Each record draws a key from the seed and its position, and they come out sorted by key. So the
order does not depend on how much of the work was done on disk.
"""

import contextlib
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from feedline import core, pipeline

_BYTES_IN_MEMORY = 32 << 20  # Joining them takes a copy.
_KEY_BITS = 63
_BUCKET_BITS = 6
_BUFFER_BYTES = 8 << 10  # For each bucket's file. From Python 3.14 on, the default is 128 KiB.

_Keyed: TypeAlias = tuple[core.Array, core.Strings]


def shuffled(pieces: Iterable[core.Strings], seed: int, scratch: str) -> Iterator[core.Strings]:
    """Yields the records of all pieces, in an order that depends only on the seed and their number.

    Temporary files have names that start with the path `scratch`. Each is removed once it is read.
    """

    def keyed() -> Iterator[_Keyed]:
        done = 0
        for piece in pieces:
            yield pipeline.draws.integers(seed, np.arange(done, done := done + len(piece))), piece

    return _sorted(keyed(), _KEY_BITS, scratch)


def _sorted(pieces: Iterator[_Keyed], bits: int, scratch: str) -> Iterator[core.Strings]:
    """Yields by key the records of pieces whose keys differ only in their lowest `bits`."""
    keys, records, is_all = _next_run(pieces)
    if is_all:  # In parts, since the memory of large ones would be kept for reuse.
        for rows in np.array_split(np.argsort(keys, kind="stable"), 1 + (records.nbytes >> 21)):
            yield pipeline.take_strings(records, rows)
        return
    bits -= _BUCKET_BITS
    paths = [f"{scratch}.{bucket}" for bucket in range(1 << _BUCKET_BITS)]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(path, "xb", _BUFFER_BYTES)) for path in paths]
        while len(keys):
            buckets = ((keys >> bits) % len(files)).astype(np.uint8)
            for bucket, file in enumerate(files):
                rows = np.flatnonzero(buckets == bucket)
                pickle.dump((keys[rows], pipeline.take_strings(records, rows)), file, protocol=5)
            del records
            keys, records, _ = _next_run(pieces)
    for path in paths:
        yield from _sorted(_taken_from(path), bits, path)


def _next_run(pieces: Iterator[_Keyed]) -> tuple[core.Array, core.Strings, bool]:
    """Returns as many keys and records as memory holds, and whether no more are left."""
    keys, held, size, is_all = [np.zeros(0, np.int64)], [core.Strings.of([])], 0, True
    for own, piece in pieces:
        is_all = size <= _BYTES_IN_MEMORY or not len(own)  # So one large record is never spilled.
        keys.append(own)
        held.append(piece)
        size += piece.nbytes + own.nbytes
        if not is_all:
            break
    return np.concatenate(keys), core.Strings.concatenate(held), is_all


def _taken_from(path: str) -> Iterator[_Keyed]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    os.unlink(path)
