"""Results as tables of text, for a terminal or a page."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from feedline import measure
from feedline.edgetpu_bench._results import (
    AccuracyChange,
    Comparison,
    Evaluation,
    Judgement,
    Latency,
    ModelResult,
    Picture,
    Run,
    parts_of,
    warnings_of,
)
from feedline.edgetpu_bench._soak import Period, Soak

_PERIOD_HEADER = ["Seconds", "Inferences", "p50 ms", "p99 ms", "CPU C", "TPU C"]
_CHANGES_ON_A_TERMINAL = 10
_WIDEST_INTERVAL = 5  # Bounds that differ by more than this factor say nothing.
_METRICS = {
    "top1": "Top-1",
    "top5": "Top-5",
    "rmse": "RMSE",
    "mae": "MAE",
    "map": "mAP",
    "map50": "mAP at 0.5",
    "miou": "Mean IoU",
}
_CHANGES = {
    "top1": "top class changed",
    "rmse": "RMSE grew most",
    "map": "recall fell most",
    "miou": "mean IoU fell most",
}


class Section(NamedTuple):
    """A heading, a table whose first row is its header, and remarks."""

    heading: str
    rows: list[list[str]]
    remarks: list[str]


def as_text(result: Run | Comparison | Evaluation | Soak | Sequence[Picture]) -> str:
    """Returns a result as the text that the command prints. A verdict, if there is one, comes last."""
    if isinstance(result, Soak):
        sections = [of_soak(result)]
    elif isinstance(result, Sequence):
        sections = [*map(_of_picture, result)]
    elif isinstance(result, Evaluation):
        heading = f"{result.name}, on {result.placement}: {result.examples:,} examples"
        rows = [["", "value", "95% interval"]]
        rows += [[name, *_figure(each, name)] for name, each in _figures(result).items()]
        sections = [Section(heading, rows, _warnings(result.warnings))]
    else:
        run, comparison = parts_of(result)
        sections = [*map(of_model, run.models)] if run else []
        sections += [Section(machine_of(run), [], _warnings(run.warnings))] if run else []
        if comparison:
            for each in comparison.models:
                if each.accuracy:
                    sections += of_accuracy(each.accuracy, _CHANGES_ON_A_TERMINAL)
            said = warnings_of(run) if run else []
            header = ["Model", *verdict_header(comparison)]
            rows = [header, *([each.name, *verdict_row(each)] for each in comparison.models)]
            remarks = _warnings([each for each in comparison.warnings if each not in said])
            sections.append(Section(verdict_of(comparison), rows, reasons_of(comparison) + remarks))
    blocks = []
    for heading, rows, remarks in sections:
        table = measure.table(rows[0], rows[1:]).split("\n") if rows else []
        blocks.append("\n  ".join([heading, *table, *remarks]))
    return "\n\n".join(blocks)


def _of_picture(picture: Picture) -> Section:
    boxes = picture.task == "detection"
    score = "Share of pixels" if picture.task == "segmentation" else "Score"
    rows = [["Class", "Id", score, *["ymin", "xmin", "ymax", "xmax"] * boxes]]
    for each in picture.predictions:
        edges = (str(round(edge)) for edge in each.box or ())
        rows.append([each.name or "-", str(each.id), f"{each.score:.3f}", *edges])
    remarks = ["No score reaches the threshold."] * (not picture.predictions)
    remarks += [f"Drawn in {picture.drawn}"] * bool(picture.drawn)
    return Section(picture.file, rows if picture.predictions else [], remarks)


def of_soak(soak: Soak) -> Section:
    """Returns its periods and its finding."""
    failure = [f"Failed: {soak.error}"] if soak.error else []
    return Section(
        f"{soak.name}, on {soak.placement}, on {soak.machine.hardware()}",
        [_PERIOD_HEADER, *map(_period_row, soak.periods)],
        [*_warnings(soak.warnings), soak.finding, *failure],
    )


def _period_row(period: Period) -> list[str]:
    times = [_number(period.p50_ms), _number(period.p99_ms)]
    heat = [_optional(period.cpu_celsius), _optional(period.tpu_celsius) + " hot" * period.hot]
    return [f"{period.seconds:.1f}", f"{period.inferences:,}", *times, *heat]


def of_model(model: ModelResult) -> Section:
    """Returns a model's times and its setup."""
    remarks = _warnings(model.warnings)
    if not (model.load_ms and model.first_ms):
        return Section(model.name, [], [*remarks, f"Failed: {model.error}"])
    unit = _unit(model.latency.p50.value if model.latency else 1)
    rows = [[unit, "mean", "p50", "p90", "p99", "per second"]]
    kinds = {"invoke": model.latency, "with input copy": model.latency_with_copy}
    rows += [_latency_row(label, latency, unit) for label, latency in kinds.items() if latency]
    samples = sum(len(trial.samples_ms) for trial in model.trials)
    opening = f"Opening the device {duration(model.open_ms)}. " if model.open_ms else ""
    facts = [
        f"{opening}Load {duration(model.load_ms)}, first inference {duration(model.first_ms)}, "
        f"peak memory {_optional(model.peak_memory_mb)} MB. "
        f"{samples:,} samples in {len(model.trials)} processes.",
        " and ".join(model.paths),
        ", ".join(f"{name} {value}" for name, value in model.setup.items()),
    ]
    if model.switch_cost_ms is not None:
        cost = duration(measure.Interval(model.switch_cost_ms, None, None))
        facts.append(f"Switching adds {cost} to each round of the models.")
    if model.speedup is not None:
        facts.append(f"Together they give {model.speedup:.2f} times the throughput of one.")
    return Section(f"{model.name}, on {model.placement}", rows, facts + remarks)


