"""Converts the result of a user's function to a batch that can be stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest

NUMBERS = "biufcmM"
"""The kinds of dtype that are stored as they are."""


def as_batch(value: Any, path: str = "") -> core.Batch:
    """Converts a function's result to a batch: lists become leaves, and text becomes bytes."""
    if isinstance(value, Mapping):
        if not all(isinstance(key, str | int) for key in value):
            raise core.ArgumentTypeError(
                f"To be stored, a batch's keys must be strings or integers, not {[*value]}."
            )
        return {key: as_batch(item, nest.join(path, key)) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(as_batch(item, nest.join(path, place)) for place, item in enumerate(value))
    if isinstance(value, core.Ragged | core.Sparse):
        return batches.map_values(lambda values: as_batch(values, path), value)
    if value is None or isinstance(value, core.Strings):
        return value
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        raise core.ArgumentTypeError(
            f"{path or 'The batch'} is a list of dicts. A batch is a dict of lists or arrays: "
            "make it one with core.batches.stack(examples)."
        )
    try:
        array = _stacked(value, path) if isinstance(value, list) and value else np.asarray(value)
        if isinstance(array, core.Ragged):
            return as_batch(array, path)
        if array.ndim and (array.dtype.kind in NUMBERS or batches.holds_arrays(array)):
            return array
        if array.ndim and array.dtype.kind in "OSUT":
            items = array.ravel().tolist()
            if all(isinstance(item, bytes | str) for item in items):
                encoded = [item.encode() if isinstance(item, str) else item for item in items]
                return core.object_array(encoded).reshape(array.shape)
            if array.ndim == 1 and isinstance(items[0], list | int | float | np.generic):
                return as_batch(items, path)
        found = f"is {array.dtype} of shape {array.shape}"
    except (ValueError, TypeError, OverflowError) as error:
        found = f"does not: {str(error).rstrip('.')}"
    raise core.ArgumentTypeError(
        f"{repr(path) if path else 'The batch'} cannot be stored. A leaf must have a number, a "
        f"string or an array of them for each row, but this {type(value).__name__} {found}."
    )


def _stacked(rows: list[Any], path: str) -> Any:
    if len({isinstance(row, bytes | str) for row in rows}) > 1:
        raise TypeError("only some rows are strings")
    stacked = batches.stack_leaf(path, rows)
    objects = type(stacked) is np.ndarray and stacked.dtype == object and stacked.size
    if objects and not isinstance(stacked.flat[0], bytes | np.ndarray):
        raise TypeError(f"it holds {stacked.flat[0]!r:.50}")
    values = batches.values_of(stacked)
    # The first tests spare ordinary floats a walk through every row.
    if values.dtype == np.float64 and (abs(values) >= 2**53).any() and _holds_large_integer(rows):
        raise TypeError("NumPy would round its large integers. Give an array of uint64 or int64")
    return stacked


def _holds_large_integer(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_large_integer, value))
    array = None if isinstance(value, float) else np.asarray(value)
    return array is not None and array.dtype.kind in "iu" and bool((abs(array) > 2**53).any())
