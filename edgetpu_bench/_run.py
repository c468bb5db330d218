"""Measures models, and holds them against a reference."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from feedline import core
from feedline.edgetpu_bench import _baselines, _gate, _measuring, _old_gate, _reference
from feedline.edgetpu_bench._measuring import Progress, Session, Subject
from feedline.edgetpu_bench._reference import Reference
from feedline.edgetpu_bench._results import ModelResult, Run
from feedline.edgetpu_bench._settings import Path, Settings, indexed


@dataclasses.dataclass(frozen=True)
class _Entry:
    """A subject that is yet to be read. `image` is what a reference says that it is fed."""

    name: str
    paths: tuple[str, ...]
    image: str | None = None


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
    """Measures each model in fresh processes. One that fails has an `error`, and the others still run.

    Args:
        models: The .tflite files. If there are none, those that `reference` lists.
        settings: How they are run.
        reference: A result file, a CSV file of the old benchmark, or a folder of those. The result then
            has a `comparison`.
        models_dir: Where the models are. By default where a result file says, or beside the reference.
        in_turn: Whether to time the models one after the other too, for the cost of switching.
        progress: Is told each model's name as its turn comes.
        **overrides: Fields of `Settings`.
    """
    settings = Settings.of(settings, overrides)
    session = Session.start(settings)
    given = [
        os.fspath(path) for path in ([models] if isinstance(models, str | os.PathLike) else models)
    ]
    if reference is not None:
        reference = _baselines.for_machine(reference, session.machine.name)
    baseline = None if reference is None else _baselines.load_baseline(reference)
    if given:
        entries = _named(
            [
                path if os.path.exists(path) else os.path.join(models_dir or "", path)
                for path in given
            ]
        )
        if isinstance(baseline, Reference):
            entries, baseline = _within(baseline, entries)
    elif baseline is not None and reference is not None:
        entries = _listed(
            baseline, os.fspath(models_dir) if models_dir else None, os.path.dirname(reference)
        )
    else:
        raise core.ArgumentError(
            "There is nothing to run. Give .tflite files, or a reference that lists some."
        )
    if in_turn:
        alone = [entry for entry in entries if len(entry.paths) == 1]
        if len(alone) < 2:
            raise core.ArgumentError("in_turn needs two models or more.")
        turn = _Entry(
            ",".join(entry.name for entry in alone), tuple(entry.paths[0] for entry in alone)
        )
        entries += [turn] * (turn.name not in [entry.name for entry in entries])
    results: list[ModelResult] = []
    for entry in entries:
        if progress:
            progress(entry.name)
        results += _measured(entry, settings)
    result = session.finish([_with_switch_cost(each, results) for each in results])
    if isinstance(baseline, Reference):
        return dataclasses.replace(
            result, comparison=_old_gate.judge(baseline, result), reference=baseline.path
        )
    if baseline is not None:
        comparison = _gate.stored(baseline, result, settings.tolerance)
        return dataclasses.replace(
            result, comparison=comparison, reference=os.fspath(reference or "")
        )
    return result


def _named(paths: list[str]) -> list[_Entry]:
    """A model goes by its file's name, unless two files share one."""
    paths = list(dict.fromkeys(paths))
    names = [os.path.basename(path) for path in paths]
    return [
        _Entry(name if name and names.count(name) == 1 else path, (path,))
        for name, path in zip(names, paths, strict=True)
    ]


def _within(reference: Reference, given: list[_Entry]) -> tuple[list[_Entry], Reference]:
    """Returns the reference's rows of the models given, each of which it must list."""
    paths = {entry.name: entry.paths[0] for entry in given}
    rows = [
        row for row in reference.rows if all(os.path.basename(name) in paths for name in row.models)
    ]
    for name in paths.keys() - {os.path.basename(name) for row in rows for name in row.models}:
        known = {name for row in reference.rows for name in row.models}
        raise core.UnknownNameError(
            f"{reference.path} has no time for {name}. {core.did_you_mean(name, known)}"
        )
    entries = []
    for row in rows:
        files = tuple(paths[os.path.basename(name)] for name in row.models)
        entries.append(_Entry(row.name, files, _image(reference, row, os.path.dirname(files[0]))))
    return entries, dataclasses.replace(reference, rows=tuple(rows))


def _listed(baseline: Run | Reference, folder: str | None, beside: str) -> list[_Entry]:
    if isinstance(baseline, Reference):
        root = folder or (
            beside if os.path.exists(os.path.join(beside, baseline.rows[0].models[0])) else ""
        )
        return [
            _Entry(
                row.name,
                tuple(os.path.join(root, name) for name in row.models),
                _image(baseline, row, root),
            )
            for row in baseline.rows
        ]

    def found(path: str) -> str:
        return (
            path
            if folder is None and os.path.exists(path)
            else os.path.join(folder or beside, os.path.basename(path))
        )

    # Several devices at once are measured with their model, when the settings ask for them.
    return [
        _Entry(model.name, tuple(map(found, model.paths)))
        for model in baseline.models
        if model.speedup is None
    ]


def _image(reference: Reference, row: _reference.Row, folder: str) -> str | None:
    return (
        os.path.join(folder, row.detail) if row.detail and reference.detail != "DATA_SET" else None
    )


def _measured(entry: _Entry, settings: Settings) -> list[ModelResult]:
    """Returns a subject's result, and one more if several devices are to run it at once."""
    results: list[ModelResult] = []
    name, subject = entry.name, None
    try:
        lacking = entry.image and not settings.inputs and not os.path.exists(entry.image)
        if entry.image and not (lacking or settings.inputs):
            settings = dataclasses.replace(settings, inputs=[entry.image])
        subject = Subject(name, entry.paths, settings)
        if lacking:
            subject.warnings.append(f"{entry.image} is not there, so the input is random.")
        devices = indexed("" if settings.device in (None, "cpu", "all") else settings.device or "")
        with _measuring.bench([subject], dataclasses.replace(settings, device=devices[0])) as bench:
            for _ in range(settings.processes):
                bench.measure()
            results.append(subject.result())
            if (
                subject.tpu
                and len(devices := bench.devices() if settings.device == "all" else devices) > 1
            ):
                subject.name, subject.trials = f"{name} on {len(devices)} devices", []
                for _ in range(settings.processes):
                    bench.measure_together(devices)
                alone, together = (
                    each.latency.per_second
                    for each in (results[0], subject.result())
                    if each.latency
                )
                results.append(subject.result(speedup=len(devices) * together / alone))
    except core.FeedlineError as error:
        known = (
            subject.result()
            if subject
            else ModelResult(name, tuple(map(os.path.abspath, entry.paths)))
        )
        message = str(error)
        if isinstance(error, core.NotFoundError) and not all(map(os.path.exists, entry.paths)):
            message += " If the models are in another folder, name it with --models_dir."
        results.append(
            dataclasses.replace(
                known,
                trials=(),
                error=message,
                fault="runtime" if isinstance(error, core.DeviceError) else "input",
            )
        )
    return results


def _with_switch_cost(result: ModelResult, everything: list[ModelResult]) -> ModelResult:
    alone = (
        {
            each.paths[0]: each.latency
            for each in everything
            if len(each.paths) == 1 and each.speedup is None
        }
        if len(result.paths) > 1
        else {}
    )
    parts = [latency.p50.value for path in result.paths if (latency := alone.get(path))]
    if len(parts) < len(result.paths) or not result.latency:
        return result
    return dataclasses.replace(result, switch_cost_ms=result.latency.p50.value - sum(parts))
