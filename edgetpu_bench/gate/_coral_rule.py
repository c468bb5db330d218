"""The 30% rule of Coral's benchmark scripts, which applies when the baseline is one of their CSV files."""

import os
from collections.abc import Sequence

from feedline.edgetpu_bench._results import Comparison, Judgement, ModelResult, Run, Verdict
from feedline.edgetpu_bench.gate import _gate
from feedline.edgetpu_bench.gate._reference import Reference, Row

TOLERANCE = 0.3


def mean_ms(model: ModelResult, family: str) -> float | None:
    """Returns the mean as Coral's scripts define it. Only the "inference" family omits the input copy."""
    latency = (family != "inference" and model.latency_with_copy) or model.latency
    return latency.mean.value if latency else None


def judge(reference: Reference, run: Run) -> Comparison:
    """Applies the rule: a mean more than 30% from the reference fails, on either side."""
    warnings, doubt = list(reference.warnings), None
    if reference.machine not in (None, run.machine.name):
        warnings.append(
            f"The reference is from other hardware ({reference.machine}). This machine is {run.machine.name}."
        )
    if run.machine.emulated or reference.emulated:
        doubt = "the processor is emulated"
    elif reference.family == "imprinting" and "inference" not in os.path.basename(reference.path):
        doubt = "an imprinting reference holds training times, not inference times"
    found = {model.name: model for model in run.models}
    judgements = [
        _judged(row, found.get(row.name), reference.family, doubt) for row in reference.rows
    ]
    return Comparison(tuple(judgements), TOLERANCE, tuple(warnings), stored=(None, run))


def judge_files(baseline: Reference, candidate: Reference) -> Comparison:
    """Applies the same rule to two CSV files."""
    found = {row.name: row.milliseconds for row in candidate.rows}
    judgements = [
        _by_rule(row, found[row.name]) if row.name in found else _gate.unmeasured(row.name, None)
        for row in baseline.rows
    ]
    other = (
        None not in (baseline.machine, candidate.machine) and baseline.machine != candidate.machine
    )
    warnings = [
        f"The baseline is from other hardware ({baseline.machine}), and the candidate from "
        f"{candidate.machine}."
    ] * other
    warnings += dict.fromkeys(baseline.warnings + candidate.warnings)
    doubt = "the processor is emulated" if baseline.emulated or candidate.emulated else None
    return Comparison(
        tuple(_gate.doubted(each, doubt) for each in judgements if each), TOLERANCE, tuple(warnings)
    )


def _judged(row: Row, model: ModelResult | None, family: str, doubt: str | None) -> Judgement:
    if failure := _gate.unmeasured(row.name, model):
        return failure
    assert model
    judgement = _by_rule(row, mean_ms(model, family) or 0)
    if model.placement == "cpu" and _named_for_tpu(row.models):
        doubt = "the reference was measured on an Edge TPU, and this model is not compiled for one"
    return _gate.doubted(judgement, doubt)


def _named_for_tpu(names: Sequence[str]) -> bool:
    return any("edgetpu" in os.path.basename(name).lower() for name in names)


def verdict_for(ratio: float) -> Verdict:
    """Returns the rule's verdict on a time divided by the reference's."""
    if ratio > 1 + TOLERANCE:
        return "regression"
    return "improvement" if ratio < 1 - TOLERANCE else "unchanged"


def _by_rule(row: Row, milliseconds: float) -> Judgement:
    ratio = milliseconds / row.milliseconds
    verdict = verdict_for(ratio)
    side = "within" if verdict == "unchanged" else "outside"
    reason = f"{milliseconds:.4g} ms is {side} {TOLERANCE:.0%} of the reference's {row.milliseconds:g} ms"
    return Judgement(row.name, verdict, ratio, reason, failed=verdict != "unchanged")
