"""Keras's hashing layers as plain callables, which need neither Keras nor TensorFlow."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from feedline import core
from feedline.hashing import _cross, _encoding
from feedline.hashing._recipe import (
    FINGERPRINT,
    SIP,
    Recipe,
    check_buckets,
    check_key,
    check_key_pair,
    check_threads,
)
from feedline.hashing._values import hash_values

# What a saved config says of a layer's place in a model, which means nothing here.
_KERAS_ONLY = (
    "trainable",
    "batch_input_shape",
    "batch_shape",
    "input_shape",
    "dynamic",
    "autocast",
)


class _Layer:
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

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments, in the form that Keras's layer takes too."""
        names = [name for name in inspect.signature(type(self)).parameters if name != "threads"]
        return {name: getattr(self, name) for name in names} | {"dtype": self.dtype.name}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns the layer of a `get_config()`, or of its entry in a saved Keras model's JSON."""
        if not isinstance(config, Mapping):
            raise core.ArgumentTypeError(f"A config is a dict, not {config!r}.")
        if "class_name" in config:
            if config["class_name"].rpartition(">")[2] != cls.__name__:
                raise core.ArgumentError(
                    f"The config is of a {config['class_name']}, not a {cls.__name__}."
                )
            config = config["config"]
        known = inspect.signature(cls).parameters
        arguments = {key: _plain(value) for key, value in config.items() if key not in _KERAS_ONLY}
        for key in arguments.keys() - known.keys():
            raise core.ArgumentError(
                f"{cls.__name__} has no {key!r}. {core.did_you_mean(key, known)}"
            )
        if "num_bins" not in arguments:
            raise core.ArgumentError(f"The config has no num_bins: {config}.")
        if arguments.get("output_mode", "int") == "int" and "int" not in str(
            arguments.get("dtype")
        ):
            arguments["dtype"] = None  # Keras 2 saved its default float type for every layer.
        return cls(**arguments)

    def __repr__(self) -> str:
        listed = (
            f"{key}={value!r}" for key, value in self.get_config().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(listed)})"

    def _encoded(self, bins: Any) -> Any:
        if self.output_mode != "int":
            return _encoding.encode(
                bins, self.output_mode, self.num_bins, self.dtype, sparse=self.sparse
            )
        return bins if self.dtype.itemsize == 8 else bins.astype(self.dtype)

    def _for_numpy(self, result: Any) -> Any:
        return _encoding.to_scipy(result) if self.sparse and self.output_mode != "int" else result


class Hashing(_Layer):
    """Maps values to bins exactly as `keras.layers.Hashing` does.

    >>> Hashing(3)([["A"], ["B"], ["C"], ["D"], ["E"]]).ravel().tolist()
    [1, 0, 1, 1, 2]

    Args:
        num_bins: The number of bins, the mask's included.
        mask_value: A value that gets bin 0 to itself.
        salt: An integer or two, which select SipHash with that key. None selects FarmHash.
        output_mode: "int" for the bins; "one_hot" for a vector for each value; "multi_hot" or
            "count" for a vector for each list along the last axis.
        sparse: Whether vectors come as a SciPy sparse array.
        name: Kept for the config.
        dtype: Of the result. If None, int64 for bins and float32 for vectors.
        threads: The most to use on a large input. If None, one on each processor.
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
        self.salt: list[int] | None = None
        recipe = Recipe(FINGERPRINT, self.num_bins, threads=check_threads(threads))
        if salt is not None:
            several = isinstance(salt, list | tuple) or np.ndim(salt) > 0
            self.salt = (
                list(check_key_pair("salt", salt)) if several else [check_key("salt", salt)] * 2
            )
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
        """Returns the bins or the vectors of strings, integers, bools or floats."""
        bins = hash_values(values, self._recipe)
        return bins if self._plain else self._for_numpy(self._encoded(bins))

    def as_leaf(self, values: Any) -> Any:
        """The same, except that a sparse result is a `core.Sparse`, which a batch can hold."""
        return self._encoded(hash_values(values, self._recipe))


class HashedCrossing(_Layer):
    """Maps each row of several columns to one bin, exactly as `keras.layers.HashedCrossing` does.

    >>> HashedCrossing(5)((["A", "B", "A", "B", "A"], [101, 101, 101, 102, 102])).tolist()
    [1, 4, 1, 1, 3]

    Args:
        num_bins: The number of bins.
        output_mode: "int" or "one_hot".
        sparse: Whether one-hot vectors come as a SciPy sparse array.
        name: Kept for the config.
        dtype: Of the result. If None, int64 for bins and float32 for vectors.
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
        """Crosses two or more columns of one shape: `()`, `(rows,)` or `(rows, 1)`."""
        return self._for_numpy(self.as_leaf(columns))

    def as_leaf(self, columns: Sequence[Any]) -> Any:
        """The same, except that a sparse result is a `core.Sparse`, which a batch can hold."""
        hashed = _cross.contributions(columns)
        if any(isinstance(column, core.Sparse) for column in hashed):
            raise core.ArgumentError(
                "HashedCrossing takes dense columns. For others, use cross_hashed."
            )
        self.check_shapes([column.shape for column in hashed])
        return self._encoded(_cross.cross(hashed, self.num_bins))

    @staticmethod
    def check_shapes(shapes: Sequence[tuple[int | None, ...]]) -> None:
        """Requires columns of these shapes to be ones that the layer takes."""
        if len(shapes) < 2:
            raise core.ArgumentError(
                f"HashedCrossing takes at least two columns, not {len(shapes)}."
            )
        if len(set(shapes)) > 1 or shapes[0][1:] not in ((), (1,)):
            raise core.ArgumentError(
                "HashedCrossing takes columns of equal shape, which is (), (rows,) or (rows, 1). "
                f"These are {', '.join(map(str, shapes))}. For others, use cross_hashed."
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
            f"Bins are int64, or int32 if they fit. {num_bins} bins cannot be {result}."
        )
    return result


def _mask_text(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise core.BadArgumentError(
            f"mask_value must be a string or a finite number, not {value!r}."
        )
    return str(int(value) if value == int(value) else value).encode()


def _plain(value: Any) -> Any:
    """Undoes the wrapping of tuples, bytes, NumPy values and dtypes in Keras's JSON."""
    if not isinstance(value, Mapping):
        return value
    kind, content = value.get("class_name", ""), value.get("config", {})
    if kind.endswith("Policy"):
        return content["name"].removeprefix("mixed_").replace("bfloat16", "float32")
    if kind == "__bytes__":
        return content["value"].encode()
    return value["items"] if "items" in value else content.get("value", value)
