"""Converts a framework's or a user's batch to feedline's form: dicts and tuples of leaves."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, frameworks
from feedline.formats import _data_frames

_SCALARS = (numbers.Number, np.generic, str, bytes)


def as_batch(value: Any, *, collated: bool = False) -> core.Batch:
    """Returns a nest of dicts and tuples, with no copy where the memory can be shared.

    A list of numbers or strings is an array, and any other list is a tuple. None is kept.

    Args:
        value: A batch or an example.
        collated: Whether PyTorch has collated it, which leaves a column of strings as a tuple.
    """
    if type(value) is np.ndarray or value is None or isinstance(value, core.Ragged | core.Sparse):
        return value
    if isinstance(value, Mapping):
        return {key: as_batch(item, collated=collated) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if (collated or isinstance(value, list)) and holds_scalars(list(value)):
            return _from_list(list(value))
        make = getattr(type(value), "_make", tuple)
        return make([as_batch(item, collated=collated) for item in value])
    if isinstance(value, str | bytes):
        return _from_list([value]).reshape(())
    if _data_frames.is_frame(value):
        return _data_frames.as_leaves(value)
    leaf = frameworks.to_leaf(value)
    if isinstance(leaf, core.Ragged | core.Sparse):
        return leaf
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise core.ArgumentError(
            "A batch cannot hold a masked array, which would lose its mask. Call its filled() "
            "method first."
        )
    array = np.asarray(leaf)
    if array.dtype.kind == "O" and array.size and _is_foreign(array, made=array is not leaf):
        raise core.ArgumentTypeError(
            f"A batch cannot hold a value of the type {type(value).__name__}: {value!r:.80}. "
            "Convert it to numbers, strings or an array. To read several sources side by side, "
            "give adapt() a tuple or a dict of them."
        )
    return array


def _is_foreign(objects: core.Array, *, made: bool) -> bool:
    """Whether NumPy has only wrapped an unknown object, or the examples of a dataset."""
    first = objects.flat[0]
    return made and isinstance(first, Mapping) if objects.ndim else not isinstance(first, bytes)


def holds_scalars(items: list[Any]) -> bool:
    """Whether these are numbers or strings, or lists of them to any depth."""
    return all(holds_scalars(i) if isinstance(i, list) else isinstance(i, _SCALARS) for i in items)


def _from_list(items: list[Any]) -> Any:
    if not items:
        return np.zeros(0, np.float32)
    if isinstance(items[0], list):
        values = _from_list([value for item in items for value in item])
        if len({len(item) for item in items}) == 1 and type(values) is np.ndarray:
            return values.reshape(len(items), len(items[0]), *values.shape[1:])
        return core.Ragged.from_row_lengths(values, [len(item) for item in items])
    texts = sum(isinstance(item, str | bytes) for item in items)
    if 0 < texts < len(items):
        raise core.ArgumentTypeError(f"A list mixes strings and numbers: {items!r:.80}.")
    if texts:
        return batches.stack_leaf("", items)
    array = np.array(items)
    if array.dtype.kind == "O" and (huge := [i for i in items if type(i) is int and abs(i) >> 63]):
        raise core.NarrowingError(
            f"No dtype holds both {huge[0]} and the other numbers in its list exactly. "
            "Pass a NumPy array with the dtype that you want."
        )
    if array.dtype == np.float64 and (np.abs(array) >= 2**53).any():  # Integers may be rounded.
        return np.stack(batches.in_one_dtype("", [np.asarray(item) for item in items]))
    return array
