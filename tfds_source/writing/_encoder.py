"""Turns examples into the tf.Examples that TFDS would store for them, one column at a time."""

import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from feedline import core, formats, images, records, storage
from feedline.core import batches, nest
from feedline.tfds_source import features as f
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.writing import _image_files

STRINGS = (bytes, str, bytearray)
_LARGEST_FILE = 2**31
_LONGEST_PATH = 4096

# Values, and where each row's begin among them when they are flattened.
_Column: TypeAlias = tuple[Any, core.Array]


class MisfitError(core.DamagedDataError):
    """An example does not fit the features."""


def names_an_image(text: str | bytes) -> bool:
    """Whether this looks like the path of an image file."""
    return len(text) <= _LONGEST_PATH and formats.ImageFolder.reads(os.fsdecode(text))


class Encoder:
    """Serializes examples, and raises MisfitError for a value that would not read back as it was given."""

    def __init__(self, features: f.Feature) -> None:
        if not isinstance(features, f.FeaturesDict):
            raise core.ArgumentTypeError(f"features must be a dict of features, not {features!r}.")
        self.features = features
        self._leaves = {leaf.name: leaf for leaf in _layout.leaves(features)}
        for leaf in self._leaves.values():
            leaf.check_storable()
            if leaf.path[0] in _layout.IDS:
                raise core.ArgumentError(
                    f"The feature name {leaf.path[0]!r} is reserved: DataSource adds it when "
                    "reading. Leave it out."
                )

    def encode_batch(self, batch: core.Batch, rows: int) -> core.Strings:
        """Returns each row as a framed record."""
        batch = nest.map_present(_storable, batch)
        columns = {path: leaf for path, leaf in nest.flatten(batch) if path not in _layout.IDS}
        if columns.keys() != self._leaves.keys():
            return core.Strings.of(map(self.encode, batches.unstack(batch, rows)))
        return self._encode([*map(columns.get, self._leaves)], rows)

    def encode(self, example: Any) -> bytes:
        """Returns an example as a framed record."""
        columns = [[value] for value in _by_leaf(self.features, example, "")]
        return self._encode(columns, 1).data.tobytes()

    def _encode(self, columns: list[Any], rows: int) -> core.Strings:
        stored: dict[str, _Column] = {}
        for leaf, column in zip(self._leaves.values(), columns, strict=True):
            try:
                stored |= _stored(leaf, column, rows)
            except (ValueError, TypeError, OverflowError) as error:
                raise MisfitError(f"feature {leaf.name!r}: {error}") from error
        try:
            return records.encode_columns(stored, rows)
        except (core.ArgumentError, core.ArgumentTypeError) as error:
            raise MisfitError(str(error)) from error


def _storable(leaf: Any) -> Any:
    """TFDS has no type for times, which become text, nor for sparse arrays."""
    leaf = batches.unsparse(batches.stack_leaf("", leaf) if isinstance(leaf, list) else leaf)
    if getattr(leaf.dtype, "kind", "O") not in "mM":
        return leaf

    def text(times: core.Array) -> Any:
        texts = times.astype("S") if times.dtype.kind == "M" else [*map(str, times.flat)]
        return np.array(texts, object).reshape(times.shape)

    return batches.map_values(text, leaf)


def _by_leaf(feature: f.Feature, value: Any, name: str) -> list[Any]:
    """Returns the value of each leaf in an example, as nested lists within sequences."""
    if isinstance(feature, f.FeaturesDict):
        _check_keys(feature, value, name)
        children = feature.items()
        return [v for k, child in children for v in _by_leaf(child, value.get(k), f"{name}{k}/")]
    if not isinstance(feature, f.Sequence):
        return [value]
    steps = [_by_leaf(feature.feature, step, name) for step in _steps(value, name)]
    return list(zip(*steps, strict=True)) or [() for _ in _layout.leaves(feature)]


def _called(name: str) -> str:
    return f"feature {name.rstrip('/')!r}" if name else "it"


def _check_keys(features: f.FeaturesDict, value: Any, name: str) -> None:
    if not isinstance(value, Mapping):
        raise MisfitError(f"{_called(name)} must be a dict, not {value!r:.80}.")
    if value.keys() == features.shape.keys():
        return
    for key in value:
        # The ids of an example that was read from another dataset belong to that one.
        if key not in features and (name or key not in _layout.IDS):
            hint = core.did_you_mean(key, features)
            raise MisfitError(f"there is no feature {f'{name}{key}'!r}. {hint}")
    for key, feature in features.items():
        if key not in value and not getattr(feature, "optional", False):
            raise MisfitError(f"feature {name + key!r} is missing.")


