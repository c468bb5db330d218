"""Turns an example into the tf.Example that TFDS would store for it."""

import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline import adapters, core, images, records, storage
from feedline.tfds_source import features as f
from feedline.tfds_source.metadata import _layout

STRINGS = (bytes, str, bytearray)
_LARGEST_FILE = 2**31
_LONGEST_PATH = 4096


def names_an_image(text: str | bytes) -> bool:
    """Whether this looks like the path of an image file."""
    return len(text) <= _LONGEST_PATH and adapters.ImageFolder.reads(os.fsdecode(text))


class Encoder:
    """Serializes examples, and refuses a value that would not read back as it was given."""

    def __init__(self, features: f.Feature) -> None:
        if not isinstance(features, f.FeaturesDict):
            raise core.ArgumentTypeError(f"features must be a dict of features, not {features!r}.")
        self.features = features
        self._leaves = list(_layout.leaves(features))
        self._parts = [leaf.parts for leaf in self._leaves]
        for leaf in self._leaves:
            leaf.check_storable()
            if leaf.path[0] in _layout.IDS:
                raise core.ArgumentError(
                    f"The feature name {leaf.path[0]!r} is reserved: DataSource adds it when "
                    "reading. Leave it out."
                )

    def encode(self, example: Any) -> bytes:
        """Returns the payload of an example."""
        values = _by_leaf(self.features, example, "")
        stored: dict[str, Any] = {}
        for leaf, parts, value in zip(self._leaves, self._parts, values, strict=True):
            steps, lengths = _flattened(leaf, value)
            try:
                encoded = [_stored(leaf, step) for step in steps]
            except (ValueError, TypeError, OverflowError) as error:
                raise core.ArgumentError(f"feature {leaf.name!r}: {error}") from error
            for number, part in enumerate(parts):
                column = [each[number] for each in encoded]
                if not leaf.lengths:
                    stored[part.key] = column[0]
                    continue
                flat = np.concatenate([np.empty(0, _listed(part.dtype)), *map(np.ravel, column)])
                stored[_layout.flat_values_key(part) if lengths else part.key] = flat
                for level, sizes in enumerate(lengths):
                    stored[_layout.row_lengths_key(part, level)] = np.array(sizes, np.int64)
        return records.encode_example(stored)


def _listed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int64) if dtype == np.uint64 else dtype


def _by_leaf(feature: f.Feature, value: Any, name: str) -> list[Any]:
    """Returns the value of each leaf, as nested lists within sequences."""
    if isinstance(feature, f.FeaturesDict):
        _check_keys(feature, value, name)
        children = feature.items()
        return [v for k, child in children for v in _by_leaf(child, value.get(k), f"{name}{k}/")]
    if not isinstance(feature, f.Sequence):
        return [value]
    steps = [_by_leaf(feature.feature, step, name) for step in _steps(value, name)]
    if feature.length not in (None, len(steps)):
        raise core.ArgumentError(f"{_called(name)} has {len(steps)} steps, not {feature.length}.")
    return list(zip(*steps, strict=True)) or [() for _ in _layout.leaves(feature)]


def _called(name: str) -> str:
    return f"feature {name.rstrip('/')!r}" if name else "it"


def _check_keys(features: f.FeaturesDict, value: Any, name: str) -> None:
    if not isinstance(value, Mapping):
        raise core.ArgumentError(f"{_called(name)} must be a dict, not {value!r:.80}.")
    if len(value) == len(features) and all(key in value for key in features):
        return
    for key in value:
        # The ids of an example that was read from another dataset belong to that one.
        if key not in features and (name or key not in _layout.IDS):
            hint = core.did_you_mean(key, features)
            raise core.ArgumentError(f"there is no feature {f'{name}{key}'!r}. {hint}")
    for key, feature in features.items():
        if key not in value and not getattr(feature, "optional", False):
            raise core.ArgumentError(f"feature {name + key!r} is missing.")


