"""Compares two models, or two files of results."""

import dataclasses
import os
import time
from typing import Any

from feedline import core
from feedline.edgetpu_bench._results import Comparison, Judgement, Run
from feedline.edgetpu_bench._settings import Path, Settings, check_positive
from feedline.edgetpu_bench.gate import _baselines, _gate, _old_gate, _outputs
from feedline.edgetpu_bench.gate._reference import Reference
from feedline.edgetpu_bench.runner import _measuring
from feedline.edgetpu_bench.runner._measuring import Progress, Session, Subject


def compare(
    baseline: Path | Run,
    candidate: Path | Run,
    settings: Settings | None = None,
    *,
    outputs: bool = False,
    output_tolerance: float | None = None,
    max_seconds: float = 16,
    progress: Progress | None = None,
    **overrides: Any,
) -> Comparison:
    """Says whether the candidate is slower than the baseline.

    Args:
        baseline: A model; or a Run, its result file, or a CSV file of the old benchmark.
        candidate: The same. Two models take turns within each process, which cancels the machine's noise.
        settings: How models are run, and the tolerance.
        outputs: Whether to give two models the same input, and say how their outputs differ.
        output_tolerance: Implies `outputs`. A larger difference than this is a regression.
        max_seconds: While two models are inconclusive, more processes measure them, up to this time in all.
        progress: Is told of each process.
        **overrides: Fields of `Settings`.

    Returns:
        The verdicts. If one of two models could not be run, it fails, and `measured` has the error.
    """
    settings = Settings.of(settings, overrides)
    check_positive("max_seconds", max_seconds, or_zero=True)
    if output_tolerance is not None:
        check_positive("output_tolerance", output_tolerance, or_zero=True)
        outputs = True
    models = [
        os.fspath(side)
        for side in (baseline, candidate)
        if not isinstance(side, Run) and _is_model(side)
    ]
    if len(models) == 2:
        return _interleaved(models, settings, outputs, output_tolerance, max_seconds, progress)
    if models or outputs:
        raise core.ArgumentError(
            "Give two models, or two result files; outputs can be compared only between models. To hold "
            "a model against a result file, use `run MODEL --reference FILE`."
        )
    old, new = (
        side if isinstance(side, Run) else _baselines.load_baseline(side)
        for side in (baseline, candidate)
    )
    if isinstance(old, Reference):
        return (
            _old_gate.judge_files(old, new)
            if isinstance(new, Reference)
            else _old_gate.judge(old, new)
        )
    if isinstance(new, Reference):
        raise core.ArgumentError(
            f"{new.path} has no samples, so it can be the candidate only against another CSV file."
        )
    return _gate.stored(old, new, settings.tolerance)


def _is_model(path: Path) -> bool:
    with core.storage_errors("read", path), open(path, "rb") as file:
        return file.read(8)[4:] == b"TFL3" or os.fspath(path).lower().endswith(".tflite")


def _interleaved(
    paths: list[str],
    settings: Settings,
    outputs: bool,
    output_tolerance: float | None,
    max_seconds: float,
    progress: Progress | None,
) -> Comparison:
    session, started = Session.start(settings), time.monotonic()
    name = os.path.basename(paths[1])
    roles = ("baseline", "candidate")
    old, new = (
        Subject(f"{role}: {os.path.basename(path)}", [path], settings)
        for role, path in zip(roles, paths, strict=True)
    )
    if outputs:
        _outputs.share_inputs(old, new)
    with _measuring.bench([old, new], settings) as bench:
        while True:
            if progress:
                progress(f"{name}, process {len(new.trials) + 1}")
            try:
                bench.measure(with_copy=False, yardstick=False)
            except _measuring.WorkerError as error:
                culprit = old if error.model == os.path.abspath(paths[0]) else new
                failed = dataclasses.replace(
                    culprit.result(), trials=(), error=str(error), fault="runtime"
                )
                judgement = Judgement(
                    name, "regression", None, f"{failed.name} failed: {error}", failed=True
                )
                return Comparison((judgement,), settings.tolerance, (), session.finish([failed]))
            judgement, count = (
                _gate.paired(name, old.trials, new.trials, settings.tolerance),
                len(new.trials),
            )
            next_end = (time.monotonic() - started) * (count + 1) / count
            if count >= settings.processes and (
                judgement.verdict != "inconclusive" or next_end > max_seconds
            ):
                break
    if old.tpu and not new.tpu:
        reason = "the baseline runs on the Edge TPU, and the candidate is not compiled for one"
        new.warnings.append("The baseline runs on the Edge TPU, and this is a CPU time.")
        if not judgement.failed:
            judgement = judgement.doubted(reason)
    if outputs:
        judgement = _outputs.judge(judgement, old, new, output_tolerance)
    measured = session.finish([old.result(), new.result()])
    warnings = [
        *measured.warnings,
        *(f"{each.name}: {warning}" for each in measured.models for warning in each.warnings),
    ]
    return Comparison((judgement,), settings.tolerance, tuple(warnings), measured)
