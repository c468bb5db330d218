"""Scores a model's outputs, and decides whether another model is less accurate on the same examples."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from feedline import core, measure
from feedline.edgetpu_bench._results import (
    CONFIDENCE,
    AccuracyChange,
    ChangedExample,
    Evaluation,
    Verdict,
)

# Arrays with a value for each example.
Scores: TypeAlias = dict[str, core.Array]

_Z = 1.959964  # Of the normal distribution, for CONFIDENCE.
_MOST_ERRORS_LISTED = 100
_IN_WORDS = {"top1": "top-1", "rmse": "the RMSE", "map": "mAP", "miou": "mean IoU"}


def of_classes(outputs: core.Array, labels: core.Array) -> Scores:
    """Scores a classifier. An example with NaN among its outputs is wrong, and its class is -1."""
    own = np.take_along_axis(outputs, labels[:, None], 1)
    earlier = np.arange(outputs.shape[1]) < labels[:, None]
    rank = ((outputs > own) | ((outputs == own) & earlier)).sum(1)
    valid = ~np.isnan(outputs).any(1)
    return {
        "label": labels,
        "prediction": np.where(valid, outputs.argmax(1), -1),
        "top1": valid & (rank < 1),
        "top5": valid & (rank < 5),
    }


def of_values(outputs: core.Array, targets: core.Array, weights: core.Array) -> Scores:
    """Scores a regression model. Each argument has a row for each example, and the same shape."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(weights > 0, np.abs(outputs.astype(float) - targets), 0)
        errors[np.isnan(errors)] = np.inf
        scores = {
            "weight": weights.sum(1),
            "absolute": (weights * errors).sum(1),
            "squared": (weights * errors**2).sum(1),
            "digest": np.array([hash(row.tobytes()) for row in outputs.astype(float)]),
        }
    return scores | ({"prediction": outputs[:, 0]} if outputs.shape[1] == 1 else {})


def figures(scores: Scores) -> dict[str, Any]:
    """Returns the fields of an `Evaluation` that are computed from the scores."""
    predictions = {"predictions": tuple(scores.get("prediction", np.zeros(0)).tolist())}
    if resampled := [name for name in ("map", "map50", "miou") if name in scores]:
        return {name: _bootstrapped(scores[name], len(scores["quality"]), 0) for name in resampled}
    if "top1" in scores:
        return predictions | {name: _share(scores[name]) for name in ("top1", "top5")}
    mae, mse = (_mean(scores[name], scores["weight"]) for name in ("absolute", "squared"))
    return predictions | {
        "mae": _mapped(mae, lambda value: max(value, 0.0)),
        "rmse": _mapped(mse, lambda value: math.sqrt(max(value, 0))),
    }


def _share(hits: core.Array) -> measure.Interval:
    """Returns the fraction of hits with Wilson's interval, which is also valid near 0 and 1."""
    count, share = len(hits), float(hits.mean())
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return _around(share, middle, half, 0)


def _difference_of_shares(old: core.Array, new: core.Array) -> measure.Interval:
    """Agresti and Min's interval for pairs, which adds half an example to each of the four cases."""
    gained, lost, count = int((new & ~old).sum()), int((old & ~new).sum()), len(old) + 2
    half = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return _around((gained - lost) / len(old), (gained - lost) / count, half, -1)


def _bootstrapped(values: core.Array, count: int, least: float) -> measure.Interval:
    """Returns the first value, with an interval from the spread of the others, which are of resamples."""
    if count < 2:
        return measure.Interval(float(values[0]), None, None)
    half = measure.t_quantile(CONFIDENCE, min(count - 1, 1000)) * float(np.nanstd(values[1:]))
    return _around(float(values[0]), float(values[0]), half, least)


def _around(value: float, middle: float, half: float, least: float) -> measure.Interval:
    return measure.Interval(
        value, min(max(middle - half, least), value), max(min(middle + half, 1.0), value)
    )


def _mean(sums: core.Array, weights: core.Array) -> measure.Interval:
    """Returns a weighted mean. Its interval assumes independent examples, not independent values."""
    count, value = len(sums), float(sums.sum() / weights.sum())
    if count < 2 or not math.isfinite(value):
        return measure.Interval(value, None, None)
    error = math.sqrt(count * (sums - value * weights).var(ddof=1)) / float(weights.sum())
    half = measure.t_quantile(CONFIDENCE, min(count - 1, 1000)) * error
    return measure.Interval(value, value - half, value + half)


