"""Gives the flat lists of a batch of tf.Examples the shapes that their features declare."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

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


class Nesting(NamedTuple):
    """How the values of a leaf group into sequences, and those into rows.

    Attributes:
        levels: For each sequence, outermost first: its fixed length or else its row splits.
        rows: The number of rows.
    """

    levels: list[int | core.Array]
    rows: int

    def wrap(self, values: Any) -> Any:
        """Returns one value for each step as one for each row."""
        if not self.levels:
            return values
        (outermost, *_) = self.levels
        if isinstance(outermost, int):
            if not isinstance(values, core.Ragged):
                return values.reshape(self.rows, outermost, *values.shape[1:])
            return core.Ragged.unchecked(values, np.arange(self.rows + 1) * outermost)
        for splits in reversed(self.levels):
            values = core.Ragged.unchecked(values, splits)  # type: ignore[arg-type]
        return values

    def first_difference(self, other: "Nesting") -> int | None:
        """Returns the first row that `other` nests differently, if there is one."""
        for depth, (mine, theirs) in enumerate(zip(self.levels, other.levels, strict=True)):
            if (wrong := np.flatnonzero(np.not_equal(mine, theirs))).size:
                return Nesting(self.levels[:depth], self.rows).row_of(int(wrong[0]) - 1)
        return None

    def row_of(self, step: int) -> int:
        """Returns the row that holds the value at `step`."""
        for level in reversed(self.levels):
            if isinstance(level, int):
                step //= level
            else:
                step = int(np.searchsorted(level, step, side="right")) - 1
        return step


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


def steps_of(leaf: Leaf, part: Part, parsed: Mapping[str, Any]) -> tuple[Any, Nesting]:
    """Returns a part's values, one for each step of the innermost sequence, and their nesting."""
    if len(leaf.lengths) > 1:
        return _nested(leaf, part, parsed)
    column = parsed[part.key]
    rows = len(column)
    if not isinstance(column, core.Ragged):
        if not leaf.lengths:
            return column, Nesting([], rows)
        length = column.shape[1]
        return column.reshape(rows * length, *column.shape[2:]), Nesting([length], rows)
    shaped = reshape_rows(column, leaf.lengths + part.shape)
    if leaf.lengths == (None,):
        return shaped.values, Nesting([shaped.row_splits], rows)
    return shaped, Nesting([], rows)


def _nested(leaf: Leaf, part: Part, parsed: Mapping[str, Any]) -> tuple[Any, Nesting]:
    steps = reshape_rows(parsed[_layout.flat_values_key(part)], (None, *part.shape))
    lengths = [parsed[_layout.row_lengths_key(part, k)] for k in range(len(leaf.lengths) - 1)]
    levels = [lengths[0].row_splits]
    for level, inner in zip(lengths, [*lengths[1:], steps], strict=True):
        splits = core.splits_of(level.values)
        # Each record's lengths must add up to its own values, and not just the batch's.
        wrong = splits[level.row_splits] != inner.row_splits
        absurd = np.flatnonzero(level.values.view(np.uint64) >= 2**32)
        wrong[np.searchsorted(level.row_splits, absurd, side="right")] = True
        if wrong.any():
            raise RowError(int(wrong.argmax()) - 1, "its row lengths do not add up to its values")
        levels.append(splits)
    return steps.values, Nesting(levels, len(steps))


def reshape_rows(flat: core.Ragged, shape: f.Shape) -> Any:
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
