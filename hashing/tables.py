"""Lookup tables of strings or integers, and conversions to arrays, for the layers in `preprocessing`.

They take values in any container that `hashing` supports.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import _native
from feedline.hashing._arrays import as_int64
from feedline.hashing._recipe import FINGERPRINT, SIP, ElementError, Recipe, check_salt
from feedline.hashing._values import hash_values

__all__ = [
    "Lookup",
    "Numbering",
    "as_integers",
    "as_numbers",
    "as_strings",
    "check_salt",
    "index_columns",
]


class Numbering:
    """Numbers distinct values from 0, in order of first appearance. It is not thread-safe.

    A dictionary-encoded column may add entries that none of its rows uses.

    Args:
        integers: Whether the values are integers, and not strings.
    """

    def __init__(self, integers: bool = False) -> None:
        self._integers, self._table = integers, _native.new_table()
        self._recipe = _recipe(self._table, integers)

    def __call__(self, values: Any) -> Any:
        """Returns the number of each value, in the shape of the values."""
        return hash_values(values, self._recipe, verb="look up")

    def finish(self) -> Any:
        """Stops adding values, and returns them in the order of their numbers, as Strings or int64."""
        data, offsets = _native.freeze(self._table)
        return data.view(np.int64) if self._integers else core.Strings.unchecked(data, offsets)


class Lookup:
    """Gives each value its index: 0 for the mask if there is one, then the buckets, then the tokens.

    It is thread-safe, and it pickles.

    Args:
        tokens: The vocabulary: distinct values, as Strings or an array of int64.
        buckets: The number of buckets for values that are not tokens. If 0, those values give -1.
        mask: The value that gives 0, or None.
        salt: The key with which unknown values are hashed, or None for FarmHash.
        by_remainder: Whether an unknown integer's bucket is its remainder, and not that of its text's hash.

    Attributes:
        tokens: The vocabulary, as a view of the table's memory.
    """

    def __init__(
        self,
        tokens: Any,
        buckets: int,
        mask: bytes | int | None = None,
        salt: Sequence[int] | None = None,
        by_remainder: bool = False,
    ) -> None:
        integers = not isinstance(tokens, core.Strings)
        numbering = Numbering(integers)
        numbers = numbering(tokens)
        self.tokens = numbering.finish()
        if len(self.tokens) < len(tokens):
            repeated = tokens[np.flatnonzero(numbers != np.arange(len(tokens)))[:10]].tolist()
            raise core.ArgumentError(f"The vocabulary has these tokens more than once: {repeated}.")
        self._arguments = self.tokens, buckets, mask, salt, by_remainder
        self._hash = (
            Recipe(SIP, buckets, salt[0], salt[1]) if salt else Recipe(FINGERPRINT, buckets)
        )
        key = np.int64(mask).tobytes() if isinstance(mask, int) else mask
        self._recipe = _recipe(numbering._table, integers, self._hash._replace(mask=key))
        if integers and buckets > 1:
            spread = functools.partial(self._spread, self._recipe.numbers)
            self._recipe = self._recipe._replace(numbers=spread)

    def __call__(self, values: Any) -> Any:
        """Returns int64 indices in the shape of the values."""
        return hash_values(values, self._recipe, "values", "look up")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, self._arguments

    def _spread(self, find: Any, values: core.Array) -> core.Array:
        """Looks up integers, and gives unknown ones Keras's bucket. The table would hash their bytes."""
        _, buckets, mask, _, by_remainder = self._arguments
        indices: core.Array = find(values)
        first = int(mask is not None)
        (unknown,) = np.nonzero((indices >= first) & (indices < first + buckets))
        integers = as_int64(values[unknown])
        slots = integers % buckets if by_remainder else hash_values(integers, self._hash)
        indices[unknown] = first + slots
        return indices


def index_columns(batch: Mapping[str, Any], layers: Mapping[str, Any]) -> dict[str, core.Array]:
    """Applies a `Hashing` or a `Lookup` to each of several columns, releasing the GIL only once.

    Returns:
        Indices of shape `(rows, 1)`, for those columns that are Strings with one string in each row.
    """
    columns = {
        key: (leaf.offsets, leaf.data, layer._recipe)
        for key, layer in layers.items()
        if type(leaf := batch.get(key)) is core.Strings and leaf.shape[1:] in ((), (1,))
    }
    return dict(zip(columns, _native.hash_columns((*columns.values(),)) or (), strict=False))


def _recipe(table: object, integers: bool, base: Recipe = Recipe(FINGERPRINT)) -> Recipe:  # noqa: B008
    recipe = base._replace(table=table, integers=False, result=np.int64)
    if integers:
        return recipe._replace(strings=False, numbers=functools.partial(_by_bytes, recipe))
    return recipe._replace(numbers=_refuse_numbers)


def _by_bytes(recipe: Recipe, values: core.Array) -> Any:
    return _native.hash_arrow("w", len(values), (np.ascontiguousarray(as_int64(values)),), recipe)


def _refuse_numbers(values: core.Array) -> core.Array:
    raise ElementError((0,), f"is {values[0]}, and not a string")


def _converted(values: Any, convert: Callable[[core.Array], core.Array], dtype: Any) -> Any:
    recipe = Recipe(FINGERPRINT, strings=False, integers=False, numbers=convert, result=dtype)
    return hash_values(values, recipe, verb="use")


def as_integers(values: Any) -> Any:
    """Returns a NumPy scalar or array, a Ragged or a Sparse of int64. Floats are truncated."""
    return _converted(values, as_int64, np.int64)


def as_numbers(values: Any, dtype: Any = np.float32) -> Any:
    """Returns a NumPy scalar or array, a Ragged or a Sparse of `dtype`, or of their own if that is None.

    It may share their memory.
    """
    if type(values) is np.ndarray and values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        return _converted(values, lambda flat: flat.astype(dtype or flat.dtype), dtype)


def as_strings(values: Any) -> Any:
    """Returns `bytes` for a single string, and otherwise Strings, or a Ragged or a Sparse of strings."""
    if isinstance(values, core.Strings):
        return values
    numbering = Numbering()
    numbers = numbering(values)
    return batches.map_values(functools.partial(_taken, numbering.finish()), numbers)


def _taken(strings: core.Strings, numbers: Any) -> Any:
    if numbers.ndim and np.array_equal(numbers.ravel(), np.arange(len(strings))):
        return strings.reshape(numbers.shape)
    return strings[numbers]
