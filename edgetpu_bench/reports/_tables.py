"""Results as tables of text, for a terminal or a page."""

from collections.abc import Iterable
from typing import NamedTuple

from feedline import measure
from feedline.edgetpu_bench._results import (
    AccuracyChange,
    Comparison,
    Evaluation,
    Judgement,
    Latency,
    ModelResult,
    Run,
    parts_of,
    warnings_of,
)
from feedline.edgetpu_bench._soak import Period, Soak

_PERIOD_HEADER = ["Seconds", "Inferences", "p50 ms", "p99 ms", "CPU C", "TPU C"]
_CHANGES_ON_A_TERMINAL = 10


class Section(NamedTuple):
    """A heading, a table whose first row is its header, and remarks."""

    heading: str
    rows: list[list[str]]
    remarks: list[str]


def as_text(result: Run | Comparison | Evaluation | Soak) -> str:
    """Returns a result as the text that the command prints. A verdict, if there is one, comes last."""
    if isinstance(result, Soak):
        sections = [of_soak(result)]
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
            rows = [["Model", "Verdict", "Candidate / baseline"]]
            rows += [[each.name, each.verdict, ratio_of(each)] for each in comparison.models]
            remarks = _warnings([each for each in comparison.warnings if each not in said])
            sections.append(Section(verdict_of(comparison), rows, reasons_of(comparison) + remarks))
    blocks = []
    for heading, rows, remarks in sections:
        table = measure.table(rows[0], rows[1:]).split("\n") if rows else []
        blocks.append("\n  ".join([heading, *table, *remarks]))
    return "\n\n".join(blocks)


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
    rows = [["ms", "mean", "p50", "p90", "p99", "per second"]]
    kinds = {"invoke": model.latency, "with input copy": model.latency_with_copy}
    rows += [_latency_row(label, latency) for label, latency in kinds.items() if latency]
    samples = sum(len(trial.samples_ms) for trial in model.trials)
    opening = f"Opening the device {interval(model.open_ms)} ms. " if model.open_ms else ""
    facts = [
        f"{opening}Load {interval(model.load_ms)} ms, first inference {interval(model.first_ms)} ms, "
        f"peak memory {_optional(model.peak_memory_mb)} MB. "
        f"{samples:,} samples in {len(model.trials)} processes.",
        " and ".join(model.paths),
        ", ".join(f"{name} {value}" for name, value in model.setup.items()),
    ]
    if model.switch_cost_ms is not None:
        facts.append(
            f"Switching adds {_number(model.switch_cost_ms)} ms to each round of the models."
        )
    if model.speedup is not None:
        facts.append(f"Together they give {model.speedup:.2f} times the throughput of one.")
    return Section(f"{model.name}, on {model.placement}", rows, facts + remarks)


def _latency_row(label: str, latency: Latency) -> list[str]:
    intervals = (latency.mean, latency.p50, latency.p90, latency.p99)
    return [label, *map(interval, intervals), _number(latency.per_second)]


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


def ratio_of(judgement: Judgement) -> str:
    """Returns the ratio with its interval."""
    if judgement.ratio is None:
        return "-"
    return interval(measure.Interval(judgement.ratio, judgement.low, judgement.high))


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
    sections = [Section(heading, rows, [f"{change.agreement:.2%} of the predictions are equal."])]
    if change.changed:
        classes = change.metric == "top1"
        rows = [["Example", *["Label"] * classes, "Baseline", "Candidate"]]
        for each in change.changed[:most]:
            values = [*[each.label] * classes, each.baseline, each.candidate]
            rows.append(
                [each.id or str(each.index), *(str(v) if classes else f"{v:.4g}" for v in values)]
            )
        rest = len(change.changed) - most
        heading = "Examples whose top class changed" if classes else "Examples whose RMSE grew most"
        sections.append(Section(heading, rows, [f"The JSON lists {rest:,} more."] * (rest > 0)))
    return sections


def _figures(result: Evaluation) -> dict[str, measure.Interval]:
    named = {"Top-1": result.top1, "Top-5": result.top5, "RMSE": result.rmse, "MAE": result.mae}
    return {name: each for name, each in named.items() if each}


def _figure(figure: measure.Interval, name: str, sign: str = "") -> list[str]:
    form = sign + (".2%" if name.startswith("Top") else ".4g")
    bounds = "" if figure.low is None else f"[{figure.low:{form}}, {figure.high:{form}}]"
    return [format(figure.value, form), bounds]


def _warnings(warnings: Iterable[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def interval(found: measure.Interval) -> str:
    """Returns a time or a ratio, with its bounds."""
    bounds = f" [{_number(found.low)}, {_number(found.high)}]" if found.low and found.high else ""
    return _number(found.value) + bounds


def _number(value: float) -> str:
    digits = 4 if 1 <= abs(value) < 2 else 3
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.{digits}g}".rstrip(".")


def _optional(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"
