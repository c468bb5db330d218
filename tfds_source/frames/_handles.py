"""Handles, which are placeholders for images and other large values until a batch needs them.

An array of handles has a structured dtype that holds a piece: the value's start, size and checksum
in the episode's record. The name of the first field says what the piece decodes to. NumPy can
therefore slice, stack and choose among handles of the same kind, and refuses to mix different
kinds. A zero handle means an absent value.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from feedline import core, records
from feedline.core import batches
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _codecs
from feedline.tfds_source.decoding._columns import RowError
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.metadata._layout import Leaf

PIECE = f.Tensor((3,), np.int64)
"""What an outline holds in place of a large value."""

# A tensor with more values than this in one step is large. Fingerprints rely on it and on the names below.
MOST_SMALL_VALUES = 4096
_PREFIX = "handle of "


def is_large(leaf: Leaf) -> bool:
    """Whether a leaf's values stay in the dataset's files, and are not copied into the index."""
    feature = leaf.feature
    if not isinstance(feature, f.Tensor):
        return isinstance(feature, f.Image)
    if len(leaf.parts) > 1 or feature.optional or feature.dtype.kind == "O":
        return False
    if None in feature.shape:
        return leaf.encoded
    return math.prod(feature.shape) > MOST_SMALL_VALUES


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
            return f"{_PREFIX}bytes"
        stored = getattr(feature, "encoding", "image")
        if getattr(feature, "lazy_decode", False):
            stored = f"audio {feature.file_format}"  # type: ignore[attr-defined]
        return (
            f"{_PREFIX}{feature.dtype.name}{[*feature.shape]}{f' ({stored})' * (stored != 'none')}"
        )

    def with_items(self, spec: core.Spec) -> core.Spec:
        """Completes the spec of an empty leaf, where an object array does not show what its items are."""
        shape = self.leaf.feature.shape
        if spec.dtype.kind != "O" or (self.raw and self.leaf.encoded):
            return spec
        return spec.replace(
            dtype=self.leaf.feature.dtype, shape=(*spec.shape, *shape), item_rank=len(shape)
        )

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


def is_name(key: object) -> bool:
    """Whether this is the name of a field of handles."""
    return isinstance(key, str) and key.startswith(_PREFIX)


def name_of(leaf: Any) -> str | None:
    """Returns the name of the field, if a leaf holds handles."""
    names = getattr(getattr(leaf, "dtype", None), "names", None)
    return names[0] if names and is_name(names[0]) else None


def from_pieces(name: str, pieces: Any) -> Any:
    """Returns a leaf of int64, whose last axis is a piece, as handles."""
    dtype = np.dtype([(field, np.int64) for field in (name, "size", "crc")])
    return batches.map_values(
        lambda values: np.ascontiguousarray(values).view(dtype)[..., 0], pieces
    )


def to_pieces(handles: Any) -> Any:
    """Undoes `from_pieces`."""
    return batches.map_values(lambda values: np.array(values)[..., None].view(np.int64), handles)
