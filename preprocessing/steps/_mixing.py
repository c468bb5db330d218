"""Steps that give unlike datasets one layout, with masks of what is real."""

import functools
from typing import Unpack

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import map_strings, map_values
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
    """Pads the last axis with zeros.

    Args:
        size: Its new size, which may not be less than the old.
        mask_key: Where to write bools of the new shape, which are true for the real dimensions.
        **keys: `key`, or `inkey` and `outkey`.
    """
    size = core.as_integer("size", size, 1)
    sources, targets = resolved(keys, None, None)
    masks = () if mask_key is None else as_keys(mask_key)
    if masks and (len(masks) != len(sources) or len({*masks, *targets}) < 2 * len(masks)):
        raise core.ArgumentError(f"Each of {targets} needs a mask_key of its own, not {masks}.")

    def padded(key: str, values: core.Array, *, as_mask: bool = False) -> core.Array:
        if values.ndim < 2:
            raise core.DataError(
                f"widen takes a last axis of one size, and {key!r} has single numbers. Use reshape "
                "to add an axis, or pad_to_shape for sequences."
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
            target: map_values(function, source, batch[source])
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

    It takes `inkey` and `outkey`, or else `key`.
    """
    return on_leaf(lambda leaf: map_strings(bool, leaf, bool), keys, None, None)
