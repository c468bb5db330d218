"""Serializes Python values as tf.Example and tf.SequenceExample."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.records import _examples_native
from feedline.records.examples._schema import Kind

_STRINGS = (bytes, str, bytearray, memoryview)
_NO_OFFSETS = np.zeros(1, np.int64)


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Returns a serialized `tf.Example`. Equal features always give equal bytes.

    Args:
        features: Maps each name to a scalar, a list or an array, which is flattened. Integers and
            bools are stored as int64, floats as float32, and text as UTF-8. A value of None is left
            out. The keys of nested dicts are joined with "/".

    Raises:
        ArgumentError: A number does not fit int64 or float32, or a list has rows of differing
            lengths.
    """
    return _field(1, _entries((name, _feature(name, value)) for name, value in _named(features)))


def encode_sequence_example(
    context: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]]
) -> bytes:
    """Returns a serialized `tf.SequenceExample`.

    Args:
        context: The features that describe the whole sequence, in the form that `encode_example`
            takes.
        feature_lists: Maps each name to a list of steps. Each step is a scalar, a list or an array.
    """
    lists = ((name, _feature_list(name, steps)) for name, steps in _named(feature_lists))
    return encode_example(context) + _field(2, _entries(lists))


def encode_columns(columns: Mapping[str, tuple[Any, core.Array]], rows: int) -> core.Strings:
    """Returns what `encode_example` gives for each row, framed as in a TFRecord file, in one native call.

    Args:
        columns: For each feature, the values of all rows as an array or `Strings`, and the row splits
            of those values when flattened. A uint64 is stored as the int64 with the same bits.
        rows: The number of rows.
    """
    native = []
    for name, (values, splits) in sorted(columns.items()):
        if values.dtype.kind == "O":
            strings = values if isinstance(values, core.Strings) else core.Strings.of(values.flat)
            stored: Any = Kind.BYTES, strings.data, strings.offsets
        elif values.dtype.kind in "biu":
            stored = Kind.INT64, values.astype(np.int64, "C", copy=False), _NO_OFFSETS
        else:
            stored = Kind.FLOAT, np.ascontiguousarray(_as_float32(name, values)), _NO_OFFSETS
        native.append((name.encode(errors="surrogateescape"), *stored, splits))
    return core.Strings.unchecked(*_examples_native.encode(tuple(native), rows))


def _named(features: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    if not isinstance(features, Mapping):
        raise core.ArgumentTypeError(f"Features must be a dict, not {type(features).__name__}.")
    named = []
    for key, value in features.items():
        if not isinstance(key, str):
            raise core.ArgumentTypeError(f"A feature's name must be a str, not {key!r}.")
        if isinstance(value, dict):
            named += _named(value, f"{prefix}{key}/")
        elif value is not None:
            named.append((prefix + key, value))
    return named


def _field(number: int, content: bytes) -> bytes:
    """Returns a length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + content


def _entries(messages: Iterable[tuple[str, bytes]]) -> bytes:
    entries, previous = [], None
    for name, message in sorted(messages):
        if name == previous:
            raise core.ArgumentError(f"Two features have the name {name!r}.")
        previous = name
        key = name.encode(errors="surrogateescape")
        entries.append(_field(1, _field(1, key) + _field(2, message)))
    return b"".join(entries)


def _feature_list(name: str, steps: Iterable[Any]) -> bytes:
    if isinstance(steps, _STRINGS) or not isinstance(steps, Iterable):
        raise core.ArgumentTypeError(f"Feature list {name!r} must be a list of steps: {steps!r}.")
    return b"".join(_field(1, _feature(name, step)) for step in steps)


def _feature(name: str, value: Any) -> bytes:
    if isinstance(value, _STRINGS):
        return _strings(name, [value])
    array = _as_array(name, value)
    if array is None:
        return b""  # An empty list has no kind, and reads as empty under any.
    kind = array.dtype.kind
    if kind in "OSUT":
        return _strings(name, array.ravel().tolist())
    if kind in "biu":
        if array.dtype == np.uint64:
            if array.size and array.max() >= 2**63:
                raise _too_large(name, array.max(), "int64")
            array = array.astype(np.int64)
        packed, stored = _examples_native.pack_varints(array), Kind.INT64
    elif kind == "f" or array.dtype.name == "bfloat16":
        packed, stored = _as_float32(name, array).tobytes(), Kind.FLOAT
    else:
        raise core.ArgumentTypeError(f"Feature {name!r} is {array.dtype}, which cannot be stored.")
    return _field(stored, _field(1, packed) if packed else b"")


def _as_array(name: str, value: Any) -> core.Array | None:
    """Returns `value` as an array, without the silent conversions that NumPy would make."""
    if isinstance(value, list | tuple):
        try:
            items = np.array(value, object).ravel().tolist()
        except ValueError:  # Arrays of differing shapes, which are refused below.
            items = list(value)
        if not items:
            return None
        if any(isinstance(item, _STRINGS) for item in items):
            return core.object_array(items)
    elif isinstance(value, int) or getattr(value, "dtype", None) == object:  # noqa: E721
        items = np.ravel(np.array(value, object)).tolist()
        if not items or isinstance(items[0], _STRINGS):
            return core.object_array(items)
    else:
        return np.asarray(value)
    if all(isinstance(item, int | np.integer) for item in items):
        try:
            return np.array([int(item) for item in items], np.int64)
        except OverflowError:
            raise _too_large(name, max(items, key=abs), "int64") from None
    if any(np.ndim(item) for item in items):
        raise core.ArgumentError(
            f"Feature {name!r} has rows of differing lengths. Write it as a feature list, with "
            "write_sequence_example."
        )
    return np.array(items)


def _as_float32(name: str, array: core.Array) -> core.Array:
    if array.dtype == np.float32:
        return array
    try:
        with np.errstate(over="raise"):
            return array.astype(np.float32)
    except FloatingPointError:
        raise _too_large(name, np.abs(array[np.isfinite(array)]).max(), "float32") from None


def _too_large(name: str, value: object, stored: str) -> core.ArgumentError:
    return core.ArgumentError(
        f"Feature {name!r} holds {value}, which does not fit the {stored} that tf.Example stores. "
        "Store it as bytes instead, for example with array.tobytes()."
    )


def _strings(name: str, items: list[Any]) -> bytes:
    fields = []
    for item in items:
        if not isinstance(item, _STRINGS):
            raise core.ArgumentTypeError(
                f"Feature {name!r} must hold only numbers or only strings, but holds {item!r}."
            )
        try:
            fields.append(_field(1, item.encode() if isinstance(item, str) else bytes(item)))
        except UnicodeEncodeError as error:
            raise core.ArgumentError(f"Feature {name!r} is not valid text: {error}.") from None
    return _field(Kind.BYTES, b"".join(fields))