def _latency_row(label: str, latency: Latency, unit: str) -> list[str]:
    intervals = (latency.mean, latency.p50, latency.p90, latency.p99)
    return [label, *(_interval(each, unit) for each in intervals), _number(latency.per_second)]


def machine_of(run: Run) -> str:
    """Returns a line on the machine and its state."""
    machine = run.machine
    facts = [f"governor {machine.governor or 'unknown'}"]
    facts += [f"{machine.celsius:.0f} C"] if machine.celsius else []
    for each in machine.accelerators:
        facts += [f"Edge TPU on USB at {each.usb_mbits:.0f} Mbit/s"] if each.usb_mbits else []
        facts += [f"Edge TPU at {each.celsius:.0f} C"] if each.celsius else []
    return f"Machine: {', '.join([machine.hardware(), *facts])}"


def verdict_of(comparison: Comparison) -> str:
    """Returns the verdict as a heading."""
    text = f"Verdict: {comparison.verdict}, at a tolerance of {100 * comparison.tolerance:g}%"
    if accuracy := next((each.accuracy for each in comparison.models if each.accuracy), None):
        return f"{text} for time and {100 * accuracy.tolerance:g}% for accuracy"
    return text


def verdict_header(comparison: Comparison) -> list[str]:
    """Returns the headings for `verdict_row`."""
    changes = [each.accuracy for each in comparison.models if each.accuracy][:1]
    names = [f"{_METRICS[x.metric]} difference" if x.labelled else "Agreement" for x in changes]
    return ["Verdict", "Time, candidate / baseline", *names]


def verdict_row(judgement: Judgement) -> list[str]:
    """Returns the verdict, the ratio of the times, and the change in accuracy if it was measured."""
    ratio = judgement.ratio and measure.Interval(judgement.ratio, judgement.low, judgement.high)
    row = [judgement.verdict, _interval(ratio) if ratio else "-"]
    if change := judgement.accuracy:
        difference = " ".join(_figure(change.difference, _METRICS[change.metric], "+"))
        row.append(difference if change.labelled else f"{change.agreement:.2%}")
    return row


def reasons_of(comparison: Comparison) -> list[str]:
    """Returns the reasons for the verdicts that are not "unchanged", and how the outputs differ."""
    remarks = []
    for each in comparison.models:
        remarks += [f"{each.name}: {each.reason.rstrip('.')}."] * (each.verdict != "unchanged")
        if each.accuracy and each.accuracy.reason not in each.reason:
            remarks.append(f"{each.name}: {each.accuracy.reason}.")
        remarks += [
            f"Output {output.name} differs by at most {output.largest:.4g}, and {output.mean:.4g} "
            "on average. "
            f"Its top class {'is the same' if output.same_top_class else 'differs'}."
            for output in each.outputs
        ]
    return remarks


def of_accuracy(change: AccuracyChange, most: int) -> list[Section]:
    """Returns both models' figures, and up to `most` of the examples that changed."""
    old, new = _figures(change.baseline), _figures(change.candidate)
    rows = [["", "Baseline", "Candidate", "Difference"]]
    rows += [
        [name, *(" ".join(_figure(each[name], name)) for each in (old, new)), ""] for name in old
    ]
    rows[1][-1] = " ".join(_figure(change.difference, rows[1][0], "+"))
    heading = f"Accuracy on {change.baseline.examples:,} examples: {change.verdict}"
    remark = f"{change.agreement:.2%} of the predictions are equal."
    if not change.labelled:
        heading = heading.replace("Accuracy", "Agreement")
        remark = "The data has no labels, so the baseline's predictions stand for them."
    sections = [Section(heading, rows, [remark])]
    if change.changed:
        classes = change.metric == "top1"
        labels = classes and change.labelled
        rows = [["Example", *["Label"] * labels, "Baseline", "Candidate"]]
        for each in change.changed[:most]:
            values: list[Any] = [*[each.label] * labels, each.baseline, each.candidate]
            cells = (change.class_names.get(x, str(x)) if classes else f"{x:.4g}" for x in values)
            rows.append([each.id or str(each.index), *cells])
        rest, heading = len(change.changed) - most, f"Examples whose {_CHANGES[change.metric]}"
        sections.append(Section(heading, rows, [f"The JSON lists {rest:,} more."] * (rest > 0)))
    return sections


def _figures(result: Evaluation) -> dict[str, measure.Interval]:
    return {name: each for field, name in _METRICS.items() if (each := getattr(result, field))}


def _figure(figure: measure.Interval, name: str, sign: str = "") -> list[str]:
    form = sign + (".4g" if name in ("RMSE", "MAE") else ".2%")
    bounds = "" if figure.low is None else f"[{figure.low:{form}}, {figure.high:{form}}]"
    return [format(figure.value, form), bounds]


def _warnings(warnings: Iterable[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def duration(milliseconds: measure.Interval) -> str:
    """Returns a time with its bounds and its unit."""
    return f"{_interval(milliseconds, unit := _unit(milliseconds.value))} {unit}"


def _unit(milliseconds: float) -> str:
    return "µs" if abs(milliseconds) < 1 else "ms"


def _interval(found: measure.Interval, unit: str = "") -> str:
    scale, low, high = 1000 if unit == "µs" else 1, found.low, found.high
    if not (low and high and high <= _WIDEST_INTERVAL * low):
        return _number(scale * found.value)
    return f"{_number(scale * found.value)} [{_number(scale * low)}, {_number(scale * high)}]"


def _number(value: float) -> str:
    digits = 4 if 1 <= abs(value) < 2 else 3
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.{digits}g}".rstrip(".")


def _optional(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"
