"""Finds the inputs and the labels in batches of data, and gives the inputs the form that a model takes."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, preprocessing
from feedline.core import nest
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model import _inputs
from feedline.edgetpu_bench.model._model import ModelInfo, Tensor
from feedline.images.operations import MOVE

_LABELS = ("label", "labels")
ID_KEYS = ("file_name", "tfds_id")
_NO_INPUTS = (*_LABELS, *ID_KEYS, "_id", "_mask", "_moves")

# An input whose range ends below this expects normalised values, and not pixels from 0 to 255.
_LARGEST_NORMALISED = 8

# Quantising takes several passes, which are quickest over a part that stays in the processor's cache.
_VALUES_IN_CACHE = 1 << 15


class Batch:
    """A dict of arrays, or `(inputs, labels)` or `(inputs, labels, weights)`, or one array of inputs.

    Attributes:
        leaves: The values among which the labels are, by key.
    """

    def __init__(self, batch: Any) -> None:
        if isinstance(batch, Mapping):
            self._inputs = self.leaves = self._weights = dict(nest.flatten(dict(batch)))
        else:
            parts = [*batch] if isinstance(batch, tuple | list) else [batch]
            if not 1 <= len(parts) <= 3:
                raise core.ArgumentTypeError(
                    "A batch is a dict, (inputs, labels) or (inputs, labels, weights), and not a "
                    f"sequence of {len(parts)} items."
                )
            found = [{} if part is None else dict(nest.flatten(part)) for part in parts]
            self._inputs, self.leaves, self._weights = [*found, {}, {}][:3]

    def input_keys(self, *others: str | None) -> list[str]:
        """Returns the keys that may be inputs."""
        return [key for key in self._inputs if key not in (*_NO_INPUTS, *others)]

    def input(self, key: str) -> core.Array:
        """Returns an input."""
        return _leaf(self._inputs, key, "--input_key")

    def label_key(self, key: str | None) -> str:
        """Returns this key, or else the usual one for labels."""
        return key or next((each for each in ("", *_LABELS) if each in self.leaves), "label")

    def labels(self, key: str | None) -> core.Array:
        """Returns the labels."""
        return _leaf(self.leaves, self.label_key(key), "--label_key")

    def moves(self, count: int) -> core.Array:
        """Returns how the preprocessing has moved each row's image, if the batch says."""
        return np.asarray(self._inputs.get("_moves", np.zeros((count, 0, len(MOVE)))))

    def weights(self, key: str | None) -> core.Array | None:
        """Returns the weights, if there are any."""
        if key or "" in self._weights:
            return _leaf(self._weights, key or "", "--weight_key")
        return None

    def real_rows(self, count: int) -> core.Array:
        """Returns whether each row is real data, and not padding."""
        return np.asarray(self._inputs.get("_mask", np.ones(count)), bool)

    def ids(self, count: int) -> core.Array:
        """Returns each row's file name or TFDS id, or None for each row if the batch has neither."""
        key = next((each for each in ID_KEYS if each in self._inputs), None)
        return np.asarray(self._inputs[key], object) if key else np.full(count, None)


def _leaf(leaves: Mapping[str, Any], key: str, flag: str) -> core.Array:
    if key not in leaves:
        raise core.UnknownNameError(
            f"The data has no {key!r}. Name the right key with {flag}. "
            + core.did_you_mean(key, filter(None, leaves))
        )
    leaf, name = leaves[key], repr(key) if key else "An array"
    array = np.asarray(None if isinstance(leaf, core.Ragged | core.Sparse) else leaf)
    if array.dtype.kind == "O" and not all(isinstance(each, bytes | str) for each in array.flat):
        # A feature that declares no size comes as an array for each example, even if all are alike.
        if array.ndim != 1 or len({np.shape(each) for each in array}) > 1:
            raise core.DataError(
                f"{name} has different shapes in different examples. Give them one shape, with a "
                "preprocessing step such as resize(224)."
            )
        array = np.stack([*array])
        if array.dtype.kind == "O" and not all(isinstance(x, bytes | str) for x in array.flat):
            raise core.DataError(f"{name} must hold numbers or strings, and not {leaf!r:.60}.")
    if not array.ndim:
        raise core.DataError(f"{name} has no batch axis. Give batches, and not single examples.")
    return array


