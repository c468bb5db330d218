"""Compares two models, or two files of results."""

import dataclasses
import os
import time
from collections.abc import Iterable
from typing import Any

from feedline import core
from feedline.edgetpu_bench import _evaluate
from feedline.edgetpu_bench._results import AccuracyChange, Comparison, Judgement, Run, warnings_of
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.gate import _accuracy, _baselines, _coral_rule, _gate, _outputs
from feedline.edgetpu_bench.gate._reference import Reference
from feedline.edgetpu_bench.model._examples import Examples
from feedline.edgetpu_bench.runner import _measuring
from feedline.edgetpu_bench.runner._measuring import Progress, Session, Subject

_MOST_PICTURES = 100


def compare(
    baseline: Path | Run,
    candidate: Path | Run,
    settings: Settings | None = None,
    *,
    data: Iterable[Any] | None = None,
    candidate_preprocess: Any = None,
    outputs: bool = False,
    output_tolerance: float | None = None,
    max_seconds: float = 16,
    progress: Progress | None = None,
    **overrides: Any,
) -> Comparison:
    """Decides whether a candidate model is slower or less accurate than a baseline.

    Give two models, or two stored results. Two models are timed alternately within each worker
    process, so that other load on the machine affects both equally. That is the more reliable
    comparison. With a `delegate` and the same file twice, the baseline runs on the CPU.

    Args:
        baseline: A `.tflite` file, a `Run`, a run's JSON file, or a CSV file of Coral's benchmark
            scripts.
        candidate: A `.tflite` file if the baseline is one, and otherwise a stored result. It can be
            a CSV file only if the baseline is one.
        settings: How the models are run, and the tolerances.
        data: A dataset or batches, as `evaluate` takes them. If given, the verdict also covers the two
            models' accuracy on them, or without labels how far they agree.
        candidate_preprocess: The candidate's preprocessing, if it is not the baseline's.
        outputs: Whether to give both models the same input and report how their outputs differ.
        output_tolerance: The largest accepted difference between the outputs, in dequantised
            values. A larger one is a regression. Setting it turns on `outputs`.
        max_seconds: While the timing verdict is inconclusive, more processes are run, up to this
            total time. Opening the device and evaluating `data` do not count.
        progress: A function that is called with a short description before each process starts.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The verdicts. If a worker fails to run one of two models, the verdict is `"regression"`, and
            the result's `measured` holds the error.
    """
    settings = Settings.of(settings, overrides)
    core.as_number("max_seconds", max_seconds, 0)
    if output_tolerance is not None:
        core.as_number("output_tolerance", output_tolerance, 0)
        outputs = True
    sides = (baseline, candidate)
    paths = [os.fspath(side) for side in sides if not isinstance(side, Run) and _is_model(side)]
    if not (paths or outputs or data is not None):
        return _of_results(baseline, candidate, settings)
    if len(paths) < 2:
        raise core.ArgumentError(
            "Give two models, or two result files; outputs and accuracy can be compared only between "
            "models. To compare a model with a result file, use `run MODEL --reference FILE`."
        )
    session, name = Session.start(settings), os.path.basename(paths[1])
    steps = candidate_preprocess or settings.preprocess
    new = Subject(f"candidate: {name}", paths[1:], dataclasses.replace(settings, preprocess=steps))
    on_cpu = settings.delegate and os.path.samefile(*paths)
    own = dataclasses.replace(settings, delegate=None, delegate_options=()) if on_cpu else settings
    old = Subject(f"baseline: {os.path.basename(paths[0])}", paths[:1], own)
    if on_cpu and old.tpu:
        raise core.ArgumentError(f"{name} is compiled for the Edge TPU, and cannot run on the CPU.")
    if outputs:
        _outputs.share_inputs(old, new)
    try:
        accuracy = None if data is None else _accuracy_of(old, new, Examples(data))
        judgement = _in_turns(old, new, settings, max_seconds, progress)
    except _measuring.WorkerError as error:
        culprit = old if error.model == os.path.abspath(paths[0]) and not on_cpu else new
        failed = dataclasses.replace(culprit.result(), trials=(), error=str(error), fault="runtime")
        judgement = Judgement(name, "regression", None, f"{failed.name} failed: {error}", True)
        return Comparison((judgement,), settings.tolerance, (), session.finish([failed]))
    if old.tpu and not new.tpu:
        reason = "the baseline runs on the Edge TPU, and the candidate is not compiled for one"
        new.warnings.append("The baseline ran on the Edge TPU, but this model ran on the CPU.")
        if not judgement.failed:
            judgement = _gate.doubted(judgement, reason)
    if outputs:
        judgement = _outputs.judge(judgement, old, new, output_tolerance)
    if accuracy:
        judgement = dataclasses.replace(judgement, accuracy=accuracy)
        if accuracy.verdict == "regression":
            judgement = judgement.failing(accuracy.reason)
        elif accuracy.verdict == "inconclusive" and not judgement.failed:
            judgement = _gate.doubted(judgement, accuracy.reason)
    measured = session.finish([old.result(), new.result()])
    return Comparison((judgement,), settings.tolerance, tuple(warnings_of(measured)), measured)


