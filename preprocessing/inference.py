"""Prepares a model's inputs with the steps of its training, and brings what it finds back to the image."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from feedline import core, images
from feedline.core import paths
from feedline.images import operations
from feedline.images.operations import Kind
from feedline.preprocessing import _geometry
from feedline.preprocessing._geometry import padded_boxes as padded_boxes
from feedline.preprocessing._preprocess import Preprocess, preprocess
from feedline.preprocessing._preprocess import traced as traced
from feedline.preprocessing._step import Following, Step


def image_keys(transform: Preprocess) -> tuple[str, str]:
    """Returns the key that the first image step reads, and the one that it writes."""
    keys = ((x.reads[0], x.writes[0]) for x in transform.steps if x.operations and x.writes)
    return next(keys, ("image", "image"))


def for_inputs(transform: Preprocess, keys: Iterable[str], *, decoded: bool) -> Preprocess:
    """Returns the steps that apply to a batch with only these keys, which has no labels.

    Files are turned upright, as a folder's are, unless `decode` has its own `orient`.
    """
    known, steps = {*keys}, []
    for step in transform.steps:
        reads = not step.reads or any(paths.overlap(a, b) for a in step.reads for b in known)
        if not reads or step.ends_following or not (step.function or step.operations):
            continue
        known |= {*(step.writes or ())}
        if step.operations and (first := step.operations[0]).kind == Kind.DECODE:
            if operations.orient_of(first) is None:
                first = operations.oriented(first, True)
            chain = (first, *step.operations[1:])[decoded:]
            step = dataclasses.replace(step, operations=chain)
            if not chain:
                steps += preprocess(f"copy({step.reads[0]!r}, {(step.writes or ())[0]!r})").steps
                continue
        steps.append(step)
    return preprocess(*steps)


def is_upright(transform: Preprocess) -> bool:
    """Whether the steps of `for_inputs` apply a file's EXIF orientation."""
    firsts = (step.operations[0] for step in transform.steps if step.operations)
    return all(operations.orient_of(x) is not False for x in firsts if x.kind == Kind.DECODE)


def moves_several(transform: Preprocess) -> bool:
    """Whether the steps move more than one leaf, such as an image and, by steps of its own, its mask."""
    return len({key for step in transform.steps if step.moves for key in step.writes or ()}) > 1


def with_labels_unmoved(transform: Preprocess) -> Preprocess:
    """Returns steps that no box or mask follows."""
    steps, change = [Step(following=Following()), *transform.steps], dataclasses.replace
    return preprocess(
        *(change(s, following=change(s.following, boxes=(), masks=())) for s in steps)
    )


def boxes_before(boxes: core.Array, moves: core.Array) -> core.Array:
    """Returns where boxes were before one row's moves, as fractions. They are not clipped."""
    back = np.linalg.inv(_in_fractions(moves))
    corners = boxes[:, [[1, 0], [1, 2], [3, 0], [3, 2]]] @ back[1::-1, :2].T + back[1::-1, 2]
    return np.concatenate([corners.min(1), corners.max(1)], 1)


def mask_before(
    mask: core.Array, moves: core.Array, size: tuple[int, ...], fill: int
) -> core.Array:
    """Returns a mask as it was before one row's moves, at this size. `fill` is for what was cut off."""
    matrix = _in_fractions(moves)[:2] * [[mask.shape[1]], [mask.shape[0]]] / [size[1], size[0], 1]
    move = np.array([[[*matrix.ravel(), *mask.shape, *size, 0, 0]]])
    chain = [operations.follow(fill, mask.dtype)]
    return images.run(chain, [np.ascontiguousarray(mask[..., None])], given=move)[0, ..., 0]


def _in_fractions(moves: core.Array) -> core.Array:
    if np.isnan(moves).any():
        raise core.ArgumentError(
            "A preprocessing step moves the image in a way that boxes and masks cannot follow. "
            "Use the steps of your evaluation, without those that mix images."
        )
    matrix: core.Array = _geometry.whole_map(moves[None], in_fractions=True)[0]
    return matrix
