"""Measures models, and compares them with a stored baseline."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from feedline import core
from feedline.edgetpu_bench._results import Comparison, ModelResult, Run
from feedline.edgetpu_bench._settings import Path, Settings, indexed
from feedline.edgetpu_bench.gate import _baselines, _coral_rule, _entries, _gate
from feedline.edgetpu_bench.gate._entries import Entry
from feedline.edgetpu_bench.gate._reference import Reference
from feedline.edgetpu_bench.runner import _measuring
from feedline.edgetpu_bench.runner._measuring import Interrupted, Progress, Session, Subject


def run(
    models: Path | Sequence[Path] = (),
    settings: Settings | None = None,
    *,
    reference: Path | None = None,
    models_dir: Path | None = None,
    in_turn: bool = False,
    progress: Progress | None = None,
    **overrides: Any,
) -> Run:
    """Measures the latency of each model, in fresh worker processes.

    Args:
        models: One or more `.tflite` files. By default, those that `reference` lists.
        settings: How the models are run.
        reference: A baseline to compare with: a run's JSON file, a CSV file of Coral's benchmark
            scripts, or a folder that has such a file for this machine.
        models_dir: The folder that holds the models. By default a baseline's models are looked for
            beside it, and then at the paths that it records.
        in_turn: Whether to also run the models one after another in a loop, to measure the cost of
            switching between them.
        progress: A function that is called with each model's name before it is measured.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The measurements, with a `comparison` if there is a `reference`. A model that cannot be run
            has an `error`, and does not stop the others.

    Raises:
        Interrupted: After Ctrl-C. It holds the models that were finished.
    """
    settings = Settings.of(settings, overrides)
    session = Session.start(settings)
    given = [os.fspath(m) for m in ([models] if isinstance(models, str | os.PathLike) else models)]
    folder = os.fspath(models_dir) if models_dir else None
    entries, baseline = _entries.of_files(given, folder), None
    if reference is not None:
        path = os.fspath(_baselines.for_machine(reference, session.machine.name))
        baseline = _baselines.load_baseline(path, settings.encoding)
        listed = _entries.of_baseline(baseline, folder, os.path.dirname(path))
        entries = _entries.within(listed, entries, path) if given else listed
    if not entries:
        raise core.ArgumentError(
            "There is nothing to run. Give .tflite files, or a reference that lists some."
        )
    results: list[ModelResult] = []
    try:
        for entry in _entries.in_turn(entries) if in_turn else entries:
            if progress:
                progress(entry.name)
            results += _measured(entry, settings)
    except KeyboardInterrupt:
        raise Interrupted(session.finish(results)) from None
    result = session.finish([_with_switch_cost(each, results) for each in results])
    if baseline is None:
        return result
    found = _judged(baseline, result, settings)
    return dataclasses.replace(result, reference=path, comparison=found, encoding=settings.encoding)


def _judged(baseline: Run | Reference, result: Run, settings: Settings) -> Comparison:
    """Judges only the models that were run. The baseline may list more."""
    names = {model.name for model in result.models}
    if isinstance(baseline, Run):
        models = tuple(model for model in baseline.models if model.name in names)
        baseline = dataclasses.replace(baseline, models=models)
        return _gate.stored(baseline, result, settings.tolerance)
    rows = tuple(row for row in baseline.rows if row.name in names)
    found = _coral_rule.judge(dataclasses.replace(baseline, rows=rows), result)
    if settings.tolerance == Settings.tolerance:
        return found
    unused = "--tolerance is ignored: against a CSV file the tolerance is always 30%."
    return dataclasses.replace(found, warnings=(*found.warnings, unused))


def _measured(entry: Entry, settings: Settings) -> list[ModelResult]:
    """Returns a subject's result, and one more if several devices are to run it at once."""
    results: list[ModelResult] = []
    name, subject = entry.name, None
    try:
        settings = entry.settings(settings)
        subject = Subject(name, entry.paths, settings)
        if entry.image and not settings.inputs:
            subject.warnings.append(f"{entry.image} was not found, so the input is random.")
        devices = indexed(settings.device)
        with _measuring.bench([subject], dataclasses.replace(settings, device=devices[0])) as bench:
            for _ in range(settings.processes):
                bench.measure()
            results.append(subject.result())
            named = None if settings.device == "all" else devices
            if subject.tpu and len(devices := bench.distinct(named)) > 1:
                subject.name, subject.trials = f"{name} on {len(devices)} devices", []
                for _ in range(settings.processes):
                    bench.measure_together(devices)
                rates = [r.latency.per_second for r in (results[0], subject.result()) if r.latency]
                speedup = len(devices) * rates[1] / rates[0]
                results.append(subject.result(speedup=speedup))
    except core.FeedlineError as error:
        message, paths = str(error), tuple(map(os.path.abspath, entry.paths))
        if isinstance(error, core.NotFoundError) and not all(map(os.path.exists, paths)):
            message += " If the models are in another folder, name it with --models_dir."
        fault: Any = "runtime" if isinstance(error, core.DeviceError) else "input"
        known = subject.result() if subject else ModelResult(name, paths)
        results.append(dataclasses.replace(known, trials=(), error=message, fault=fault))
    return results


def _with_switch_cost(result: ModelResult, everything: list[ModelResult]) -> ModelResult:
    if len(result.paths) < 2 or not result.latency:
        return result
    alone = {each.paths: each.latency for each in everything if each.speedup is None}
    parts = [latency.p50.value for path in result.paths if (latency := alone.get((path,)))]
    if len(parts) < len(result.paths):
        return result
    return dataclasses.replace(result, switch_cost_ms=result.latency.p50.value - sum(parts))
