"""Tables and columns of pandas, Polars and Arrow, as arrays."""

from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches

_LIBRARIES = ("pandas", "polars", "pyarrow")


def is_frame(value: Any) -> bool:
    """Whether this is a table or a column of pandas, Polars or Arrow."""
    return hasattr(value, "__len__") and any(
        kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(value).__mro__
    )


def is_table(value: Any) -> bool:
    """Whether this is a table of pandas, Polars or Arrow."""
    return is_frame(value) and hasattr(value, "columns")


def as_leaves(frame: Any) -> Any:
    """Returns a column as an array, and a table as a matrix if its columns have one numeric dtype.

    Any other table becomes a dict of its columns, since a matrix would change their values.
    """
    if not is_table(frame):
        return _column(frame, getattr(frame, "name", None))
    return as_matrix(columns(frame))


def as_matrix(found: dict[Any, Any]) -> Any:
    """Returns columns as one matrix if they have one numeric dtype, and otherwise as they are."""
    kinds = {(type(column), column.dtype, column.ndim) for column in found.values()}
    if len(kinds) == 1:
        ((kind, dtype, rank),) = kinds
        if kind is np.ndarray and dtype.kind != "O" and rank == 1:
            return np.stack(list(found.values()), axis=1)
    return found


def columns(table: Any) -> dict[Any, Any]:
    """Returns each column of a table under its name."""
    names = list(table.column_names if hasattr(table, "column_names") else table.columns)
    if len(set(names)) < len(names):
        raise core.ArgumentError(f"A table's columns need distinct names, and these are {names}.")
    return {name: _column(table[name], name) for name in names}


def _column(column: Any, name: object) -> Any:
    stored = str(
        column.type
        if hasattr(column, "null_count") and not hasattr(column, "dtype")
        else column.dtype
    )
    if stored.lower().startswith("struct"):
        raise core.ArgumentError(
            f"Column {name!r} holds structs. Unnest it into columns of its own."
        )
    array = np.asarray(column)
    # A missing float is NaN. Any other missing value would change the column's dtype.
    if not stored.lower().startswith(("float", "double", "halffloat")):
        gaps = np.asarray(column.isna() if hasattr(column, "isna") else column.is_null())
        if gaps.any():
            raise core.ArgumentError(
                f"Column {name!r} of type {stored} has no value in row {gaps.argmax()}. Fill in "
                "the missing values, or drop those rows."
            )
    if array.dtype.kind in "OU" and len(array):
        array = batches.stack_leaf(str(name), array.tolist())
    return array
