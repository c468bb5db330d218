"""Runs image operations on a leaf of a batch, whether each row holds one image or several."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core, images
from feedline.core import batches
from feedline.images.operations import Kind, Operation
from feedline.pipeline import BatchInfo
from feedline.preprocessing._step import Step


def apply(step: Step, leaf: Any, info: BatchInfo) -> Any:
    """Returns the new leaf. All the frames of a row share its draws, so a video is cropped as a whole."""
    if isinstance(leaf, dict | core.Sparse):
        raise core.ArgumentTypeError(
            f"{step.reads[0]!r} holds no images: it is a {type(leaf).__name__}."
        )
    leaf = core.object_array(leaf) if isinstance(leaf, list | tuple) else leaf

    def name(row: int) -> str:
        return f"{step.reads[0]!r} in row {row} (index {info.indices[row]})"

    return _applied(step.operations, leaf, np.arange(len(leaf)), info.seeds, name)


def _applied(
    chain: Sequence[Operation],
    leaf: Any,
    rows: core.Array,
    seeds: core.Array,
    name: Callable[[int], str],
) -> Any:
    """`rows` has the batch's row of each item of `leaf`."""
    files = leaf.dtype.kind in "OS"
    if isinstance(leaf, core.Ragged):
        if files or leaf.ndim != 4:
            values = _applied(chain, leaf.values, np.repeat(rows, leaf.row_lengths()), seeds, name)
            return core.Ragged.unchecked(values, leaf.row_splits)
        leaf, files = (
            core.object_array(list(leaf)),
            True,
        )  # Images that differ only in their height.
    if not files and leaf.ndim < 4 and chain[0].kind == Kind.SCALE:
        # A range of values applies to any numbers.
        flat = leaf.reshape(
            len(leaf), 1, math.prod(leaf.shape[1:-1]), leaf.shape[-1] if leaf.ndim > 1 else 1
        )
        scaled = _applied(chain[:1], flat, rows, seeds, name) if leaf.size else np.float32(flat)
        scaled = scaled.reshape(leaf.shape)
        return _applied(chain[1:], scaled, rows, seeds, name) if chain[1:] else scaled
    outer = leaf.shape if files else leaf.shape[: max(1, leaf.ndim - 3)]
    if not math.prod(outer):
        return np.empty(outer, object) if files else _none_of(chain, leaf, outer)
    if batches.holds_arrays(leaf) and leaf.flat[0].ndim > 3:  # Videos that differ in size.
        videos = [
            _applied(chain, video[None], rows[[item]], seeds, name)[0]
            for item, video in enumerate(leaf)
        ]
        return batches.stack_leaf("", videos)
    each = np.repeat(rows, math.prod(outer[1:]))
    items = leaf.reshape(len(each), *leaf.shape[len(outer) :])
    result = images.run(chain, items, seeds[each], name=lambda item: name(int(each[item])))
    return result.reshape(*outer, *result.shape[1:])


def _none_of(chain: Sequence[Operation], leaf: core.Array, outer: tuple[int, ...]) -> core.Array:
    """Returns no images, of the dtype and shape that some would have had."""
    blank = np.zeros([1, *(size or 1 for size in leaf.shape[len(outer) :])], leaf.dtype)
    result = images.run(chain, blank)
    return np.empty((*outer, *result.shape[1:]), result.dtype)
