"""Steps that give different datasets the same layout, with masks that mark the real values."""

import functools
from typing import Unpack

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import map_array, map_strings
from feedline.preprocessing._step import (
    Columns,
    KeyOrKeys,
    Keys,
    Step,
    as_keys,
    built_in,
    on_leaf,
    resolved,
)


@built_in
def widen(size: int, *, mask_key: KeyOrKeys = None, **keys: Unpack[Keys]) -> Step:
    """Pads the last axis with zeros, so that datasets whose vectors differ in length can be mixed.

    Args:
        size: The new size of the last axis. A size below the current one is an error.
        mask_key: A key, or one for each input, under which to write a bool array of the new shape. It
            is true for the original values and false for the padding.
        **keys: `key`, or both `inkey` and `outkey`. There is no default key.
    """
    size = core.as_integer("size", size, 1)
    sources, targets = resolved(keys, None, None)
    masks = () if mask_key is None else as_keys(mask_key)
    if masks and (len(masks) != len(sources) or len({*masks, *targets}) < 2 * len(masks)):
        raise core.ArgumentError(f"Each of {targets} needs a mask_key of its own, not {masks}.")

    def padded(key: str, values: core.Array, *, as_mask: bool = False) -> core.Array:
        if values.ndim < 2:
            raise core.DataError(
                f"widen needs a last axis of a fixed size, but {key!r} has single numbers. Use reshape "
                "to add an axis, or pad_to_shape to pad sequences."
            )
        if values.shape[-1] > size:
            raise core.DataError(
                f"{key!r} has a last axis of {values.shape[-1]}, and cannot be widened to {size}."
            )
        wide = batches.full(
            (*values.shape[:-1], size), 0, np.dtype(bool) if as_mask else values.dtype
        )
        wide[..., : values.shape[-1]] = True if as_mask else values
        return wide

    def widened(batch: Columns, _: BatchInfo) -> Columns:
        return batch | {
            target: map_array(function, source, batch[source])
            for names, function in (
                (targets, padded),
                (masks, functools.partial(padded, as_mask=True)),
            )
            for source, target in zip(sources, names, strict=False)
        }

    return Step(sources, targets + masks, widened)


@built_in
def is_present(**keys: Unpack[Keys]) -> Step:
    """Gives a bool for each string or image file, which is true if it is not empty.

    Use the result as the `present` argument of an image step.

    Args:
        **keys: `key`, or both `inkey` and `outkey`. There is no default key.
    """
    return on_leaf(lambda leaf: map_strings(bool, leaf, bool), keys, None, None)
