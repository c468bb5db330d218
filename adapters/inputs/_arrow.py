"""Arrow's columns as leaves, with their own dtypes and with no Python object for a number."""

from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest


def as_leaves(column: Any, name: str) -> Any:
    """Returns an Arrow array as a leaf, or as a dict of leaves if it holds structs.

    Lists become Ragged, unless their type fixes their length. A missing float is NaN, and any other
    missing value is an error.
    """
    arrow = core.require("pyarrow", "Reading Arrow data")
    if isinstance(column, arrow.ChunkedArray):
        column = column.combine_chunks()
    column = getattr(column, "storage", column)
    kind, types = column.type, arrow.types
    if column.null_count and not types.is_floating(kind):
        raise core.ArgumentError(
            f"Column {name!r} of {kind} lacks a value in some row. Fill the gaps, drop those rows, "
            "or leave the column out."
        )
    if types.is_struct(kind):
        parts = zip(kind, column.flatten(), strict=True)
        return {field.name: as_leaves(part, f"{name}/{field.name}") for field, part in parts}
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = column.value_lengths().to_numpy()
        width = kind.list_size if types.is_fixed_size_list(kind) else None
        return nest.map_leaves(
            lambda values: _in_rows(values, lengths, width), as_leaves(column.flatten(), name)
        )
    if types.is_string(kind) or types.is_large_string(kind):
        column = column.cast(arrow.large_binary())
    return column.to_numpy(zero_copy_only=False, writable=True)


def _in_rows(values: Any, lengths: core.Array, width: int | None) -> Any:
    if width is None or not isinstance(values, np.ndarray):
        return core.Ragged.from_row_lengths(values, lengths)
    return values.reshape(len(lengths), width, *values.shape[1:])