def _steps(value: Any, name: str) -> list[Any]:
    """Returns the steps of a list, or of a dict of lists."""
    if isinstance(value, Mapping):
        columns = {key: _steps(column, f"{name}{key}/") for key, column in value.items()}
        if len(set(map(len, columns.values()))) > 1:
            sizes = {key: len(column) for key, column in columns.items()}
            raise MisfitError(f"the lists of {_called(name)} differ in length: {sizes}.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(value, STRINGS) or not isinstance(value, Iterable):
        raise MisfitError(f"{_called(name)} must be a list, not {value!r:.80}.")
    return list(value)


def _stored(leaf: _layout.Leaf, column: Any, rows: int) -> dict[str, _Column]:
    """Returns what is stored for a leaf, by key. `column` is a leaf of a batch, or a list of values."""
    is_optional = getattr(leaf.feature, "optional", False) and not (leaf.lengths or leaf.encoded)
    if is_optional and rows == 1 and column[0] is None:
        return {}  # A larger batch that has a None is refused, and then tried in halves.
    if isinstance(column, list) and rows == 1 and not leaf.lengths:  # A shortcut for one example.
        parts = zip(leaf.parts, _parts_of(leaf.feature, column[0]), strict=False)
        return {part.key: (values, np.array([0, values.size])) for part, values in parts}
    # Each sequence is unwrapped in turn, so that `column` ends with a value for each innermost step.
    starts, levels = np.arange(rows + 1), []
    for length in leaf.lengths:
        if getattr(column, "ndim", 1) > 1:
            ragged = batches.uniform_rows(column)
            column, sizes = ragged.values, ragged.row_lengths()
        else:
            lists = [_steps(each, "") for each in column]
            column, sizes = [x for each in lists for x in each], np.fromiter(map(len, lists), int)
        if length is not None and (sizes != length).any():
            raise ValueError(f"it has {sizes[sizes != length][0]} steps, not {length}.")
        levels.append((sizes, starts))
        starts = core.splits_of(sizes)[starts]
    stored, whole = {}, _all_at_once(leaf, column)
    for part, (values, splits) in zip(leaf.parts, whole or _one_by_one(leaf, column), strict=True):
        if leaf.lengths and None in part.shape:
            sizes = np.diff(splits).reshape(rows, *leaf.lengths)
            if (sizes != sizes[:, :1]).any():
                raise ValueError("its steps differ in size, which needs encoding='bytes'.")
        stored[_layout.flat_values_key(part) if levels[1:] else part.key] = values, splits[starts]
        stored |= {_layout.row_lengths_key(part, k): each for k, each in enumerate(levels[1:])}
    return stored


def _all_at_once(leaf: _layout.Leaf, column: Any) -> list[_Column] | None:
    """Returns the only part of a column of arrays that plainly fit, or None for any other."""
    feature, is_ragged = leaf.feature, isinstance(column, core.Ragged)
    values = column.values if is_ragged else column
    if not (
        isinstance(values, np.ndarray | core.Strings)
        and isinstance(feature, f.Tensor)
        and (not leaf.encoded or (feature.encoding == "bytes" and len(leaf.parts) == 1))
        and (values.dtype.kind == "O") == (feature.dtype.kind == "O")
        and _fits(column.shape[1:], feature.shape)
        and not batches.holds_arrays(values)
    ):
        return None
    if values.dtype != feature.dtype:
        values = _converted(values, np.asarray(values), feature.dtype)
    if isinstance(feature, f.ClassLabel):
        _check_labels(feature, values)
    splits = column.row_splits if is_ragged else np.arange(len(column) + 1)
    splits = splits * (values.size // max(len(values), 1))
    if leaf.encoded:
        blobs = core.Strings(values.tobytes(), splits * feature.dtype.itemsize)
        return [(blobs, np.arange(len(column) + 1))]
    return [(values, splits)]


def _one_by_one(leaf: _layout.Leaf, column: Any) -> list[_Column]:
    each = [_parts_of(leaf.feature, value) for value in column]
    return [
        (
            np.concatenate([np.empty(0, part.dtype), *(x[number].ravel() for x in each)]),
            np.cumsum([0, *(x[number].size for x in each)]),
        )
        for number, part in enumerate(leaf.parts)
    ]


def _parts_of(feature: f.Feature, value: Any) -> list[core.Array]:
    """Returns what each of a leaf's parts holds for one value."""
    if value is None:
        raise ValueError("it is None, and the feature is not optional.")
    if isinstance(feature, f.Image):
        return [core.object_array([_image_file(feature, value)])]
    assert isinstance(feature, f.Tensor)
    if getattr(feature, "lazy_decode", False):
        return [core.object_array([_file(value)])]
    if isinstance(feature, f.ClassLabel):
        if isinstance(value, STRINGS):
            value = feature.str2int(value if isinstance(value, str) else value.decode())
        _check_labels(feature, np.asarray(value))
    array = _as_array(value, feature.shape, feature.dtype)
    if feature.encoding == "none":
        return [array]
    data = zlib.compress(array.tobytes()) if feature.encoding == "zlib" else array.tobytes()
    return [core.object_array([data]), np.array(array.shape, np.int32)]


def _check_labels(feature: f.ClassLabel, labels: Any) -> None:
    for label in labels[(labels < -1) | (labels >= feature.num_classes)]:
        raise ValueError(f"{label} is not one of its {feature.num_classes} classes, or -1.")


def _fits(found: f.Shape, shape: f.Shape) -> bool:
    pairs = zip(shape, found, strict=False)
    return len(found) == len(shape) and all(known in (None, size) for known, size in pairs)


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
    if not _fits(array.shape, shape):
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
        named = "" if isinstance(value, bytes) else f"{os.fspath(value)}: "
        try:
            value = _image_files.file_or_pixels(feature, _file(value))
        except images.ImageError as error:
            raise ValueError(named + error.problem) from error
        if isinstance(value, bytes):
            return value
    pixels = np.asarray(value)
    if pixels.ndim == 2 and feature.shape[2] in (1, None):
        pixels = pixels.reshape(*pixels.shape, 1)
    pixels = _as_array(pixels, feature.shape, feature.dtype)
    if not pixels.size or pixels.shape[2] > 4:
        raise ValueError(f"an image file cannot store the shape {pixels.shape}.")
    return images.encode_image(pixels, feature.encoding_format)
