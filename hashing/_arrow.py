"""Hashes Arrow data from any library, without copying its strings."""

from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import _arrays
from feedline.hashing._recipe import ElementError, Recipe, null_error

# The native code's name for each layout of strings, by pyarrow's class.
_LAYOUTS = {
    "StringArray": "z",
    "BinaryArray": "z",
    "LargeStringArray": "Z",
    "LargeBinaryArray": "Z",
    "StringViewArray": "v",
    "BinaryViewArray": "v",
    "FixedSizeBinaryArray": "w",
}
_ITEM_SIZES = {"z": 4, "Z": 8, "v": 16}


def is_arrow(values: object) -> bool:
    """Whether `values` offers Arrow's interface."""
    return hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__")


def hash_arrow(values: Any, recipe: Recipe) -> Any:
    """Returns an array, with a second axis for a table, or a Ragged for lists."""
    arrow = core.require("pyarrow", "Reading Arrow data")
    if isinstance(values, arrow.Array):
        return _hash(arrow, values, recipe)
    try:
        column = values if isinstance(values, arrow.ChunkedArray) else arrow.chunked_array(values)
    except arrow.ArrowInvalid as error:
        raise core.ArgumentTypeError(
            f"pyarrow cannot read these values ({error}). Cast them to strings or int64."
        ) from error
    parts: list[Any] = []
    for chunk in column.chunks:
        try:
            parts.append(_hash(arrow, chunk, recipe))
        except ElementError as error:
            raise error.moved(error.position[0] + sum(map(len, parts))) from None
    if not parts:
        return np.empty(0, recipe.dtype)
    return parts[0] if len(parts) == 1 else batches.concatenate(parts)


def _hash(arrow: Any, array: Any, recipe: Recipe) -> Any:
    array, kinds = getattr(array, "storage", array), arrow.types
    kind, layout = array.type, _LAYOUTS.get(type(array).__name__)
    if array.null_count:
        raise null_error(array.is_null().to_numpy(zero_copy_only=False).argmax())
    if layout and len(array):
        _, items, *data = (buffer or b"" for buffer in array.buffers())
        size = _ITEM_SIZES.get(layout) or kind.byte_width
        count = len(array) + (layout in "zZ")  # Offsets also say where the last string ends.
        items = memoryview(items)[array.offset * size :][: count * size]
        return _arrays.hash_buffers(layout, len(array), (items, *data), recipe)
    if kinds.is_integer(kind) or kinds.is_floating(kind) or kinds.is_boolean(kind):
        return _arrays.hash_array(array.to_numpy(zero_copy_only=False), recipe)
    if kinds.is_dictionary(kind):
        codes = array.indices.to_numpy()
        if codes.size and not 0 <= codes.min() <= codes.max() < len(array.dictionary):
            raise core.DataError("The Arrow array is corrupt: an index is beyond its dictionary.")
        try:
            return _hash(arrow, array.dictionary, recipe)[codes]
        except ElementError:  # The bad value may be an entry that no row uses.
            return _hash(arrow, arrow.array(array.to_pylist(), kind.value_type), recipe)
    if kinds.is_struct(kind):
        return _arrays.side_by_side(hash_arrow, array.flatten(), recipe)
    if kinds.is_list(kind) or kinds.is_large_list(kind) or kinds.is_fixed_size_list(kind):
        width = getattr(kind, "list_size", None)
        bounds = array.offsets.to_numpy() if width is None else np.arange(len(array) + 1) * width
        try:
            flat = _hash(arrow, array.flatten(), recipe)
        except ElementError as error:
            raise error.in_rows(bounds - bounds[0]) from None
        if width is None or isinstance(flat, core.Ragged):
            return core.Ragged(flat, bounds - bounds[0])
        return flat.reshape(len(array), width, *flat.shape[1:])
    if not len(array):
        return np.empty(0, recipe.dtype)
    raise core.ArgumentTypeError(
        f"Arrow's {kind} cannot be hashed. Cast it to strings or integers."
    )
