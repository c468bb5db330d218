"""Applies functions to the rows or the values of a leaf, which may be ragged."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches


def as_leaf(key: str, value: Any) -> Any:
    """Returns an array or a Ragged, given one of those or a list of rows."""
    if isinstance(value, list) or batches.holds_arrays(value):
        return batches.stack_leaf(key, value) if len(value) else np.zeros(0)
    if isinstance(value, core.Strings | core.Ragged) and value.dtype == object:
        return batches.map_values(np.asarray, value)
    if not isinstance(value, np.ndarray | core.Ragged):
        raise core.ArgumentTypeError(
            f"This step takes an array, and {key!r} is a {type(value).__name__}."
        )
    return value


def map_rows(function: Callable[..., Any], *leaves: Any, ragged: bool) -> Any:
    """Applies `function` to each row, and stacks the results. `ragged` makes the result always a Ragged."""
    try:
        rows = [function(*row) for row in zip(*leaves, strict=True)]
    except ValueError as error:
        raise core.DataError(f"A row does not fit: {error}.") from error
    stacked = batches.stack_leaf("", rows)
    return batches.uniform_rows(stacked) if ragged and stacked.ndim > 1 else stacked


def map_array(function: Callable[[str, core.Array], Any], key: str, leaf: Any) -> Any:
    """Returns `function(key, array)` for an array, a list of rows, or the values of a Ragged."""
    leaf = as_leaf(key, leaf)
    if leaf is not (values := batches.values_of(leaf)):
        return batches.map_values(lambda _: map_array(function, key, values), leaf)
    if batches.holds_arrays(leaf):
        raise core.DataError(f"The rows of {key!r} may differ only in their first axis.")
    return function(key, leaf)


def map_strings(function: Callable[[bytes], Any], leaf: Any, dtype: Any = object) -> Any:
    """Returns a leaf of the same shape, with `function` of each string."""
    array = np.asarray(batches.values_of(leaf), object)
    mapped = np.fromiter([function(as_bytes(text)) for text in array.flat], dtype)
    return batches.map_values(lambda _: mapped.reshape(array.shape), leaf)


def as_bytes(text: Any) -> bytes:
    """Returns a string as bytes, and raises for any other type."""
    if not isinstance(text, bytes | str):
        raise core.ArgumentTypeError(f"This step takes strings, not {type(text).__name__}.")
    return text.encode() if isinstance(text, str) else text


def ragged_of(rows: list[Any], dtype: Any, kind: type[core.Ragged] = core.Ragged) -> core.Ragged:
    """Returns lists of numbers, as a tokenizer gives them, as a Ragged."""
    splits = core.splits_of(np.fromiter(map(len, rows), np.int64))
    return kind(np.fromiter(itertools.chain.from_iterable(rows), dtype, splits[-1]), splits)


def sequences(key: str, leaf: Any) -> core.Ragged:
    """Returns a leaf whose rows are sequences as a Ragged."""
    if (leaf := as_leaf(key, leaf)).ndim < 2:
        raise core.ArgumentError(f"Each row of {key!r} must be a sequence to choose from.")
    ragged: core.Ragged = batches.uniform_rows(leaf)
    return ragged
