"""The feature specs that make up a schema."""

import contextlib
import enum
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline import core
from feedline.core import as_dtype


class Kind(enum.IntEnum):
    """The three lists that a tf.train.Feature can hold, as in example.h."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3

    @classmethod
    def storing(cls, dtype: np.dtype[Any]) -> "Kind":
        """Returns the kind in which values of `dtype` are stored."""
        return {"O": cls.BYTES, "f": cls.FLOAT}.get(dtype.kind, cls.INT64)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype that holds the stored values exactly."""
        return np.dtype({Kind.FLOAT: np.float32, Kind.INT64: np.int64}.get(self, object))

    def __str__(self) -> str:
        return f"{self.name.lower()}_list"


class TensorType(NamedTuple):
    """How a TensorProto stores a dtype: its number, its repeated field, and that field's wire type."""

    number: int
    field: int
    wire: int


_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

TENSOR_TYPES = {
    "float32": TensorType(1, 5, _FIXED32),
    "float64": TensorType(2, 6, _FIXED64),
    "int32": TensorType(3, 7, _VARINT),
    "uint8": TensorType(4, 7, _VARINT),
    "int16": TensorType(5, 7, _VARINT),
    "int8": TensorType(6, 7, _VARINT),
    "object": TensorType(7, 8, _DELIMITED),
    "complex64": TensorType(8, 9, _FIXED32),
    "int64": TensorType(9, 10, _VARINT),
    "bool": TensorType(10, 11, _VARINT),
    "bfloat16": TensorType(14, 13, _VARINT),
    "uint16": TensorType(17, 7, _VARINT),
    "complex128": TensorType(18, 12, _FIXED64),
    "float16": TensorType(19, 13, _VARINT),
    "uint32": TensorType(22, 16, _VARINT),
    "uint64": TensorType(23, 17, _VARINT),
}


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return "bytes" if dtype.kind == "O" else repr(dtype.name)


def _check_size(shape: Sequence[int | None]) -> None:
    if math.prod(filter(None, shape)) >= 2**48:
        raise core.ArgumentError(f"The shape {shape} is larger than any record.")


class _Spec:
    """Compares and hashes specs by their repr, which describes them completely."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


class Fixed(_Spec):
    """A feature with the same number of values in every record, like `tf.io.FixedLenFeature`.

    In a batch, it is an array of shape `[rows, *shape]`.

    Args:
        dtype: `bytes`, or a float, integer or bool dtype. An integer that does not fit is an error,
            except that `uint64` reinterprets the stored bits.
        shape: The shape of one record's values.
        default: The value for a record that lacks the feature, which is broadcast to `shape`. If
            None, such a record is an error.
    """

    def __init__(self, dtype: Any, shape: int | Sequence[int] = (), default: Any = None) -> None:
        self.dtype = as_dtype(dtype)
        sizes = shape if isinstance(shape, Sequence) else [shape]
        if not all(hasattr(size, "__index__") and operator.index(size) >= 0 for size in sizes):
            raise core.ArgumentError(
                f"Fixed needs a shape of known sizes, not {shape!r}. "
                "For a feature whose length varies, use Variable."
            )
        self.shape = tuple(map(operator.index, sizes))
        _check_size(self.shape)
        self.default = None if default is None else self._as_default(default)

    def _as_default(self, default: Any) -> core.Array:
        try:
            if self.dtype.kind == "O":
                values = np.array(default, object)
                flat = [v.encode() if isinstance(v, str) else b"" + v for v in values.flat]
                values = core.object_array(flat).reshape(values.shape)
            else:
                values = np.array(default, self.dtype)
                if self.dtype.kind != "f" and not np.array_equal(values, default):
                    raise ValueError("it would change")
            if values.size == math.prod(self.shape):
                return values.reshape(self.shape)
            return np.broadcast_to(values, self.shape)
        except (TypeError, ValueError, OverflowError) as error:
            raise core.ArgumentError(
                f"The default {default!r} does not fit {_dtype_name(self.dtype)} "
                f"of shape {self.shape}."
            ) from error

    def __repr__(self) -> str:
        shape = f", {self.shape}" if self.shape else ""
        default = "" if self.default is None else f", default={self.default.tolist()!r}"
        return f"Fixed({_dtype_name(self.dtype)}{shape}{default})"


class Variable(_Spec):
    """A feature with any number of values in each record, like `tf.io.RaggedFeature`.

    In a batch, it is a `core.Ragged`. A record that lacks the feature gives an empty row.

    Args:
        dtype: `bytes`, or a float, integer or bool dtype. An integer that does not fit is an error,
            except that `uint64` reinterprets the stored bits.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = as_dtype(dtype)

    def __repr__(self) -> str:
        return f"Variable({_dtype_name(self.dtype)})"