def _mapped(interval: measure.Interval, function: Callable[[float], float]) -> measure.Interval:
    low, high = (None if each is None else function(each) for each in (interval.low, interval.high))
    return measure.Interval(function(interval.value), low, high)


def judge(
    old: Scores, new: Scores, baseline: Evaluation, candidate: Evaluation, tolerance: float
) -> AccuracyChange:
    """Compares accuracy. A loss beyond the tolerance is a regression, unless it may be due to chance."""
    metric: Any = next(name for name in _IN_WORDS if getattr(baseline, name))
    was, now = (getattr(each, metric).value for each in (baseline, candidate))
    allowed, worse = (tolerance * was, 1) if metric == "rmse" else (tolerance, -1)
    form = ".4g" if metric == "rmse" else ".2%"
    if metric == "top1":
        difference = _difference_of_shares(old["top1"], new["top1"])
        before, after = old["prediction"], new["prediction"]
        differs = listed = before != after
        order = np.argsort(new["top1"].astype(int) - old["top1"], kind="stable")
    else:
        differs = listed = old["digest"] != new["digest"]
        if metric == "rmse":
            difference = _difference_of_errors(old, new, was, now)
            before, after = (np.sqrt(each["squared"] / each["weight"]) for each in (old, new))
        else:
            difference = _bootstrapped(new[metric] - old[metric], len(differs), -1)
            before, after = old["quality"], new["quality"]
            listed = after < before
        with np.errstate(invalid="ignore"):
            order = np.argsort(worse * (before - after), kind="stable")
    rows = order[listed[order]][: None if metric == "top1" else _MOST_ERRORS_LISTED]
    found = f"{_IN_WORDS[metric]} went from {was:{form}} to {now:{form}}"
    verdict = _verdict(difference, allowed, worse)
    limit = f"the tolerance of {100 * tolerance:g}%"
    reason = {
        "unchanged": f"{found}, which {limit} allows",
        "inconclusive": f"{found}, which is beyond {limit} but may be due to chance; use more examples",
    }.get(verdict, f"{found}, which is beyond {limit}")
    labels = old.get("label", np.full(len(differs), None))
    columns = (each[rows].tolist() for each in (old["index"], old["id"], labels, before, after))
    changed = tuple(
        ChangedExample(index, _as_text(name), *rest)
        for index, name, *rest in zip(*columns, strict=True)
    )
    agreement = float(1 - differs.mean())
    return AccuracyChange(
        verdict, reason, metric, difference, tolerance, agreement, changed, baseline, candidate
    )


def without_labels(change: AccuracyChange, *, is_same_model: bool) -> AccuracyChange:
    """Judges by agreement. Only for one model on two devices does disagreeing mean being wrong."""
    value = getattr(change.candidate, change.metric).value
    agreement = change.agreement if change.metric == "rmse" else value
    verdict: Verdict = "unchanged" if agreement >= 1 - change.tolerance - 1e-9 else "inconclusive"
    reason = f"it agrees with the baseline to {agreement:.2%}"
    if change.metric in ("map", "miou"):
        reason += f", by {_IN_WORDS[change.metric]}"
    if verdict != "unchanged":
        verdict = "regression" if is_same_model and change.verdict == "regression" else verdict
        reason += "" if is_same_model else "; only labels can tell which of them is right"
    return dataclasses.replace(
        change, verdict=verdict, reason=reason, agreement=agreement, labelled=False
    )


def _difference_of_errors(
    old: Scores, new: Scores, before: float, after: float
) -> measure.Interval:
    if not math.isfinite(before + after):
        return measure.Interval(after - before, None, None)
    # The difference of two roots is that of their squares, over their sum.
    squares = _mean(new["squared"] - old["squared"], old["weight"])
    return _mapped(squares, lambda value: value / (before + after or 1))


def _verdict(difference: measure.Interval, allowed: float, worse: int) -> Verdict:
    """`worse` is the sign of a difference that is a loss."""
    loss = worse * difference.value
    if not math.isfinite(loss):  # A model gave NaN.
        return "improvement" if loss < 0 else "regression"
    if abs(loss) <= allowed * (1 + 1e-9):
        return "unchanged"
    certain = (difference.low or 0) > 0 or (difference.high or 0) < 0
    if loss > 0:
        return "regression" if certain else "inconclusive"
    return "improvement" if certain else "unchanged"


def _as_text(name: object) -> str | None:
    if isinstance(name, bytes):
        return name.decode(errors="backslashreplace")
    return None if name is None else str(name)
