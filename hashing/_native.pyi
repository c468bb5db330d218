"""The hash kernels. Results are int64 if the recipe has buckets or a table, and otherwise uint64."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.hashing._recipe import Fields

_Hashes: TypeAlias = npt.NDArray[np.uint64]
_Splits: TypeAlias = npt.NDArray[np.int64]

def hash(values: object, recipe: Fields, /) -> npt.NDArray[Any] | None:
    """Hashes a flat list of strings, or an array of strings or of 64-bit integers.

    It returns None for anything else, and for an item that is not valid.
    """

def hash_arrow(
    layout: str, count: int, buffers: tuple[Any, ...], recipe: Fields, /
) -> npt.NDArray[Any] | None:
    """Hashes Arrow's strings, or returns None if an offset points outside the data.

    The layout is "z" or "Z" (offsets and data), "v" (views, and each buffer) or "w" (data).
    """

def hash_columns(columns: tuple[tuple[Any, Any, Fields], ...], /) -> list[npt.NDArray[Any]] | None:
    """Returns int64 of shape `(count, 1)` for the offsets, the data and the recipe of each column.

    It returns None if an offset points outside the data.
    """

def new_table() -> object:
    """Returns a recipe's `table`. Every new string that is looked up is added, until it is frozen."""

def freeze(table: object, /) -> tuple[npt.NDArray[np.uint8], _Splits]:
    """Stops adding to a table, and returns the data and the offsets of its strings."""

def concatenate(left: _Hashes, right: _Hashes, /) -> _Hashes:
    """Returns FingerprintCat64 of each pair."""

def cross(
    left: _Hashes, left_splits: _Splits, right: _Hashes, right_splits: _Splits, /
) -> tuple[_Hashes, _Splits]:
    """Returns FingerprintCat64 of every pair within each row, and the new row splits."""

def reduce(hashes: _Hashes, buckets: int, /) -> None:
    """Replaces each hash by its remainder."""

def instruction_sets() -> tuple[str, list[str]]:
    """Returns the instruction set in use, and all that this processor has."""