class SerializedTensor(_Spec):
    """A feature that holds one string from `tf.io.serialize_tensor`, read like `tf.io.parse_tensor`.

    Args:
        dtype: The stored dtype: `bytes`, or a float, complex, integer or bool dtype.
        shape: The shape of one tensor, with None for a size that varies. None allows any shape. If
            all sizes are known, a batch holds an array of shape `[rows, *shape]`. If only the first
            varies, it holds a `core.Ragged`. Otherwise it holds an object array of arrays.
    """

    def __init__(self, dtype: Any, shape: int | Sequence[int | None] | None = None) -> None:
        self.dtype = _tensor_dtype(dtype)
        self.shape: tuple[int | None, ...] | None = None
        if shape is not None:
            self.shape = tuple(
                None if size is None else core.as_integer("A size other than None", size, 0)
                for size in (shape if isinstance(shape, Iterable) else [shape])
            )
            _check_size(self.shape)

    def __repr__(self) -> str:
        shape = "" if self.shape is None else f", {self.shape}"
        return f"SerializedTensor({_dtype_name(self.dtype)}{shape})"


def _tensor_dtype(dtype: Any) -> np.dtype[Any]:
    """Like `as_dtype`, with the further dtypes that a tensor can have and a feature cannot."""
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        found: np.dtype[Any] = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
        if found.name in ("complex64", "complex128", "bfloat16"):
            return found.newbyteorder("=")
    with contextlib.suppress(core.ArgumentError):
        if (found := as_dtype(dtype)).name in TENSOR_TYPES:
            return found
    raise core.ArgumentError(
        "A tensor's dtype must be bytes, ml_dtypes.bfloat16, or a NumPy dtype that TensorFlow "
        f"supports, not {dtype!r}."
    )


class FeatureList(_Spec):
    """A feature list of a `tf.SequenceExample`.

    In a batch, it is a `core.Ragged` of steps. A record that lacks the list gives an empty row.

    Args:
        step: The spec of one step.
        name: The list's stored name, which defaults to its key in the schema. Give it when a
            context feature has the same name, so that the two need different keys.
    """

    def __init__(self, step: Fixed | Variable | SerializedTensor, name: str | None = None) -> None:
        if not isinstance(step, Fixed | Variable | SerializedTensor):
            raise core.ArgumentTypeError(
                "FeatureList's step must be Fixed(...), Variable(...) or SerializedTensor(...), "
                f"not {step!r}."
            )
        self.step = step
        self.name = name

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"FeatureList({self.step!r}{name})"


Spec: TypeAlias = Fixed | Variable | SerializedTensor | FeatureList
Schema: TypeAlias = Mapping[str, Spec]
"""A dict from feature names to `Fixed`, `Variable`, `SerializedTensor` or `FeatureList`."""


def leaf_spec(feature: Spec) -> core.Spec:
    """Describes the leaf that a feature becomes in a batch."""
    if isinstance(feature, FeatureList):
        step = leaf_spec(feature.step)
        return step.replace(shape=(None, *step.shape), ragged_rank=step.ragged_rank + 1)
    if isinstance(feature, Fixed):
        fills = set() if feature.default is None else set(feature.default.ravel().tolist())
        return core.Spec(
            feature.dtype, feature.shape, fill=fills.pop() if len(fills) == 1 else None
        )
    shape = (None,) if isinstance(feature, Variable) else feature.shape
    if shape is None:
        return core.Spec(object)  # Its arrays may differ even in their number of axes.
    if None in shape[1:]:
        return core.Spec(feature.dtype, shape, item_rank=len(shape))
    return core.Spec(feature.dtype, shape, ragged_rank=shape.count(None))
