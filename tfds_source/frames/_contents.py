"""Which features are large, and what their handles decode to.

A handle's piece is the value's start, size and checksum in the episode's record.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from feedline import core, records
from feedline.core import batches
from feedline.pipeline import handles
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _codecs
from feedline.tfds_source.decoding._columns import RowError
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.metadata._layout import Leaf

PIECE = f.Tensor((3,), np.int64)
"""What an outline holds in place of a large value."""


def is_large(leaf: Leaf) -> bool:
    """Whether a leaf's values stay in the dataset's files, and are not copied into the index."""
    feature = leaf.feature
    if not isinstance(feature, f.Tensor):
        return isinstance(feature, f.Image)
    if len(leaf.parts) > 1 or feature.optional or feature.dtype.kind == "O":
        return False
    if None in feature.shape:
        return leaf.encoded
    return math.prod(feature.shape) > handles.MOST_SMALL_VALUES


def large_features(features: f.Feature) -> dict[str, records.Fixed]:
    """Returns the stored name of each large leaf, with what one of its pieces holds."""
    found = {}
    for leaf in filter(is_large, _layout.leaves(features)):
        (part,) = leaf.parts
        name = _layout.flat_values_key(part) if len(leaf.lengths) > 1 else part.key
        found[name] = records.Fixed(part.dtype, part.shape)  # type: ignore[arg-type]
    return found


@dataclasses.dataclass(frozen=True)
class Content:
    """What some handles stand for: the values of `leaf`, which stay as they are stored if `raw`."""

    leaf: Leaf
    raw: bool

    @property
    def name(self) -> str:
        """The name of the handles' first field."""
        feature = self.leaf.feature
        if self.raw and self.leaf.encoded:
            return f"{handles.PREFIX}bytes"
        stored = getattr(feature, "encoding", "image")
        if getattr(feature, "lazy_decode", False):
            stored = f"audio {feature.file_format}"  # type: ignore[attr-defined]
        encoding = f" ({stored})" * (stored != "none")
        return f"{handles.PREFIX}{feature.dtype.name}{[*feature.shape]}{encoding}"

    def decode(self, pieces: core.Array, order: core.Array) -> Any:
        """Returns the values of `pieces[order]`, and decodes each piece once.

        Raises:
            RowError: with a place in `order`.
        """
        feature = self.leaf.feature
        if self.raw and self.leaf.encoded:
            return pieces[order]
        if isinstance(feature, f.Image) and feature.dtype == np.uint8 and None not in feature.shape:
            # The decoder notices a repeated file by itself, which saves a copy of the whole batch.
            return _codecs.decode(feature, pieces[order])
        try:
            values = _codecs.decode(feature, pieces)[order]
        except RowError as error:
            raise RowError(int(np.argmax(order == error.row)), error.problem) from error.__cause__
        # Rows that repeat an array each get their own.
        return (
            core.object_array([*map(np.array, values)]) if batches.holds_arrays(values) else values
        )
