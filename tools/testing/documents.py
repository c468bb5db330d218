"""A source of token sequences in which each token's value encodes its document and its position."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core

LONGEST = 1000
"""Token `p` of document `d` is `LONGEST * (d + 1) + p`."""


class Documents(core.IndexableSource):
    """A row has `id`, `tokens`, a `mask` that is true for odd tokens, and `text`.

    Attributes:
        rows_read: The number of rows that have been read so far.
    """

    rowwise = True
    recipe = ()

    def __init__(
        self, sizes: Sequence[int], shard_sizes: Sequence[int] | None = None, first: int = 0
    ) -> None:
        self.sizes, self.shard_sizes, self._first = np.array(sizes, np.int64), shard_sizes, first
        self.fingerprint = core.digest(self.sizes.tobytes(), first)
        self.rows_read = 0

    def __len__(self) -> int:
        return len(self.sizes)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns these documents."""
        rows = core.as_indices(indices, len(self))
        self.rows_read += len(rows)
        ids, sizes = rows + self._first, self.sizes[rows]
        starts = np.repeat(LONGEST * (ids + 1) - np.cumsum(sizes) + sizes, sizes)
        tokens = core.Ragged.from_row_lengths(
            (starts + np.arange(len(starts))).astype(np.int32), sizes
        )
        return {
            "id": ids,
            "tokens": tokens,
            "mask": core.Ragged(np.asarray(tokens.values) % 2 == 1, tokens.row_splits),
            "text": core.object_array([b"%d\0" % number for number in ids]),
        }


def megatron_index(sizes: Any, bounds: Any, code: int = 8, itemsize: int = 2) -> bytes:
    """Returns Megatron's `.idx` for sequences of these sizes, and the first sequence of each document."""
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(sizes), len(bounds))
    parts = (sizes, "<i4"), (core.splits_of(sizes)[:-1] * itemsize, "<i8"), (bounds, "<i8")
    return header + b"".join(np.asarray(*part).tobytes() for part in parts)
