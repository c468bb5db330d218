"""Decides whether a model has become slower."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from feedline import measure
from feedline.edgetpu_bench._results import Comparison, Judgement, ModelResult, Run, Trial, Verdict

# An interleaved comparison looks at its interval after each process, so it needs a stricter level.
_PAIRED_CONFIDENCE = 0.99
_STORED_CONFIDENCE = 0.95

# Other work only ever adds time, so the quickest blocks of a run repeat best in another.
_QUIET_PERCENTILE = 10


def paired(
    name: str, baseline: Sequence[Trial], candidate: Sequence[Trial], tolerance: float
) -> Judgement:
    """Judges models that took turns within each process. Each block is held against its neighbour."""
    pairs = zip(baseline, candidate, strict=True)
    ratios = [float(np.median(new.block_medians() / old.block_medians())) for old, new in pairs]
    return _judged(name, measure.spread_interval(ratios, _PAIRED_CONFIDENCE), tolerance)


def stored(baseline: Run, candidate: Run, tolerance: float) -> Comparison:
    """Judges each model of one run against another's, made at another time."""
    warnings = []
    old, new = (run.machine.hardware() for run in (baseline, candidate))
    if old != new:
        warnings.append(
            f"The baseline is from other hardware ({old}), and the candidate from {new}."
        )
    found = {model.name: model for model in candidate.models}
    judgements = []
    for before in baseline.models:
        after = found.pop(before.name, None)
        judgement = unmeasured(before.name, after) or _stored_pair(before, after, tolerance)
        if judgement.ratio is not None and after:
            warnings += _differences(before, after)
            if old != new:
                reason = "the baseline is from other hardware"
                judgement = dataclasses.replace(
                    judgement, verdict="inconclusive", failed=False, reason=reason
                )
        judgements.append(judgement)
    warnings += [f"{name} is not in the baseline, and is not judged." for name in found]
    return Comparison(tuple(judgements), tolerance, tuple(warnings))


def unmeasured(name: str, candidate: ModelResult | None) -> Judgement | None:
    """Fails a model of which the candidate has no measurement."""
    if candidate and candidate.trials:
        return None
    reason = (
        f"the candidate failed: {candidate.error}"
        if candidate
        else "it is missing from the candidate"
    )
    return Judgement(name, "regression", None, reason, failed=True)


def _stored_pair(before: ModelResult, after: ModelResult | None, tolerance: float) -> Judgement:
    """The machine's own speed may have drifted, so a verdict must hold both with and without that."""
    assert after
    if not before.trials:
        return Judgement(
            before.name, "inconclusive", None, f"the baseline failed: {before.error}", False
        )
    (old, old_machine), (new, new_machine) = _levels(before.trials), _levels(after.trials)
    plain = measure.ratio_interval(new, old, _STORED_CONFIDENCE)
    judgement = _judged(before.name, plain, tolerance)
    if not (old_machine and new_machine):
        return judgement
    relative = measure.ratio_interval(
        np.divide(new, new_machine).tolist(),
        np.divide(old, old_machine).tolist(),
        _STORED_CONFIDENCE,
    )
    drift = plain.value / relative.value
    if judgement.verdict in ("inconclusive", _verdict(relative, tolerance)):
        return dataclasses.replace(judgement, drift=drift)
    reason = (
        f"the machine's own speed drifted by {drift - 1:+.1%} between the runs, or was unsteady; "
        "compare the two models interleaved"
    )
    return dataclasses.replace(
        judgement, verdict="inconclusive", failed=False, reason=reason, drift=drift
    )


def _levels(trials: Sequence[Trial]) -> tuple[list[float], list[float]]:
    """Returns each process's latency at its quiet moments, and its yardstick's."""
    model = [float(np.percentile(trial.block_medians(), _QUIET_PERCENTILE)) for trial in trials]
    if not all(trial.yardstick_ms for trial in trials):
        return model, []
    return model, [float(np.percentile(trial.yardstick_ms, _QUIET_PERCENTILE)) for trial in trials]


def _differences(before: ModelResult, after: ModelResult) -> list[str]:
    old, new = ({**model.setup, "placement": model.placement} for model in (before, after))
    changes = [
        f"{key} was {old.get(key)} and is {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    return [f"{before.name}: {'; '.join(changes)}."] if changes else []


def _verdict(ratio: measure.Interval, tolerance: float) -> Verdict:
    low, high = ratio.low or 0, ratio.high or math.inf
    if low > 1 + tolerance:
        return "regression"
    if high < 1 - tolerance:
        return "improvement"
    return "unchanged" if low >= 1 - tolerance and high <= 1 + tolerance else "inconclusive"


def _judged(name: str, ratio: measure.Interval, tolerance: float) -> Judgement:
    verdict, bound = _verdict(ratio, tolerance), f"{100 * tolerance:g}%"
    reasons = {
        "regression": f"slower by more than {bound}",
        "improvement": f"faster by more than {bound}",
        "unchanged": f"within {bound}",
        "inconclusive": f"the interval reaches across {bound}; use more processes, or a quieter machine",
    }
    return Judgement(
        name, verdict, ratio.value, reasons[verdict], verdict == "regression", ratio.low, ratio.high
    )
