"""Decides whether a model has become slower."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from feedline import core, measure
from feedline.edgetpu_bench._results import Comparison, Judgement, ModelResult, Run, Trial, Verdict

# An interleaved comparison tests its interval after each process, so it needs a stricter level.
_PAIRED_CONFIDENCE = 0.99
_STORED_CONFIDENCE = 0.95

# Other load can only add time, so a low percentile is the most repeatable measure of a run.
_QUIET_PERCENTILE = 10

# A yardstick is a fixed workload that is timed beside the model. A process counts as undisturbed if
# its yardstick times are within this factor of the fastest in the run.
_CALM = 1.12

# In measurements, load on the same core that slowed a yardstick by x slowed a model by up to x ** 1.3.
_SENSITIVITY = 1.3


def paired(
    name: str, baseline: Sequence[Trial], candidate: Sequence[Trial], tolerance: float
) -> Judgement:
    """Judges two models that alternated within each process, by the ratios of adjacent blocks."""
    pairs = zip(baseline, candidate, strict=True)
    ratios = [float(np.median(new.block_medians() / old.block_medians())) for old, new in pairs]
    return _judged(name, measure.spread_interval(ratios, _PAIRED_CONFIDENCE), tolerance)


def stored(baseline: Run, candidate: Run, tolerance: float) -> Comparison:
    """Judges each model of a run against the same model in an earlier run."""
    old, new = (run.machine.hardware() for run in (baseline, candidate))
    warnings = [other_hardware(old, new)] if old != new else []
    found = {model.name: model for model in candidate.models}
    judgements = []
    for before in baseline.models:
        after = found.pop(before.name, None)
        if not (after and after.trials):
            judgements.append(unmeasured(before.name, after))
        elif not before.trials:
            reason = f"the baseline failed: {before.error}"
            judgements.append(Judgement(before.name, "inconclusive", None, reason, False))
        else:
            warnings += _differences(before, after)
            doubt = "the baseline is from other hardware" if old != new else _unlike(before, after)
            judgements.append(doubted(_stored_pair(before, after, tolerance), doubt))
    warnings += [f"{name} is not in the baseline, and is not judged." for name in found]
    return Comparison(tuple(judgements), tolerance, tuple(warnings), stored=(baseline, candidate))


def other_hardware(baseline: str | None, candidate: str) -> str:
    """Returns the warning for times from two kinds of machine."""
    return f"The baseline is from other hardware ({baseline}), and the candidate from {candidate}."


def unmeasured(name: str, model: ModelResult | None) -> Judgement:
    """Returns the failing verdict for a candidate that is missing or has no measurement."""
    reason = f"the candidate failed: {model.error}" if model else "it is missing from the candidate"
    return Judgement(name, "regression", None, reason, failed=True)


def doubted(judgement: Judgement, reason: str | None) -> Judgement:
    """Returns an inconclusive copy with this reason, unless the reason or the ratio is None."""
    if reason is None or judgement.ratio is None:
        return judgement
    return dataclasses.replace(judgement, verdict="inconclusive", failed=False, reason=reason)


def _stored_pair(before: ModelResult, after: ModelResult, tolerance: float) -> Judgement:
    """Judges by the undisturbed processes, or by all of them if that is inconclusive."""
    old, new = _levels(before.trials), _levels(after.trials)
    calm = _allowing_for_drift(before.name, _calm(old), _calm(new), tolerance)
    every = _allowing_for_drift(before.name, old, new, tolerance)
    return every if calm.verdict == "inconclusive" else calm


def _levels(trials: Sequence[Trial]) -> core.Array:
    """Returns a row for each process: a low percentile of its latency, and of each yardstick's time."""
    yardsticks = all(trial.yardstick_ms for trial in trials)
    blocks = (np.column_stack([t.block_medians(), *[t.yardstick_ms] * yardsticks]) for t in trials)
    return np.array([np.percentile(each, _QUIET_PERCENTILE, axis=0) for each in blocks])


def _calm(levels: core.Array) -> core.Array:
    yardsticks = levels[:, 1:]
    chosen: core.Array = levels[(yardsticks < _CALM * yardsticks.min(axis=0)).all(axis=1)]
    return chosen if len(chosen) else levels


def _allowing_for_drift(name: str, old: core.Array, new: core.Array, tolerance: float) -> Judgement:
    """Judges with an interval that is widened by the change in the machine's own speed."""
    plain = measure.ratio_interval(new[:, 0].tolist(), old[:, 0].tolist(), _STORED_CONFIDENCE)
    changes = np.log(new[:, 1:]).mean(axis=0) - np.log(old[:, 1:]).mean(axis=0)
    drifts = [1.0, *np.exp(changes).tolist()]
    low = plain.low and plain.low / max(drifts) ** _SENSITIVITY
    high = plain.high and plain.high / min(drifts) ** _SENSITIVITY
    drift = max(drifts, key=lambda each: abs(math.log(each)))
    judgement = _judged(name, measure.Interval(plain.value, low, high), tolerance)
    if judgement.verdict == "inconclusive" and abs(drift - 1) > tolerance / 2:
        reason = (
            "the machine's own speed drifted between the runs: the time of a fixed workload changed "
            f"by {drift - 1:+.0%}. Give both model files to `feedline edgetpu compare` instead"
        )
        judgement = dataclasses.replace(judgement, reason=reason)
    return dataclasses.replace(judgement, drift=drift)


def _unlike(before: ModelResult, after: ModelResult) -> str | None:
    old, new = before.setup, after.setup
    if any(old.get(key) != new.get(key) for key in ("delegate_sha256", "delegate_options")):
        return "the baseline was measured with another delegate or options. Measure it again"
    if before.placement != "cpu" and after.placement == "cpu":
        return "the baseline ran on the Edge TPU, and this model is not compiled for one"
    if "dynamic" in after.setup and before.setup.get("inputs") != after.setup.get("inputs"):
        return "the baseline was measured on inputs of another size"
    for key in ("libedgetpu", "libedgetpu_sha256"):
        if key in old and key in new and old[key] != new[key]:
            return (
                f"the baseline was measured with another build of libedgetpu (clock {old.get('clock')}, "
                f"and now {new.get('clock')}). Use the same library, or measure the baseline again"
            )
    if "clock_asked" in new and new["clock_asked"] == old.get("clock"):
        return f"the baseline's clock was {old['clock']}, which this libedgetpu does not allow"
    return None


def _differences(before: ModelResult, after: ModelResult) -> list[str]:
    old, new = ({**model.setup, "placement": model.placement} for model in (before, after))
    changes = [
        f"{key} was {old[key]} and is {new[key]}"
        for key in old
        if key in new and old[key] not in (new[key], "default")
    ]
    return [f"{before.name}: {'; '.join(changes)}."] if changes else []


def _judged(name: str, ratio: measure.Interval, tolerance: float) -> Judgement:
    low, high, bound = ratio.low or 0, ratio.high or math.inf, f"{100 * tolerance:g}%"
    verdict: Verdict
    if low > 1 + tolerance:
        verdict, reason = "regression", f"slower by more than {bound}"
    elif high < 1 - tolerance:
        verdict, reason = "improvement", f"faster by more than {bound}"
    elif low >= 1 - tolerance and high <= 1 + tolerance:
        verdict, reason = "unchanged", f"within {bound}"
    else:
        reason = f"the timings are too noisy to tell whether the change is within {bound}"
        verdict, reason = "inconclusive", f"{reason}; raise --processes, or use a quieter machine"
    failed = verdict == "regression"
    return Judgement(name, verdict, ratio.value, reason, failed, ratio.low, ratio.high)
