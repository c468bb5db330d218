"""Converts Arrow columns to leaves, keeping their dtypes and making no Python object for a number."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest


@functools.cache
def arrow(module: str = "") -> Any:
    """Returns pyarrow, or one of its modules, such as ".compute"."""
    return core.require(f"pyarrow{module}", "Reading tables")


class GapError(Exception):
    """A row has a null. The caller catches this, and reports it with the name of the file."""

    def __init__(self, name: str, row: int, advice: str = "") -> None:
        super().__init__(name, row, advice)
        self.name, self.row, self.advice = name, row, advice


def _refuse_nulls_except_floats(column: Any, name: str) -> Any:
    if column.null_count and not arrow().types.is_floating(column.type):
        raise core.ArgumentError(
            f"Column {name!r} of type {column.type} lacks a value in some row. Fill in the missing "
            "values, drop those rows, or leave the column out."
        )
    return column


def as_leaves(
    column: Any,
    name: str,
    fill: Callable[[Any, str], Any] = _refuse_nulls_except_floats,
    string_objects: bool = True,
) -> Any:
    """Returns an Arrow array as a leaf, or as a dict of leaves if it holds structs.

    Lists become Ragged, unless their type fixes their length. `fill(column, name)` handles the
    nulls at each level of nesting, and may raise GapError. By default a missing float is NaN, and
    any other missing value is an error. Without `string_objects`, text becomes `Strings` that share
    Arrow's memory.
    """
    if isinstance(column, arrow().ChunkedArray):
        column = column.combine_chunks()
    column = fill(plain(getattr(column, "storage", column)), name)
    kind, types = column.type, arrow().types
    if types.is_struct(kind):
        parts = zip(kind, column.flatten(), strict=True)
        return {
            field.name: as_leaves(part, f"{name}/{field.name}", fill, string_objects)
            for field, part in parts
        }
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = column.value_lengths().to_numpy()
        width = kind.list_size if types.is_fixed_size_list(kind) else None
        try:
            inner = as_leaves(column.flatten(), name, fill, string_objects)
        except GapError as gap:
            gap.row = int(np.searchsorted(np.cumsum(lengths), gap.row, side="right"))
            raise
        return nest.map_leaves(lambda values: _in_rows(values, lengths, width), inner)
    if is_text(kind):
        column = column.cast(arrow().large_binary())
        if len(column) and not string_objects:
            _, offsets, data = column.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
            return core.Strings(data or b"", bounds)
    return column.to_numpy(zero_copy_only=False, writable=True)


def is_text(kind: Any) -> bool:
    """Returns whether an Arrow type holds strings or bytes of any length."""
    pa = arrow()
    return kind in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view()),
    )


def plain(column: Any) -> Any:
    """Casts a column to a type that NumPy has, or to lists or structs of such types."""
    if isinstance(column, arrow().ChunkedArray):
        column = column.combine_chunks()
    kind, types = column.type, arrow().types
    if types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if types.is_map(kind):
        entry = arrow().struct([("key", kind.key_type), ("value", kind.item_type)])
        return column.cast(arrow().list_(entry))
    if types.is_decimal(kind):
        number = arrow().float64() if kind.scale else arrow().int64()
        return column.cast(arrow().string()).cast(number)  # Going through text rounds correctly.
    if types.is_time(kind):
        integer = arrow().int32() if kind.bit_width == 32 else arrow().int64()
        return column.cast(integer).cast(arrow().int64()).cast(arrow().duration(kind.unit))
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return column.cast(arrow().large_binary())
    return column


def _in_rows(values: Any, lengths: core.Array, width: int | None) -> Any:
    if width is None or not isinstance(values, np.ndarray | core.Strings):
        return core.Ragged.from_row_lengths(values, lengths)
    return values.reshape(len(lengths), width, *values.shape[1:])
