"""Hashes the values in any supported container, and keeps its shape."""

import contextlib
import itertools
import numbers
import sys
from typing import Any

import numpy as np

from feedline import core
from feedline.core import frameworks
from feedline.hashing import _arrays, _arrow, _native
from feedline.hashing._recipe import ElementError, Fields, Recipe, null_error


def hash_values(values: Any, fields: Fields, name: str = "values", verb: str = "hash") -> Any:
    """Returns a NumPy scalar or array, a Ragged or a Sparse. `name` and `verb` are for messages."""
    hashed = _native.hash(values, fields)
    if hashed is not None:
        return hashed
    try:
        hashed = _hash(values, Recipe(*fields))
    except ElementError as error:
        raise error.public(name, verb) from None
    return hashed if hashed.ndim else hashed[()]


def _hash(values: Any, recipe: Recipe) -> Any:
    if isinstance(values, core.Strings):
        return _arrays.hash_strings(values, recipe)
    if type(values) is np.ndarray:
        return _hash_objects_or_array(values, recipe)
    if isinstance(values, list | tuple):
        return _hash_lists(values, recipe)
    if isinstance(values, bytearray | memoryview):
        values = bytes(values)
    elif hasattr(values, "as_py"):  # One of Arrow's scalars.
        return _hash(values.as_py(), recipe)
    elif type(values).__module__.startswith("polars") and hasattr(values, "to_numpy"):
        return _hash_polars(values, recipe)
    if isinstance(values, str | bytes | int | float | None) and type(values) is not np.float64:
        return _arrays.hash_array(np.array(values, object), recipe, python_floats=True)
    pandas = sys.modules.get("pandas")
    if pandas and type(values).__module__.startswith("pandas"):
        return _hash_pandas(pandas, values, recipe)
    if _arrow.is_arrow(values):
        return _arrow.hash_arrow(values, recipe)
    values = frameworks.to_leaf(values)
    if isinstance(values, core.Ragged):
        return _hash_rows(values.values, values.row_splits.copy(), recipe)
    if isinstance(values, core.Sparse):
        try:
            return core.Sparse(values.indices.copy(), _hash(values.values, recipe), values.shape)
        except ElementError as error:
            raise error.moved(*values.indices[error.position[0]]) from None
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise null_error(int(values.mask.argmax()), "masked").in_shape(values.shape)
    array = np.asarray(values)
    if (
        not array.ndim
        and array[()] is values
        and not isinstance(values, numbers.Integral | np.generic)
    ):
        raise core.ArgumentTypeError(f"A {type(values).__name__} cannot be hashed or looked up.")
    return _hash_objects_or_array(array, recipe)


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _hash_objects_or_array(array: core.Array, recipe: Recipe) -> Any:
    if array.dtype.kind == "O" and array.ndim == 1 and array.size and _is_row(array[0]):
        return _hash_lists(array.tolist(), recipe)  # A data frame's column of lists.
    return _arrays.hash_array(array, recipe)


def _hash_rows(values: Any, row_splits: core.Array, recipe: Recipe) -> core.Ragged:
    try:
        return core.Ragged.unchecked(_hash(values, recipe), row_splits)
    except ElementError as error:
        raise error.in_rows(row_splits) from None


def _hash_lists(items: Any, recipe: Recipe) -> Any:
    """Nested lists give an array if they are regular, and otherwise a Ragged."""
    if (hashed := _native.hash(items, recipe)) is not None:
        return hashed
    if not items or not _is_row(items[0]):
        if items and hasattr(items[0], "ndim") and not isinstance(items[0], np.generic):
            items = [np.asarray(frameworks.to_leaf(item))[()] for item in items]
        return _arrays.hash_array(core.object_array(items), recipe, python_floats=True)
    if not set(map(type, items)) <= {list, tuple}:
        for index, item in enumerate(items):
            if not _is_row(item):
                raise ElementError((index,), f"is {item!r:.60} among lists")
        items = [
            item if isinstance(item, list | tuple) else frameworks.to_leaf(item) for item in items
        ]
    lengths = [*map(len, items)]
    rows = _hash_rows([*itertools.chain.from_iterable(items)], np.cumsum([0, *lengths]), recipe)
    if isinstance(rows.values, np.ndarray) and min(lengths) == max(lengths):
        return rows.values.reshape(len(items), lengths[0], *rows.values.shape[1:])
    return rows


def _hash_polars(values: Any, recipe: Recipe) -> Any:
    """Hashes a Polars object. Without pyarrow, its strings are copied."""
    if hasattr(values, "iter_columns"):
        return _arrays.side_by_side(_hash, values.iter_columns(), recipe)
    if (kind := str(getattr(values, "dtype", ""))) == "Object":  # Its Arrow form holds addresses.
        return _hash(values.to_list(), recipe)
    with contextlib.suppress(core.MissingDependencyError):
        return _arrow.hash_arrow(values, recipe)
    # NumPy would make nulls NaN, and give a struct's fields one type.
    if values.null_count():
        raise null_error(values.is_null().arg_max())
    if kind.startswith("Struct"):
        return _hash(values.struct.unnest(), recipe)
    if kind.startswith("List"):
        lengths = values.list.len().to_numpy()
        return _hash_rows(values.filter(lengths > 0).explode(), core.splits_of(lengths), recipe)
    return _hash_objects_or_array(values.to_numpy(), recipe)


def _hash_pandas(pandas: Any, values: Any, recipe: Recipe) -> Any:
    """Hashes a pandas object. This needs pyarrow only if pandas stores the column in Arrow."""
    if isinstance(values, pandas.DataFrame):
        return _arrays.side_by_side(_hash, (column for _, column in values.items()), recipe)
    column = getattr(values, "array", values)
    if isinstance(column, pandas.arrays.ArrowExtensionArray):
        return _arrow.hash_arrow(column.__arrow_array__(), recipe)
    if not isinstance(column, pandas.arrays.NumpyExtensionArray):
        if not isinstance(column, pandas.api.extensions.ExtensionArray):
            return _hash_objects_or_array(np.array(values, object), recipe)
        if (missing := np.flatnonzero(column.isna())).size:
            raise null_error(missing[0])
    if isinstance(column, pandas.Categorical):
        try:
            return _hash(column.categories, recipe)[column.codes]
        except ElementError:
            pass  # The bad value may be a category that no row uses.
    return _hash_objects_or_array(np.asarray(column), recipe)