def _steps(value: Any, name: str) -> list[Any]:
    """Returns the steps of a list, or of a dict of lists."""
    if isinstance(value, Mapping):
        columns = {key: _steps(column, f"{name}{key}/") for key, column in value.items()}
        if len(set(map(len, columns.values()))) > 1:
            sizes = {key: len(column) for key, column in columns.items()}
            raise core.ArgumentError(f"the lists of {_called(name)} differ in length: {sizes}.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(value, STRINGS) or not isinstance(value, Iterable):
        raise core.ArgumentError(f"{_called(name)} must be a list, not {value!r:.80}.")
    return list(value)


def _flattened(leaf: _layout.Leaf, value: Any) -> tuple[Any, list[list[int]]]:
    """Returns a leaf's innermost steps, and the lengths of each sequence but the outermost."""
    steps, lengths = value if leaf.lengths else [value], []
    for _ in leaf.lengths[1:]:
        lengths.append([len(inner) for inner in steps])
        steps = [step for inner in steps for step in inner]
    return steps, lengths


def _stored(leaf: _layout.Leaf, value: Any) -> list[Any]:
    """Returns what each of a leaf's parts holds for one value."""
    feature = leaf.feature
    if value is None:
        if not getattr(feature, "optional", False) or leaf.lengths or leaf.encoded:
            raise ValueError("it is None, and the feature is not optional.")
        return [None]
    if isinstance(feature, f.Image):
        return [core.object_array([_image_file(feature, value)])]
    assert isinstance(feature, f.Tensor)
    if getattr(feature, "lazy_decode", False):
        return [core.object_array([_file(value)])]
    if isinstance(feature, f.ClassLabel):
        value = _label(feature, value)
    array = _as_array(value, feature.shape, feature.dtype)
    if feature.encoding == "none":
        return [array.view(np.int64) if array.dtype == np.uint64 else array]
    data = zlib.compress(array.tobytes()) if feature.encoding == "zlib" else array.tobytes()
    return [core.object_array([data]), np.array(array.shape, np.int32)]


def _label(feature: f.ClassLabel, value: Any) -> Any:
    if isinstance(value, STRINGS):
        return feature.str2int(value if isinstance(value, str) else value.decode())
    if not -1 <= value < feature.num_classes:
        raise ValueError(f"{value} is not one of its {feature.num_classes} classes, or -1.")
    return value


def _as_array(value: Any, shape: f.Shape, dtype: np.dtype[Any]) -> core.Array:
    if dtype.kind == "O":
        array = np.array(value, object)
        if not all(isinstance(item, STRINGS) for item in array.flat):
            raise ValueError(f"it must hold strings, not {value!r:.80}.")
    else:
        array = np.asarray(value)
        if array.dtype != dtype:
            array = _converted(value, array, dtype)
    if not array.size and array.ndim < len(shape) and shape[0] is None:
        return array.reshape([size or 0 for size in shape])
    fits = array.ndim == len(shape) and all(
        known in (None, size) for known, size in zip(shape, array.shape, strict=True)
    )
    if not fits:
        raise ValueError(f"its shape is {array.shape}, and must be {shape}.")
    return array


def _converted(value: Any, array: core.Array, dtype: np.dtype[Any]) -> core.Array:
    """Rounds floats to a narrower float, and allows no other change of a value."""
    if array.dtype.kind in "biufO":
        if not isinstance(value, np.ndarray) and dtype.kind != "f":
            array = np.array(value, object)  # As floats, large integers would lose digits.
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind == "f":
            unchanged = np.isfinite(converted) == np.isfinite(array.astype(np.float64))
        else:
            unchanged = converted == array
        if np.all(unchanged):
            return converted
        value = array[~np.asarray(unchanged, bool)].tolist()[0]
    raise ValueError(f"{value!r:.80} does not fit {dtype}.")


def _file(value: Any) -> bytes:
    if isinstance(value, str | os.PathLike):
        return storage.read_bytes(storage.as_path(value), _LARGEST_FILE)
    if not isinstance(value, bytes):
        raise TypeError(f"it takes the bytes or the path of a file, not {type(value).__name__}.")
    return value


def _image_file(feature: f.Image, value: Any) -> bytes:
    # The text of a Source or a data frame arrives as bytes.
    if isinstance(value, bytes) and not images.is_image_file(value) and names_an_image(value):
        value = os.fsdecode(value)
    if isinstance(value, bytes | str | os.PathLike):
        data = _file(value)
        try:
            images.decode_to_shape([data], feature.shape, feature.dtype)  # It must read back.
        except images.ImageError as error:
            named = "" if isinstance(value, bytes) else f"{os.fspath(value)}: "
            raise core.DataError(named + error.problem) from error
        return data
    pixels = np.asarray(value)
    if pixels.ndim == 2 and feature.shape[2] in (1, None):
        pixels = pixels[..., None]
    pixels = _as_array(pixels, feature.shape, feature.dtype)
    if not pixels.size or pixels.shape[2] > 4:
        raise ValueError(f"an image file cannot store the shape {pixels.shape}.")
    return images.encode_image(pixels, feature.encoding_format)
