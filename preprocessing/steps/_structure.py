"""Steps that rename, select and reshape. Shapes and axes are those of one example."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest, paths
from feedline.images import operations
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import as_leaf, map_rows
from feedline.preprocessing._step import (
    Columns,
    ImageKeys,
    Keys,
    Step,
    as_key,
    as_keys,
    built_in,
    image_step,
    on_leaf,
)


def _filter(keys: tuple[str, ...], keeps: Callable[[str], bool], *, keep: bool) -> Step:
    def filtered(batch: Columns, _: BatchInfo) -> Columns:
        return paths.filtered(batch, filter(None, (paths.find(batch, k) for k in keys)), keep=keep)

    return Step(function=filtered, keeps=keeps)


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | core.Strings) and not batches.holds_arrays(leaf)


def _shape(shape: Any, least: int, *, open_sizes: bool = False) -> tuple[Any, ...]:
    if not isinstance(shape, list | tuple):
        raise core.ArgumentTypeError(f"A shape must be a list of sizes, not {shape!r}.")
    return tuple(
        s if open_sizes and s is None else core.as_integer("A size", s, least) for s in shape
    )


@built_in
def keep(*keys: str) -> Step:
    """Keeps the given keys of a batch, and removes all others, including `_id`.

    Args:
        *keys: The keys to keep. A key that the batch lacks is ignored.
    """
    kept = tuple(map(as_key, keys))
    return _filter(kept, lambda key: any(paths.overlap(key, each) for each in kept), keep=True)


@built_in
def drop(*keys: str) -> Step:
    """Removes the given keys from a batch.

    Args:
        *keys: The keys to remove. A key that the batch lacks is ignored.
    """
    dropped = tuple(map(as_key, keys))
    return _filter(dropped, lambda key: key not in dropped, keep=False)


@built_in
def copy(inkey: str, outkey: str) -> Step:
    """Copies a value, or a dict of values, to another key.

    The two keys share their arrays. This is safe because no built-in step modifies an array in place.

    Args:
        inkey: The key to read.
        outkey: The key to write.
    """
    same = functools.partial(nest.map_leaves, lambda leaf: leaf)
    return dataclasses.replace(on_leaf(same, {"inkey": inkey, "outkey": outkey}), is_copy=True)


@built_in
def flatten(keys: Sequence[str] | None = None) -> Step:
    """Moves nested values to the top level, under keys joined with "/", such as "steps/image".

    Args:
        keys: The top-level keys to flatten. By default all are flattened.
    """
    chosen = as_keys(keys) if keys else None

    def flattened(batch: Columns, _: BatchInfo) -> Columns:
        nested = {key: batch.pop(key) for key in list(batch) if chosen is None or key in chosen}
        return dict(nest.flatten(nested)) | batch

    return Step(writes=None, function=flattened)


@built_in
def concat(inkeys: Sequence[str], outkey: str | None = None, axis: int = -1) -> Step:
    """Concatenates several values of each example. They must have the same dtype.

    Args:
        inkeys: The keys to read.
        outkey: The key to write. By default the first of `inkeys` is overwritten.
        axis: The axis to join along, not counting the batch axis.
    """
    sources = as_keys(inkeys)
    target, axis = as_key(outkey or sources[0]), core.as_integer("axis", axis, -32, 32)

    def joined(batch: Columns, _: BatchInfo) -> Columns:
        leaves = [as_leaf(key, batch[key]) for key in sources]
        if len({leaf.dtype for leaf in leaves}) > 1:
            listed = ", ".join(f"{k!r} is {x.dtype}" for k, x in zip(sources, leaves, strict=True))
            raise core.DataError(f"concat takes values of one dtype, but {listed}.")
        ragged = any(isinstance(leaf, core.Ragged) for leaf in leaves)
        return batch | {
            target: map_rows(lambda *rows: np.concatenate(rows, axis), *leaves, ragged=ragged)
        }

    return Step(sources, (target,), joined)


@built_in
def reshape(new_shape: Sequence[int], **keys: Unpack[Keys]) -> Step:
    """Reshapes each example.

    Args:
        new_shape: The new shape, without the batch axis. One size may be -1.
        **keys: `key`, `inkey` and `outkey`. The default key is "image".
    """
    shape = _shape(new_shape, -1)

    def reshaped(leaf: Any) -> Any:
        ragged = isinstance(leaf, core.Ragged) and shape[:1] == (-1,)
        return map_rows(
            lambda row: np.asarray(row, leaf.dtype if _is_dense(leaf) else None).reshape(shape),
            leaf,
            ragged=ragged,
        )

    return on_leaf(reshaped, keys)


@built_in
def squeeze_last_dim(**keys: Unpack[Keys]) -> Step:
    """Removes the last axis of each example. Its size must be 1.

    Args:
        **keys: `key`, `inkey` and `outkey`. The default key is "image".
    """

    def squeezed(leaf: Any) -> Any:
        ragged = isinstance(leaf, core.Ragged) and leaf.ndim > 2
        return map_rows(lambda row: _squeezed(np.asarray(row)), leaf, ragged=ragged)

    return on_leaf(squeezed, keys)


def _squeezed(row: core.Array) -> Any:
    return row.reshape(row.shape[:-1] if row.ndim else (0,))[()]


@built_in
def pad_to_shape(
    shape: Sequence[int | None],
    pad_value: Any = 0,
    where: Literal["after", "before", "both"] = "after",
    **keys: Unpack[ImageKeys],
) -> Step:
    """Pads each example, which need not be an image, to a shape. A larger example is an error.

    Args:
        shape: The new shape, without the batch axis. None leaves an axis unchanged.
        pad_value: The value to pad with. It must fit the example's dtype.
        where: Whether the padding goes "after" the values, "before" them, or on "both" sides. With
            "both", an odd element of padding goes after.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    sizes = _shape(shape, 1, open_sizes=True)
    core.check_choice("where", where, ["after", "before", "both"])

    def padded(row: Any) -> core.Array:
        row = np.asarray(row)
        lacking = [(size or own) - own for size, own in zip(sizes, row.shape, strict=False)]
        if row.ndim != len(sizes) or min(lacking, default=0) < 0:
            raise ValueError(f"it has the shape {row.shape}, and cannot be padded to {sizes}")
        before = [{"after": 0, "before": n, "both": n // 2}[where] for n in lacking]
        out = batches.full(np.add(row.shape, lacking), pad_value, row.dtype)
        out[
            tuple(slice(start, start + own) for start, own in zip(before, row.shape, strict=True))
        ] = row
        return out

    def padded_rows(leaf: Any) -> Any:
        return map_rows(padded, leaf, ragged=isinstance(leaf, core.Ragged) and sizes[:1] == (None,))

    step = on_leaf(padded_rows, keys)
    if len(sizes) == 3 and isinstance(pad_value, int | float):
        # The value may be an image, in which case the step can be fused with the image steps around it.
        on_images = image_step(keys, operations.pad(sizes, where, pad_value))
        return (
            on_images
            if on_images.present
            else dataclasses.replace(on_images, function=step.function)
        )
    if keys.get("present") is not None:
        raise core.ArgumentError(
            "present is for images only. To use it, give pad_to_shape a shape of three sizes, and "
            "a number as pad_value."
        )
    return step


@built_in
def setdefault(key: str, value: Any) -> Step:
    """Fills in a value for each example that lacks a key, or whose array under that key is empty.

    Args:
        key: The key to check and to write.
        value: The default. In an empty array, each axis of size 0 gets size 1, and is filled with it.
    """
    try:
        default = batches.stack_leaf(key, [value])
    except (ValueError, OverflowError) as error:
        raise core.ArgumentError(
            f"The value {value!r} cannot be converted to an array: {error}."
        ) from None
    # Python's numbers become int32 and float32, as in TensorFlow.
    narrow = {"i": np.int32, "f": np.float32}.get(default.dtype.kind, default.dtype)
    if default.dtype.kind == "f" or np.array_equal(default.astype(narrow), default):
        default = default.astype(narrow)

    def filled(row: core.Array) -> Any:
        return row if row.size else batches.full([n or 1 for n in row.shape], default[0], row.dtype)

    def with_default(batch: Columns, info: BatchInfo) -> Columns:
        if batch.get(key) is None:
            return batch | {key: default.repeat(len(info.indices), axis=0)}
        leaf = as_leaf(key, batch[key])
        if _is_dense(leaf) and leaf.size:
            return batch
        return batch | {key: map_rows(filled, leaf, ragged=isinstance(leaf, core.Ragged))}

    return Step((), (as_key(key),), with_default, optional=(key,))
