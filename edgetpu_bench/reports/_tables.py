"""Results as tables of text, for a terminal or a page."""

from typing import NamedTuple

from feedline import measure
from feedline.edgetpu_bench._results import Comparison, Latency, ModelResult, Run, parts_of
from feedline.edgetpu_bench._soak import Period, Soak

_PERIOD_HEADER = ["Seconds", "Inferences", "p50 ms", "p99 ms", "CPU C", "TPU C"]


class Section(NamedTuple):
    """A heading, a table whose first row is its header, and remarks. `model` is what it is about."""

    heading: str
    rows: list[list[str]]
    remarks: list[str]
    model: ModelResult | None = None


def sections(result: Run | Comparison | Soak) -> list[Section]:
    """Returns all that there is to say of a result, with the verdict last."""
    if isinstance(result, Soak):
        rows = [_PERIOD_HEADER, *map(_period_row, result.periods)]
        remarks = [
            *_warnings(result.warnings),
            result.finding,
            *filter(None, [result.error and f"Failed: {result.error}"]),
        ]
        return [
            Section(
                f"{result.name}, on {result.placement}, on {result.machine.hardware()}",
                rows,
                remarks,
            )
        ]
    run, comparison = parts_of(result)
    found = [*map(_of_model, run.models), _of_machine(run)] if run else []
    if comparison:
        said = (
            {*run.warnings, *(f"{m.name}: {warning}" for m in run.models for warning in m.warnings)}
            if run
            else set()
        )
        found.append(_of_comparison(comparison, said))
    return found


def as_text(result: Run | Comparison | Soak) -> str:
    """Returns a result as the command prints it."""
    blocks = []
    for heading, rows, remarks, _ in sections(result):
        table = measure.table(rows[0], rows[1:]).split("\n") if rows else []
        blocks.append("\n  ".join([heading, *table, *remarks]))
    return "\n\n".join(blocks)


def _period_row(period: Period) -> list[str]:
    heat = [_optional(period.cpu_celsius), _optional(period.tpu_celsius) + " hot" * period.hot]
    return [
        f"{period.seconds:.1f}",
        f"{period.inferences:,}",
        _number(period.p50_ms),
        _number(period.p99_ms),
        *heat,
    ]


def _of_model(model: ModelResult) -> Section:
    remarks = _warnings(model.warnings)
    if not (model.load_ms and model.first_ms):
        return Section(model.name, [], [*remarks, f"Failed: {model.error}"])
    rows = [["ms", "mean", "p50", "p90", "p99", "per second"]]
    kinds = {"invoke": model.latency, "with input copy": model.latency_with_copy}
    rows += [_latency_row(label, latency) for label, latency in kinds.items() if latency]
    samples = sum(len(trial.samples_ms) for trial in model.trials)
    facts = [
        f"Load {_interval(model.load_ms)} ms, first inference {_interval(model.first_ms)} ms, peak memory "
        f"{_optional(model.peak_memory_mb)} MB. {samples:,} samples in {len(model.trials)} processes.",
        " and ".join(model.paths),
        ", ".join(f"{name} {value}" for name, value in model.setup.items()),
    ]
    if model.switch_cost_ms is not None:
        facts.append(f"Switching adds {_number(model.switch_cost_ms)} ms to a turn.")
    if model.speedup is not None:
        facts.append(f"Together they give {model.speedup:.2f} times the throughput of one.")
    return Section(f"{model.name}, on {model.placement}", rows, facts + remarks, model)


def _latency_row(label: str, latency: Latency) -> list[str]:
    intervals = (latency.mean, latency.p50, latency.p90, latency.p99)
    return [label, *map(_interval, intervals), _number(latency.per_second)]


def _of_machine(run: Run) -> Section:
    machine = run.machine
    facts = [f"governor {machine.governor or 'unknown'}"]
    facts += [f"{machine.celsius:.0f} C"] if machine.celsius else []
    facts += [
        f"Edge TPU on USB at {each.usb_mbits:.0f} Mbit/s"
        for each in machine.accelerators
        if each.usb_mbits
    ]
    facts += [f"Edge TPU at {each.celsius:.0f} C" for each in machine.accelerators if each.celsius]
    return Section(
        f"Machine: {', '.join([machine.hardware(), *facts])}", [], _warnings(run.warnings)
    )


def _of_comparison(comparison: Comparison, said: set[str]) -> Section:
    rows = [["Model", "Verdict", "Candidate / baseline"]]
    remarks = []
    for each in comparison.models:
        ratio = (
            "-"
            if each.ratio is None
            else _interval(measure.Interval(each.ratio, each.low, each.high))
        )
        rows.append([each.name, each.verdict, ratio])
        remarks += [f"{each.name}: {each.reason.rstrip('.')}."] * (each.verdict != "unchanged")
        remarks += [
            f"Output {output.name} differs by at most {output.largest:.4g}, and {output.mean:.4g} "
            "on average. "
            f"Its top class {'is the same' if output.same_top_class else 'differs'}."
            for output in each.outputs
        ]
    remarks += _warnings(tuple(warning for warning in comparison.warnings if warning not in said))
    return Section(
        f"Verdict: {comparison.verdict}, at a tolerance of {100 * comparison.tolerance:g}%",
        rows,
        remarks,
    )


def _warnings(warnings: tuple[str, ...]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _interval(interval: measure.Interval) -> str:
    bounds = (
        f" [{_number(interval.low)}, {_number(interval.high)}]"
        if interval.low and interval.high
        else ""
    )
    return _number(interval.value) + bounds


def _number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if abs(value) >= 1000
        else f"{value:#.{4 if 1 <= abs(value) < 2 else 3}g}".rstrip(".")
    )


def _optional(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"