def steps_of(given: Any) -> preprocessing.Preprocess:
    """Returns the preprocessing that a setting holds."""
    return preprocessing.preprocess(*(given if isinstance(given, list) else filter(None, [given])))


def with_decoding(steps: preprocessing.Preprocess, key: str) -> preprocessing.Preprocess:
    """Returns steps that decode the files under a key, even if they did not."""
    decodes = key in preprocessing.decoded_keys(steps)
    return steps if decodes else preprocessing.preprocess(f"decode(key={key!r})", steps)


def holds_files(leaf: Any) -> bool:
    """Whether the rows of a leaf are bytes."""
    has_rows = isinstance(leaf, list | core.Strings) or (isinstance(leaf, np.ndarray) and leaf.ndim)
    return bool(has_rows) and isinstance(next(iter(leaf), None), bytes)


def keys_for(model: ModelInfo, batch: Batch, settings: Settings, image_key: str) -> list[str]:
    """Returns the batch key for each input: the given key, the input's name, or the only candidate."""
    keys, free = [], batch.input_keys(settings.label_key, settings.weight_key)
    given = settings.input_keys
    for tensor, key in zip(model.inputs, _inputs.assigned(model, given, "key"), strict=True):
        guesses = [tensor.name, _inputs.short_name(tensor)]
        if len(model.inputs) == 1:
            guesses += free if len(free) == 1 else ["image", image_key]
        if (key := key or next((each for each in guesses if each in free), None)) is None:
            raise core.ArgumentError(
                f"No key of the data matches input {guesses[1]!r} of {model.path}. Pass --input_key "
                f"{guesses[1]}=KEY. The data has: {', '.join(free) or 'no other key'}."
            )
        keys.append(key)
    return keys


