"""Gives the flat lists of a batch of tf.Examples the shapes that their features declare."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import core, records
from feedline.tfds_source import features as f
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.metadata._layout import Leaf, Part


class RowError(Exception):
    """An error in one row of a batch. The caller adds the file and the record, and reports it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem


def schema_of(leaf: Leaf, part: Part) -> dict[str, records.Fixed | records.Variable]:
    """Returns what the parser must read for one part of a leaf."""
    if len(leaf.lengths) > 1:
        levels = range(len(leaf.lengths) - 1)
        return {
            _layout.flat_values_key(part): records.Variable(part.dtype),
            **{_layout.row_lengths_key(part, k): records.Variable(np.int64) for k in levels},
        }
    shape = leaf.lengths + part.shape
    if None in shape:
        return {part.key: records.Variable(part.dtype)}
    # features.json does not record whether a Text is optional.
    is_text = isinstance(leaf.feature, f.Text) and not leaf.lengths
    optional = is_text or (getattr(leaf.feature, "optional", False) and not leaf.encoded)
    default = _minimum(part.dtype) if optional else None
    return {part.key: records.Fixed(part.dtype, shape, default)}  # type: ignore[arg-type]


def _minimum(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        # It passes through the stored float32, in TensorFlow too.
        return np.finfo(dtype).min if dtype.itemsize <= 4 else -np.inf
    return np.iinfo(dtype).min if dtype.kind in "iu" else {"O": b"", "b": False}[dtype.kind]


def stored(leaf: Leaf, part: Part, parsed: Mapping[str, Any]) -> Any:
    """Returns one part of a leaf as a leaf of a batch, with an axis for each sequence around it."""
    if len(leaf.lengths) < 2:
        column = parsed[part.key]
        is_flat = isinstance(column, core.Ragged)
        return _reshape_rows(column, leaf.lengths + part.shape) if is_flat else column
    rows = _reshape_rows(parsed[_layout.flat_values_key(part)], (None, *part.shape))
    for level in reversed(range(len(leaf.lengths) - 1)):
        lengths = parsed[_layout.row_lengths_key(part, level)]
        splits = core.splits_of(lengths.values)
        # Each record's lengths must add up to its own values, and not just the batch's.
        wrong = splits[lengths.row_splits] != rows.row_splits
        absurd = np.flatnonzero(lengths.values.view(np.uint64) >= 2**32)
        wrong[np.searchsorted(lengths.row_splits, absurd, side="right")] = True
        if wrong.any():
            raise RowError(int(wrong.argmax()) - 1, "its row lengths do not add up to its values")
        rows = core.Ragged.unchecked(core.Ragged.unchecked(rows.values, splits), lengths.row_splits)
    return rows


def _reshape_rows(flat: core.Ragged, shape: f.Shape) -> Any:
    """Gives each row a shape with one unknown size: a Ragged if that leads, or else objects."""
    known = [size for size in shape if size is not None]
    stride = math.prod(known)
    if shape == (None,):
        return flat
    counts = flat.row_lengths()
    wrong = counts % stride if stride else counts
    if wrong.any():
        row = int(np.flatnonzero(wrong)[0])
        raise RowError(row, f"its {counts[row]} values do not fit the shape {shape}")
    if shape[0] is None:
        splits = flat.row_splits // max(stride, 1)
        return core.Ragged.unchecked(np.asarray(flat.values).reshape(splits[-1], *known), splits)
    return core.object_array([row.reshape(filled(shape, row.size)) for row in flat])


def filled(shape: f.Shape, size: int) -> tuple[int, ...]:
    """Returns `shape` with its one unknown size worked out from the number of values."""
    stride = math.prod(known for known in shape if known is not None)
    return tuple(size // max(stride, 1) if known is None else known for known in shape)


def row_of_each(leaf: Any) -> core.Array:
    """Returns the row of each of a leaf's innermost values, in their order."""
    rows = np.arange(len(leaf))
    while isinstance(leaf, core.Ragged):
        leaf, rows = leaf.values, np.repeat(rows, leaf.row_lengths())
    return np.repeat(rows, math.prod(leaf.shape[1:]))
