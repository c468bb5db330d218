"""Single examples, in TFDS's order or shuffled."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from feedline import core, pipeline
from feedline.core import batches, paths
from feedline.tfds_source._interleave import Interleaved
from feedline.tfds_source.decoding._decoder import Decoder
from feedline.tfds_source.metadata._info import DatasetInfo, SplitInfo

# TFDS also reads 16 shards at a time, so a shuffled read needs no more cache than an ordered one.
_SHUFFLE = pipeline.WindowShuffle(shards=16)

# After decoding, a chunk can be twenty times this size.
_STORED_BYTES_PER_CHUNK = 256 << 10
_MOST_ROWS_PER_CHUNK = 1024
_ROWS_IF_SIZE_UNKNOWN = 16


class Stream:
    """The epochs of one process's part of a split."""

    def __init__(
        self,
        source: core.Source,
        info: DatasetInfo,
        split: SplitInfo,
        ordered: bool,
        seed: int | None,
        process: pipeline.Process | None,
    ) -> None:
        self.size = len(source)
        self._process = process
        self._shuffle = not ordered and _SHUFFLE
        interleave = ordered and not info.disable_shuffling
        self._source = Interleaved(source, split.shard_lengths) if interleave else source
        if seed is None:
            seed = int.from_bytes(os.urandom(8))
        self._seed = core.as_integer("shuffle_seed", seed, -(2**63), 2**64 - 1) % 2**64
        self._epochs = itertools.count()
        rows = _ROWS_IF_SIZE_UNKNOWN
        if split.num_bytes:
            rows = _STORED_BYTES_PER_CHUNK * self.size // split.num_bytes
        self._rows_per_chunk = max(1, min(rows, _MOST_ROWS_PER_CHUNK))

    def batches(self, rows: int | None = None) -> Iterator[dict[str, Any]]:
        """Yields the next epoch, in batches of `rows`, or of as many as suits the size of an example."""
        if self._process:
            pipeline.check_current(self._process)
        rows, everything = rows or self._rows_per_chunk, pipeline.Process(0, 1)
        loader = pipeline.Loader(
            self._source, rows, shuffle=self._shuffle, seed=self._seed, process=everything
        )
        loader.seek(next(self._epochs) * len(loader))
        with iter(loader) as iterator:
            yield from iterator


def unstack(batch: dict[str, Any], decoder: Decoder) -> list[dict[str, Any]]:
    """Returns a batch's examples, in which a sequence of arrays of one shape is one array."""
    examples = batches.unstack(batch, len(batch["_id"]))
    for leaf in decoder.leaves:
        if len(leaf.lengths) == 1 and leaf.encoded and leaf.path not in decoder.raw:
            shape, dtype = (None, *leaf.feature.shape), leaf.feature.dtype
            for example in examples:
                level = paths.get(example, leaf.path[:-1])
                level[leaf.path[-1]] = batches.as_one_array(level[leaf.path[-1]], shape, dtype)
    return examples
