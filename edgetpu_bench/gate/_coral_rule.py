"""The 30% rule of Coral's benchmark scripts, which applies when the baseline is one of their CSV files."""

import os

from feedline.edgetpu_bench._results import Comparison, Judgement, ModelResult, Run, Verdict
from feedline.edgetpu_bench.gate import _gate
from feedline.edgetpu_bench.gate._reference import Reference, Row

TOLERANCE = 0.3


def mean_ms(model: ModelResult, family: str) -> float | None:
    """Returns the mean as Coral's scripts define it. Only the "inference" family omits the input copy."""
    latency = (family != "inference" and model.latency_with_copy) or model.latency
    return latency.mean.value if latency else None


def judge(reference: Reference, candidate: Run | Reference) -> Comparison:
    """Applies the rule: a mean more than 30% from the reference fails, on either side."""
    run, models, warnings, doubt = None, {}, [*reference.warnings], None
    times: dict[str, float | None]
    if isinstance(candidate, Run):
        run, machine, emulated = candidate, candidate.machine.name, candidate.machine.emulated
        models = {model.name: model for model in run.models}
        times = {name: mean_ms(model, reference.family) for name, model in models.items()}
        if reference.family == "imprinting" and "inference" not in os.path.basename(reference.path):
            doubt = "an imprinting reference holds training times, not inference times"
    else:
        machine, emulated = candidate.machine or "", candidate.emulated
        times = {row.name: row.milliseconds for row in candidate.rows}
        warnings += [each for each in candidate.warnings if each not in warnings]
    if machine and reference.machine not in (None, machine):
        warnings.append(_gate.other_hardware(reference.machine, machine))
    if emulated or reference.emulated:
        doubt = "the processor is emulated"
    rows = reference.rows
    found = [_judged(row, times.get(row.name), models.get(row.name), doubt) for row in rows]
    return Comparison(tuple(found), TOLERANCE, tuple(warnings), stored=(None, run))


def _judged(
    row: Row, time: float | None, model: ModelResult | None, doubt: str | None
) -> Judgement:
    if time is None:
        return _gate.unmeasured(row.name, model)
    for_tpu = any("edgetpu" in os.path.basename(name).lower() for name in row.models)
    if for_tpu and model and model.placement == "cpu":
        doubt = "the reference was measured on an Edge TPU, and this model is not compiled for one"
    verdict = verdict_for(ratio := time / row.milliseconds)
    side = "within" if verdict == "unchanged" else "outside"
    reason = f"{time:.4g} ms is {side} {TOLERANCE:.0%} of the reference's {row.milliseconds:g} ms"
    return _gate.doubted(Judgement(row.name, verdict, ratio, reason, verdict != "unchanged"), doubt)


def verdict_for(ratio: float) -> Verdict:
    """Returns the rule's verdict on a time divided by the reference's."""
    if ratio > 1 + TOLERANCE:
        return "regression"
    return "improvement" if ratio < 1 - TOLERANCE else "unchanged"
