"""Steps that apply other steps: only to some rows, or several times."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, nest
from feedline.images.operations import Kind, Like
from feedline.pipeline import BatchInfo
from feedline.preprocessing._preprocess import preprocess
from feedline.preprocessing._step import Columns, Keys, Step, built_in, resolved

_CHANGE_THE_TYPE = (Kind.DECODE, Kind.SCALE, Kind.CONVERT, Kind.CHANNELS_FIRST)


@built_in
def maybe(p: float, *steps: Any, like: Like | None = None) -> Step:
    """Applies steps to a row with probability `p`, as in `maybe(0.2, grayscale())`.

    Args:
        p: The probability that a row gets all of the steps, and not none.
        *steps: Either image steps on the same keys, or other steps and functions. They must keep the
            batch's keys and dtypes.
        like: As in `preprocess`.
    """
    chance, inner = core.as_number("p", p, 0, 1), preprocess(*steps, like=like)
    plan = [step for step, _, _ in inner._plan]
    if any(step.operations for step in plan):
        chain = plan[0].operations
        if plan[1:] or any(x.kind in _CHANGE_THE_TYPE or x.chance < 1 for x in chain):
            raise core.ArgumentError(
                "Its image steps must have the same keys, keep the dtype and the layout, and have "
                f"no probability of their own. These do not: {inner}."
            )
        chain = tuple(each._replace(chance=chance) for each in chain)
        return dataclasses.replace(plan[0], operations=chain, function=None)

    def applied(batch: Columns, info: BatchInfo) -> Any:
        rows, changed = np.arange(len(info.indices)), inner(batch, info.forked(0))
        chosen = rows + len(rows) * (pipeline.draws.uniform(0, info.seeds) < chance)

        def either(_: str, leaves: Any) -> Any:
            is_same = leaves[0] is leaves[1]
            return leaves[0] if is_same else batches.take(batches.concatenate(leaves), chosen)

        return nest.zip_leaves(either, [batch, changed])

    return Step(writes=None, function=applied, is_random=True)


@built_in
def views(count: int, *steps: Any, like: Like | None = None, **keys: Unpack[Keys]) -> Step:
    """Applies steps to each image several times with independent draws, and gives a tuple of the results.

    Decode first, so that each file is decoded once: `decode|views(2, random_resized_crop(224), flip_lr())`.

    Args:
        count: The number of views.
        *steps: What makes one view. They get a batch that has only the key "image".
        like: As in `preprocess`.
        **keys: `key`, `inkey` and `outkey`. The default key is "image".
    """
    count, inner = core.as_integer("count", count, 1, 1000), preprocess(*steps, like=like)
    sources, targets = resolved(keys)

    def applied(batch: Columns, info: BatchInfo) -> Columns:
        return batch | {
            target: tuple(
                inner({"image": batch[key]}, info.forked(n))["image"] for n in range(count)
            )
            for key, target in zip(sources, targets, strict=True)
        }

    return Step(sources, targets, applied, is_random=True, hides_moves=True)