def in_calls(tensor: Tensor, values: core.Array, origin: str) -> tuple[core.Array, int]:
    """Returns a row for each inference, with the last one padded, and the examples in each row."""
    example, size = values.shape[1:], max(tensor.shape[0], 1) if tensor.shape else 1
    if _inputs.fits(tensor, (size, *example)):
        shape = (size, *example)
    elif _inputs.fits(tensor, example):
        shape, size = example, 1
    elif squeezed(example) == squeezed(tensor.shape[1:]):
        shape = tensor.shape
    else:
        raise core.DataError(
            f"{origin} has examples of the shape {list(example)}, and input {tensor.name!r} takes "
            f"{list(tensor.signature)}. Make them fit with --preprocess, as in 'decode|resize(224)'."
        )
    if missing := -len(values) % size:
        values = np.concatenate([values, values[[-1] * missing]])
    return values.reshape(len(values) // size, *shape), size


def squeezed(shape: Sequence[int]) -> list[int]:
    """Returns a shape without its ones."""
    return [size for size in shape if size != 1]


def takes_as_pixels(tensor: Tensor, values: core.Array) -> bool:
    """Whether to treat 8-bit data as already quantised, which is how Coral's models take pixels."""
    limits = _real_range(tensor)
    both_bytes = values.dtype.char in "bB" and tensor.dtype in ("uint8", "int8")
    return bool(both_bytes and limits and limits[1] < _LARGEST_NORMALISED)


def within_range(tensor: Tensor, values: core.Array) -> bool:
    """Whether a quantised input could hold all of these as real values."""
    low, high = _real_range(tensor) or (0, 0)
    return bool(low - tensor.scales[0] <= values.min() and values.max() <= high + tensor.scales[0])


def stored(tensor: Tensor, values: core.Array, origin: str) -> tuple[core.Array, int]:
    """Returns values in an input's dtype and quantisation, and how many were outside its range."""
    if values.dtype.kind in "OSU":
        if tensor.dtype != "string":
            raise core.DataError(
                f"{origin} holds strings, and input {tensor.name!r} takes {tensor.dtype}. If they are "
                "image files, start --preprocess with decode."
            )
        texts = [each.encode() if isinstance(each, str) else each for each in values.flat]
        return np.array(texts, "S").reshape(values.shape), 0
    if takes_as_pixels(tensor, values):
        # Flipping the top bit turns 0 to 255 into -128 to 127, and back.
        flipped = values if values.dtype == tensor.dtype else values.view(np.uint8) ^ 128
        return flipped.view(tensor.dtype), 0
    if not (limits := _real_range(tensor)):
        return _inputs.stored_values(tensor, values, origin), 0
    step = tensor.scales[0]
    low, high = limits[0] - step, limits[1] + step
    flat, result, clipped = values.ravel(), np.empty(values.size, tensor.dtype), 0
    for start in range(0, len(flat), _VALUES_IN_CACHE):
        part = flat[start : start + _VALUES_IN_CACHE]
        part = part.astype(np.promote_types(part.dtype, np.float32), copy=False)
        if not (low <= part.min() and part.max() <= high):
            clipped += int(np.count_nonzero((part < low) | (part > high)))
            _inputs.stored_values(tensor, part[np.isnan(part)], origin)  # It refuses NaN.
        result[start : start + len(part)] = _inputs.levels(tensor, part)
    return result.reshape(values.shape), clipped


@functools.lru_cache
def _real_range(tensor: Tensor) -> list[float] | None:
    if len(tensor.scales) != 1 or tensor.dtype not in ("uint8", "int8", "int16", "int32"):
        return None
    limits = np.iinfo(tensor.dtype)
    ends = _inputs.real_values(tensor, np.array([limits.min, limits.max]))
    return list(ends.tolist()) if tensor.scales[0] else None


def representative_dataset(
    batches: Iterable[Any], *, input_keys: str | Sequence[str] = (), examples: int = 200
) -> Callable[[], Iterator[Any]]:
    """Makes calibration data for converting a model to int8.

    Args:
        batches: Batches as `evaluate` takes them, with or without labels. They may be endless: only
            the first `examples` rows are read, during this call. Floats and uint8 become float32,
            and padding rows are left out.
        input_keys: The batch key for each of the model's inputs, as `"NAME=KEY"`, or as `"KEY"` in
            the order of the inputs. By default `"image"` if there is one, and otherwise every key
            except the label, each for the input of the same name.
        examples: The number of examples to take.

    Returns:
        A function to assign to the `representative_dataset` of a `tf.lite.TFLiteConverter`.

    Examples:
        >>> data = [{"image": np.zeros((3, 8, 8, 1), np.uint8), "label": np.arange(3)}]
        >>> [(x.shape, x.dtype.name) for (x,) in representative_dataset(data, examples=2)()]
        [((1, 8, 8, 1), 'float32'), ((1, 8, 8, 1), 'float32')]
    """
    count = core.as_integer("examples", examples, 1)
    given = [input_keys] if isinstance(input_keys, str) else list(input_keys)

    def rows(batch: Batch) -> Iterator[Any]:
        free = batch.input_keys()
        keys = given or (["image"] if "image" in free or not free else free)
        # The keys of a tuple of inputs are its positions.
        by_default = len(keys) > 1 and not given and not all(map(str.isdigit, keys))
        named = by_default or any("=" in key for key in given)
        arrays = {key.partition("=")[0]: batch.input(key.rpartition("=")[2]) for key in keys}
        for key, array in arrays.items():
            if array.dtype.kind in "OSU":
                raise core.DataError(
                    f"{key!r} holds strings. Decode it, or leave it out by giving input_keys."
                )
        for row in np.flatnonzero(batch.real_rows(min(map(len, arrays.values())))):
            example = {key: _for_converter(array[[row]]) for key, array in arrays.items()}
            yield example if named else [*example.values()]

    every = itertools.chain.from_iterable(rows(Batch(batch)) for batch in batches)
    if not (taken := [*itertools.islice(every, count)]):
        raise core.DataError("There are no examples to calibrate with.")
    return lambda: iter(taken)


def _for_converter(values: core.Array) -> core.Array:
    real = values.dtype.kind == "f" or values.dtype == np.uint8
    return values.astype(np.float32) if real else values