def _is_model(path: Path) -> bool:
    with core.storage_errors("read", path), open(path, "rb") as file:
        return file.read(8)[4:] == b"TFL3" or os.fspath(path).lower().endswith(".tflite")


def _of_results(baseline: Path | Run, candidate: Path | Run, settings: Settings) -> Comparison:
    old, new = (
        side if isinstance(side, Run) else _baselines.load_baseline(side, settings.encoding)
        for side in (baseline, candidate)
    )
    if isinstance(old, Reference):
        return _coral_rule.judge(old, new)
    if isinstance(new, Reference):
        raise core.ArgumentError(
            f"{new.path} is a CSV file, which has no samples. It can be the candidate only if the "
            "baseline is a CSV file too."
        )
    return _gate.stored(old, new, settings.tolerance)


def _accuracy_of(old: Subject, new: Subject, data: Examples) -> AccuracyChange:
    before, after = _evaluate.scored([(each.paths[0], each.settings) for each in (old, new)], data)
    for subject, found in ((old, before), (new, after)):
        subject.warnings = [*dict.fromkeys([*subject.warnings, *found.evaluation.warnings])]
    tolerance = new.settings.accuracy_tolerance
    change = _accuracy.judge(
        before.scores, after.scores, before.evaluation, after.evaluation, tolerance
    )
    if not before.reader.is_labelled:
        on_two_devices = old.settings.delegate != new.settings.delegate
        change = _accuracy.without_labels(change, is_same_model=on_two_devices)
    shown = change.changed[:_MOST_PICTURES]
    shown = tuple(dataclasses.replace(each, picture=data.thumbnail(each.index)) for each in shown)
    changed = shown + change.changed[_MOST_PICTURES:]
    return dataclasses.replace(change, changed=changed, class_names=before.reader.names)


def _in_turns(
    old: Subject, new: Subject, settings: Settings, max_seconds: float, progress: Progress | None
) -> Judgement:
    """Times both models in one process after another, until there is a verdict or time runs out."""
    name, started = os.path.basename(new.paths[0]), time.monotonic()
    with _measuring.bench([old, new], settings) as bench:
        while True:
            count = len(new.trials) + 1
            if progress:
                progress(f"{name}, process {count}")
            bench.measure(with_copy=False, yardstick=False)
            judgement = _gate.paired(name, old.trials, new.trials, settings.tolerance)
            opening = sum(trial.open_ms or 0 for trial in (old if old.tpu else new).trials) / 1000
            late = (time.monotonic() - started - opening) * (count + 1) / count > max_seconds
            if count >= settings.processes and (judgement.verdict != "inconclusive" or late):
                return judgement
