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
    before, after = old.models[0].inputs, new.models[0].inputs
    olds, news = old.inputs[0], new.inputs[0]
    if not (pairs := _pairs(before, after, olds, news)) and (olds or news):
        raise core.ArgumentError(
            "To compare outputs, both models must take inputs of the same shapes, but they take "
            f"{_shapes(olds)} and {_shapes(news)}."
        )
    for a, b in pairs:
        # Start from a quantised input. Copy its values to the other model, and back after clipping.
        if before[a].scales:
            news[b] = _converted(olds[a], before[a], after[b])
        olds[a] = _converted(news[b], after[b], before[a])
        if not before[a].scales:
            news[b] = _converted(olds[a], before[a], after[b])


def _converted(values: core.Array, source: Tensor, target: Tensor) -> core.Array:
    return stored_values(target, np.asarray(real_values(source, values)), "The other model's input")


def judge(judgement: Judgement, old: Subject, new: Subject, tolerance: float | None) -> Judgement:
    """Adds the output differences to the verdict, which fails if one is larger than `tolerance`."""
    before, after = old.models[0].outputs, new.models[0].outputs
    if not (pairs := _pairs(before, after, old.outputs, new.outputs)) and (before or after):
        shapes = f"were {_shapes(old.outputs)} and are {_shapes(new.outputs)}"
        return judgement.failing(f"the outputs' shapes {shapes}")
    olds, news = [*map(real_values, before, old.outputs)], [*map(real_values, after, new.outputs)]
    found = [_difference(after[b].name, olds[a].ravel(), news[b].ravel()) for a, b in pairs]
    judgement = dataclasses.replace(judgement, outputs=tuple(found))
    largest = max((each.largest for each in found), default=0)
    if tolerance is None or largest <= tolerance:
        return judgement
    return judgement.failing(f"an output differs by {largest:.4g}, more than {tolerance:g}")


def _shapes(arrays: list[core.Array]) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays]


def _pairs(
    old: Sequence[Tensor], new: Sequence[Tensor], olds: list[core.Array], news: list[core.Array]
) -> list[tuple[int, int]]:
    """Matches tensors by name if the names are the same, or else by position. None match if shapes differ."""
    before, after = ([tensor.name for tensor in each] for each in (old, new))
    places = [*map(after.index, before)] if sorted(before) == sorted({*after}) else range(len(new))
    return [*enumerate(places)] if _shapes(olds) == [news[n].shape for n in places] else []


def _difference(name: str, old: core.Array, new: core.Array) -> OutputDifference:
    same = (old == new) | ((old != old) & (new != new))
    with np.errstate(invalid="ignore"):
        gaps = np.inf if "S" in old.dtype.kind + new.dtype.kind else abs(old.astype(complex) - new)
    gaps = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
    same_top = bool(not old.size or old.argmax() == new.argmax())
    mean = float(gaps.sum() / max(gaps.size, 1))
    return OutputDifference(name, float(gaps.max(initial=0)), mean, same_top)
