"""Hashes of every combination of several columns' values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.hashing import _native
from feedline.hashing._recipe import FINGERPRINT, MOST_BUCKETS, Recipe, check_buckets, check_key
from feedline.hashing._values import hash_values

_DEFAULT_KEY = 0xDECAFCAFFE


def _integer_bits(values: core.Array) -> core.Array:
    if values.dtype.kind not in "iu":
        raise core.ArgumentError(f"A cross takes integer or string columns, not {values.dtype}.")
    return values.astype(np.uint64)


# A string contributes its fingerprint to a cross, and an integer its 64 bits, unhashed.
_CONTRIBUTION = Recipe(FINGERPRINT, integers=False, numbers=_integer_bits)


def cross_hashed(columns: Sequence[Any], num_buckets: int = 0, hash_key: int | None = None) -> Any:
    """Hashes every combination of one value from each column, row by row.

    The result equals that of `tf.ragged.cross_hashed`. Within a row, the last column varies fastest.
    An integer is not converted to text, so `1` and `"1"` give different results.

    >>> int(cross_hashed(["a", 1], 1000)), int(cross_hashed(["a", "1"], 1000))
    (485, 208)

    Args:
        columns: A list or tuple of columns of strings or integers. Each has the shape `(rows,)` or
            `(rows, values)`, and may be dense, ragged or sparse.
        num_buckets: The number of buckets. 0 means `2**63 - 1`.
        hash_key: A 64-bit seed for the hash. None means TensorFlow's default.

    Returns:
        The buckets as int64. They are a `core.Ragged` if any column is ragged or sparse. Otherwise
            they are an array of shape `(rows, combinations)`, or `(rows,)` if no column has a second axis.
    """
    buckets = check_buckets("num_buckets", num_buckets, least=0) or MOST_BUCKETS
    key = _DEFAULT_KEY if hash_key is None else check_key("hash_key", hash_key) % 2**64
    return cross(contributions(columns), buckets, key)


def contributions(columns: Sequence[Any]) -> list[Any]:
    """Returns each column's values as the uint64 that they contribute to a cross."""
    if not isinstance(columns, list | tuple) or not columns:
        raise core.ArgumentError(
            f"The columns must be a list or tuple of at least one column, not {columns!r:.80}."
        )
    return [hash_values(each, _CONTRIBUTION, f"columns[{n}]") for n, each in enumerate(columns)]


def cross(columns: list[Any], buckets: int, key: int = _DEFAULT_KEY) -> Any:
    """Crosses the columns that `contributions` returns."""
    shapes = [column.shape for column in columns]
    if len({shape[:1] for shape in shapes}) > 1 or max(map(len, shapes)) > 2:
        raise core.ArgumentError(
            "Every column must have the shape (rows,) or (rows, values), with the same number of rows. "
            f"The shapes are {', '.join(map(str, shapes))}."
        )
    rows = math.prod(shapes[0][:1])
    dense = not any(isinstance(column, core.Ragged | core.Sparse) for column in columns)
    hashes, splits = np.full(rows, key, np.uint64), np.arange(rows + 1)
    if dense and all(column.size == rows for column in columns):
        for column in columns:
            hashes = _native.concatenate(hashes, column)
    else:
        for column in columns:
            hashes, splits = _native.cross(hashes, splits, *_as_rows(column))
    _native.reduce(hashes, buckets)
    if not dense:
        return core.Ragged.unchecked(hashes.view(np.int64), splits)
    widths = [shape[1] for shape in shapes if len(shape) == 2]
    return hashes.view(np.int64).reshape((rows, math.prod(widths)) if widths else shapes[0])[()]


def _as_rows(column: Any) -> tuple[core.Array, core.Array]:
    if isinstance(column, core.Ragged):
        return np.asarray(column.values), column.row_splits
    if isinstance(column, core.Sparse):
        order = np.lexsort(column.indices.T[::-1])
        rows = column.indices[order, 0]
        return column.values[order], np.searchsorted(rows, np.arange(len(column) + 1))
    return column, np.arange(len(column) + 1) * math.prod(column.shape[1:])
