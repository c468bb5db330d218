"""Keras's hashing layers as plain callables, which need neither Keras nor TensorFlow."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from feedline import core
from feedline.hashing import _cross, encoding
from feedline.hashing._recipe import (
    FINGERPRINT,
    SIP,
    Recipe,
    check_buckets,
    check_salt,
    check_threads,
)
from feedline.hashing._values import hash_values
from feedline.hashing.configs import Configured


class _Layer(Configured):
    _modes: ClassVar[list[str]]

    def __init__(
        self, num_bins: int, output_mode: str, sparse: bool, name: str | None, dtype: Any
    ) -> None:
        self.num_bins = check_buckets("num_bins", num_bins)
        core.check_choice("output_mode", output_mode, self._modes)
        self.output_mode = output_mode
        self.sparse = bool(sparse)
        self.name = name
        self.dtype = _output_dtype(dtype, output_mode, self.num_bins)

    @classmethod
    def _of_config(cls, arguments: dict[str, Any]) -> Self:
        bins = arguments.get("output_mode", "int") == "int"
        if bins and "int" not in str(arguments.get("dtype")):
            arguments["dtype"] = None  # Keras 2 saved its default float type for every layer.
        return super()._of_config(arguments)

    def _encoded(self, bins: Any) -> Any:
        if self.output_mode != "int":
            return encoding.encode(
                bins, self.output_mode, self.num_bins, self.dtype, sparse=self.sparse
            )
        return bins if self.dtype.itemsize == 8 else bins.astype(self.dtype)

    def _for_numpy(self, result: Any) -> Any:
        return encoding.to_scipy(result) if self.sparse and self.output_mode != "int" else result


class Hashing(_Layer):
    """Maps values to bins exactly as `keras.layers.Hashing` does.

    >>> Hashing(3)([["A"], ["B"], ["C"], ["D"], ["E"]]).ravel().tolist()
    [1, 0, 1, 1, 2]

    Args:
        num_bins: The number of bins, including the one for `mask_value`.
        mask_value: A value that is mapped to bin 0. No other value is then mapped to that bin.
        salt: The key for SipHash, as one integer or two. If None, the layer uses FarmHash.
        output_mode: `"int"` returns the bins. `"one_hot"` returns a vector for each value.
            `"multi_hot"` and `"count"` return a vector for each list along the last axis.
        sparse: Whether to return vectors as a SciPy sparse array.
        name: A name, which is only stored in the config.
        dtype: The dtype of the result. The default is int64 for bins and float32 for vectors.
        threads: The most threads to use for a large input. The default is one for each processor.
    """

    _modes: ClassVar = ["int", "one_hot", "multi_hot", "count"]

    def __init__(
        self,
        num_bins: int,
        mask_value: Any = None,
        salt: int | Sequence[int] | None = None,
        output_mode: str = "int",
        sparse: bool = False,
        *,
        name: str | None = None,
        dtype: Any = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(num_bins, output_mode, sparse, name, dtype)
        if sparse and output_mode == "int":
            raise core.ArgumentError("sparse=True needs an output_mode other than 'int'.")
        self.mask_value = mask_value.item() if isinstance(mask_value, np.generic) else mask_value
        self.salt = check_salt(salt)
        recipe = Recipe(FINGERPRINT, self.num_bins, threads=check_threads(threads))
        if self.salt:
            recipe = recipe._replace(algorithm=SIP, key_low=self.salt[0], key_high=self.salt[1])
        if mask_value is not None and self.num_bins > 1:
            is_text = isinstance(mask_value, str | bytes)
            mask = _mask_text(self.mask_value)
            recipe = recipe._replace(
                buckets=self.num_bins - 1, mask=mask, strings=is_text, integers=not is_text
            )
        self._recipe = recipe
        self._plain = output_mode == "int" and self.dtype.itemsize == 8

    def __call__(self, values: Any) -> Any:
        """Hashes strings, integers, bools or floats, and returns their bins or vectors."""
        bins = hash_values(values, self._recipe)
        return bins if self._plain else self._for_numpy(self._encoded(bins))

    def as_leaf(self, values: Any) -> Any:
        """Calls the layer, but returns a sparse result as a `core.Sparse`, which a batch can hold."""
        return self._encoded(hash_values(values, self._recipe))


class HashedCrossing(_Layer):
    """Maps each row of several columns to one bin, exactly as `keras.layers.HashedCrossing` does.

    >>> HashedCrossing(5)((["A", "B", "A", "B", "A"], [101, 101, 101, 102, 102])).tolist()
    [1, 4, 1, 1, 3]

    Args:
        num_bins: The number of bins.
        output_mode: `"int"` returns the bins, and `"one_hot"` a vector for each row.
        sparse: Whether to return one-hot vectors as a SciPy sparse array.
        name: A name, which is only stored in the config.
        dtype: The dtype of the result. The default is int64 for bins and float32 for vectors.
    """

    _modes: ClassVar = ["int", "one_hot"]

    def __init__(
        self,
        num_bins: int,
        output_mode: str = "int",
        sparse: bool = False,
        *,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_bins, output_mode, sparse, name, dtype)

    def __call__(self, columns: Sequence[Any]) -> Any:
        """Crosses two or more columns of strings or integers, all of shape `()`, `(rows,)` or `(rows, 1)`."""
        return self._for_numpy(self.as_leaf(columns))

    def as_leaf(self, columns: Sequence[Any]) -> Any:
        """Calls the layer, but returns a sparse result as a `core.Sparse`, which a batch can hold."""
        hashed = _cross.contributions(columns)
        if any(isinstance(column, core.Sparse) for column in hashed):
            raise core.ArgumentError(
                "HashedCrossing takes dense columns. For sparse ones, use cross_hashed."
            )
        check_shapes([column.shape for column in hashed])
        return self._encoded(_cross.cross(hashed, self.num_bins))


def check_shapes(shapes: Sequence[tuple[int | None, ...]]) -> None:
    """Raises `core.ArgumentError` unless a HashedCrossing can cross columns of these shapes."""
    if len(shapes) < 2:
        raise core.ArgumentError(f"HashedCrossing takes at least two columns, not {len(shapes)}.")
    if len(set(shapes)) > 1 or shapes[0][1:] not in ((), (1,)):
        raise core.ArgumentError(
            "HashedCrossing takes columns of equal shape, which is (), (rows,) or (rows, 1). "
            f"These are {', '.join(map(str, shapes))}. For other shapes, use cross_hashed."
        )


def _output_dtype(dtype: Any, mode: str, num_bins: int) -> np.dtype[Any]:
    try:
        result = np.dtype(dtype or (np.int64 if mode == "int" else np.float32))
    except TypeError:
        raise core.ArgumentError(f"NumPy has no dtype {dtype!r}.") from None
    if mode == "int" and (
        result.name not in ("int32", "int64") or num_bins > 2 ** (8 * result.itemsize - 1)
    ):
        raise core.ArgumentError(
            f"The dtype of {num_bins} bins cannot be {result}. Use int64, or int32 for up to 2**31 bins."
        )
    return result


def _mask_text(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise core.ArgumentError(f"mask_value must be a string or a finite number, not {value!r}.")
    return str(int(value) if value == int(value) else value).encode()
