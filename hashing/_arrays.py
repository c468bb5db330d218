"""Hashes a NumPy array of any dtype, and reports the position of any value that cannot be hashed."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline import core
from feedline.hashing import _native
from feedline.hashing._recipe import ElementError, Recipe, null_error

_TRUTH = np.array([b"false", b"true"])


def hash_array(array: core.Array, recipe: Recipe, *, python_floats: bool = False) -> core.Array:
    """Returns an array of the same shape.

    Args:
        array: The values.
        recipe: How to hash them.
        python_floats: Whether the floats in an object array were given as Python floats. TensorFlow
            rounds those to float32 before it hashes them, so this does too.
    """
    if not array.size:
        return np.empty(array.shape, recipe.dtype)
    if (hashed := _native.hash(array, recipe)) is not None:
        return hashed
    flat = array.reshape(-1)
    if not flat.dtype.isnative:
        flat = flat.astype(flat.dtype.newbyteorder("="))
    try:
        return np.reshape(_hash_flat(flat, recipe, python_floats), array.shape)
    except ElementError as error:
        raise error.in_shape(array.shape) from None


def hash_strings(strings: core.Strings, recipe: Recipe) -> core.Array:
    """Returns an array of the same shape. The strings are not copied."""
    if not strings.size:
        return np.empty(strings.shape, recipe.dtype)
    buffers = strings.offsets, strings.data
    return hash_buffers("Z", strings.size, buffers, recipe).reshape(strings.shape)


def hash_buffers(layout: str, count: int, buffers: tuple[Any, ...], recipe: Recipe) -> core.Array:
    """Hashes strings in one of Arrow's layouts, as `_native.hash_arrow` takes them."""
    _require_strings(recipe)
    if (hashed := _native.hash_arrow(layout, count, buffers, recipe)) is None:
        raise core.DataError("These strings are corrupt: an offset points outside their data.")
    return hashed


def side_by_side(
    hash_column: Callable[[Any, Recipe], Any], columns: Iterable[Any], recipe: Recipe
) -> core.Array:
    """Hashes each column of a table in its own type, and returns `[rows, columns]`."""
    hashed: list[Any] = []
    for number, column in enumerate(columns):
        try:
            hashed.append(hash_column(column, recipe))
        except ElementError as error:
            raise error.moved(error.position[0], number) from None
    if not hashed or any(column.ndim != 1 for column in hashed):
        raise core.ArgumentError(
            "Cannot hash a table that has no columns, or a column of lists. Hash each column separately."
        )
    return np.stack(hashed, axis=1)


def _require_strings(recipe: Recipe) -> None:
    """Raises an error if the recipe takes only numbers, or has a numeric mask that no string could equal."""
    if not recipe.strings and recipe.numbers:
        raise ElementError((0,), "is a string, and not a number")
    if not recipe.strings:
        raise core.ArgumentError("mask_value is a number, but the values are strings.")


def _hash_flat(values: core.Array, recipe: Recipe, python_floats: bool) -> Any:
    if (hashed := _native.hash(values, recipe)) is not None:
        return hashed
    if values.dtype.kind in "OSUT":
        items = _texts(values) if values.dtype.kind == "U" else values.tolist()
        values = _as_numbers(items, recipe, python_floats)
    if values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if values.dtype.kind not in "biuf":
        raise core.ArgumentTypeError(
            f"Only strings, integers, bools and floats can be hashed or looked up, not {values.dtype}."
        )
    if recipe.numbers:
        return recipe.numbers(values)
    if recipe.mask is not None and not recipe.integers:
        raise core.ArgumentError(f"mask_value is a string, but the values are {values.dtype}.")
    integers = values if values.dtype == np.uint64 else as_int64(values)
    if values.dtype.kind in "iu":
        return _native.hash(integers, recipe)
    # Floats and bools are compared with the mask by value, and not as text.
    text = _TRUTH[integers] if values.dtype.kind == "b" else integers
    hashed = _hash_flat(text, recipe._replace(mask=None, strings=True), False)
    return hashed if recipe.mask is None else np.where(values == float(recipe.mask), 0, hashed + 1)


def _texts(values: core.Array) -> list[str]:
    """Returns a `U` array as strings, with a surrogate for any code point beyond Unicode's range."""
    points = np.ascontiguousarray(values).view(np.uint32)
    return list(np.where(points > 0x10FFFF, np.uint32(0xD800), points).view(values.dtype).tolist())


def as_int64(values: core.Array) -> core.Array:
    """Returns a flat array of numbers as TensorFlow casts them: floats are truncated, and uint64 wraps."""
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False)
    wide = values.astype(np.float64)
    if (bad := np.flatnonzero(~((wide >= -(2.0**63)) & (wide < 2.0**63)))).size:
        if np.isnan(wide[bad[0]]):
            raise null_error(bad[0], "NaN")
        raise ElementError((int(bad[0]),), f"is {wide[bad[0]]}, which cannot be converted to int64")
    return values.astype(np.int64)


def _kind(kind: type) -> str | None:
    if issubclass(kind, str | bytes):
        return "string"
    if issubclass(kind, bool | np.bool_):
        return "bool"
    return "number" if issubclass(kind, numbers.Integral | float | np.floating) else None


def _as_numbers(items: list[Any], recipe: Recipe, python_floats: bool) -> core.Array:
    """Converts objects that the native code refused. They must be all numbers or all bools."""
    types = set(map(type, items))
    kinds = set(map(_kind, types))
    if kinds == {"bool"}:
        return np.array(items, bool)
    if kinds != {"number"}:
        _raise_first_fault(items)
        _require_strings(recipe)
    if not all(issubclass(each, numbers.Integral) for each in types):
        narrow = python_floats and np.float64 not in types and not recipe.numbers
        with np.errstate(over="ignore"):
            return np.array(items, np.float32 if narrow else np.float64)
    integers = items if types == {int} else [*map(int, items)]
    dtype = np.uint64 if min(integers) >= 0 and max(integers) >= 2**63 else np.int64
    try:
        return np.array(integers, dtype)
    except OverflowError:
        limits = np.iinfo(dtype)
        index = next(i for i, item in enumerate(integers) if not limits.min <= item <= limits.max)
        raise ElementError(
            (index,), f"is {items[index]}, which does not fit {limits.dtype}"
        ) from None


def _raise_first_fault(items: list[Any]) -> None:
    expected = None
    for index, item in enumerate(items):
        kind = _kind(type(item))
        if item is None or type(item).__name__ in ("NAType", "NaTType"):
            raise null_error(index, str(item))
        if kind == "number" and item != item:
            raise null_error(index, "NaN")
        if kind is None:
            problem = f"is a {type(item).__name__}, and not a string, a number or a bool"
            raise ElementError((index,), problem)
        if kind != (expected := expected or kind):
            problem = (
                f"is the {kind} {item!r:.60} among {expected}s. Convert all values to one type"
            )
            raise ElementError((index,), problem)
        try:
            if isinstance(item, str):
                item.encode()
        except UnicodeEncodeError:
            raise ElementError(
                (index,), "holds a lone surrogate, which UTF-8 cannot encode"
            ) from None
