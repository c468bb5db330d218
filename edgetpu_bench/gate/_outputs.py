"""Feeds two models the same values, and says how their outputs differ."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import Judgement, OutputDifference
from feedline.edgetpu_bench.model._inputs import real_values, stored_values
from feedline.edgetpu_bench.model._model import Tensor
from feedline.edgetpu_bench.runner._measuring import Subject


def share_inputs(old: Subject, new: Subject) -> None:
    """Gives both models the same real input values, within the range that both can represent."""
    tensors, arrays = [each.models[0].inputs for each in (old, new)], [old.inputs[0], new.inputs[0]]
    pairs = _pairs(*tensors)
    if len(arrays[0]) != len(arrays[1]) or any(
        arrays[0][a].shape != arrays[1][b].shape for a, b in pairs
    ):
        shapes = " and ".join(str([array.shape for array in each]) for each in arrays)
        raise core.ArgumentError(
            f"To compare outputs, both models must take inputs of the same shapes, but they take {shapes}."
        )
    for places in pairs:
        # Start from a quantised input. Copy its values to the other model, and back after clipping.
        first = 0 if tensors[0][places[0]].scales else 1
        for giver, taker in ((first, 1 - first), (1 - first, first)):
            values = real_values(tensors[giver][places[giver]], arrays[giver][places[giver]])
            arrays[taker][places[taker]] = stored_values(
                tensors[taker][places[taker]], np.asarray(values), "The other model's input"
            )


def judge(judgement: Judgement, old: Subject, new: Subject, tolerance: float | None) -> Judgement:
    """Adds the output differences to the verdict, which fails if one is larger than `tolerance`."""
    before, after = old.models[0].outputs, new.models[0].outputs
    pairs = _pairs(before, after)
    if len(before) != len(after) or any(
        old.outputs[a].shape != new.outputs[b].shape for a, b in pairs
    ):
        shapes = [[array.shape for array in each.outputs] for each in (old, new)]
        return judgement.failing(f"the outputs' shapes were {shapes[0]} and are {shapes[1]}")
    found = [
        _difference(
            after[b].name,
            real_values(before[a], old.outputs[a]),
            real_values(after[b], new.outputs[b]),
        )
        for a, b in pairs
    ]
    judgement = dataclasses.replace(judgement, outputs=tuple(found))
    largest = max((each.largest for each in found), default=0)
    if tolerance is None or largest <= tolerance:
        return judgement
    return judgement.failing(f"an output differs by {largest:.4g}, more than {tolerance:g}")


def _pairs(old: Sequence[Tensor], new: Sequence[Tensor]) -> list[tuple[int, int]]:
    """Matches tensors by name if both models have the same names, and otherwise by position."""
    names = [[tensor.name for tensor in each] for each in (old, new)]
    if sorted(names[0]) == sorted(set(names[1])):
        return [(place, names[1].index(name)) for place, name in enumerate(names[0])]
    return [(place, place) for place in range(min(len(old), len(new)))]


def _difference(name: str, old: core.Array, new: core.Array) -> OutputDifference:
    old, new = np.ravel(old), np.ravel(new)
    same = (old == new) | ((old != old) & (new != new))
    with np.errstate(invalid="ignore"):
        gaps = np.where(
            same,
            0,
            np.inf if "S" in old.dtype.kind + new.dtype.kind else np.abs(old.astype(complex) - new),
        )
    gaps = np.where(np.isnan(gaps), np.inf, gaps)
    same_top = bool(not old.size or old.argmax() == new.argmax())
    return OutputDifference(
        name, float(gaps.max(initial=0)), float(gaps.sum() / max(gaps.size, 1)), same_top
    )
