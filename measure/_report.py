"""A benchmark's results, as tables and as JSON."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from feedline.measure._compare import Comparison, Timing
from feedline.measure._machine import machine_facts


@dataclasses.dataclass(frozen=True)
class Figure:
    """One measured number.

    Attributes:
        title: What was measured.
        value: The result.
        unit: Its unit, such as "MB".
        limit: The highest acceptable value, if there is one.
    """

    title: str
    value: float
    unit: str
    limit: float | None = None


@dataclasses.dataclass(frozen=True)
class Report:
    """Everything that one run of a benchmark measured.

    Attributes:
        results: The comparisons and single figures, in the order in which they were measured.
        machine: The processor, the system, and the versions of the libraries that were compared.
    """

    results: Sequence[Comparison | Figure]
    machine: dict[str, str | int] = dataclasses.field(default_factory=machine_facts)

    @classmethod
    def from_json(cls, text: str) -> "Report":
        """Returns the report whose `as_json()` gave `text`."""
        document = json.loads(text)
        return cls([*map(_from_plain, document["results"])], document["machine"])

    def as_json(self) -> str:
        """Returns the report as JSON, with the rates of every round."""
        results = [_plain(result) for result in self.results]
        return json.dumps({"machine": self.machine, "results": results}, indent=1)

    def as_text(self) -> str:
        """Returns a table for each comparison, a table of the single figures, and the machine's facts."""
        parts = [_comparison_text(each) for each in self.results if isinstance(each, Comparison)]
        if figures := [each for each in self.results if isinstance(each, Figure)]:
            parts.append(table(["Figure", "Value", "Limit"], map(_figure_row, figures)))
        parts.append(", ".join(f"{name}: {fact}" for name, fact in self.machine.items()))
        return "\n\n".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns aligned columns: the first to the left, and the others to the right.

    >>> print(table(["Name", "n"], [["a", "10"]]))
    Name   n
    a     10
    """
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _verdict(bound: float | None, unit: str, *, met: bool) -> str:
    return "" if bound is None else f"{bound:g}{unit} {'met' if met else 'MISSED'}"


def _comparison_text(comparison: Comparison) -> str:
    first, *_ = comparison.timings

    def row(timing: Timing) -> list[str]:
        cells = [timing.name, _number(timing.rate), f"±{timing.spread:.0%}"]
        if timing is first:
            return [*cells, "", "", ""]
        extent = f"{_number(min(timing.ratios))} to {_number(max(timing.ratios))}"
        met = timing.ratio >= (timing.target or 0)
        return [*cells, f"{_number(timing.ratio)}x", extent, _verdict(timing.target, "x", met=met)]

    header = [comparison.title, f"{comparison.unit}/s", "Spread", "Ratio", "Range", "Target"]
    return table(header, map(row, comparison.timings))


def _figure_row(figure: Figure) -> list[str]:
    unit = figure.unit if len(figure.unit) == 1 else f" {figure.unit}"
    met = figure.limit is not None and figure.value <= figure.limit
    return [figure.title, _number(figure.value) + unit, _verdict(figure.limit, unit, met=met)]


def _plain(result: Comparison | Figure) -> dict[str, Any]:
    plain = dataclasses.asdict(result)
    if isinstance(result, Comparison):
        for entry, timing in zip(plain["timings"], result.timings, strict=True):
            entry.update(rate=timing.rate, ratio=timing.ratio, spread=timing.spread)
    return plain


def _from_plain(plain: dict[str, Any]) -> Comparison | Figure:
    if "timings" not in plain:
        return Figure(**plain)
    timings = (
        Timing(each["name"], tuple(each["rates"]), tuple(each["ratios"]), each["target"])
        for each in plain["timings"]
    )
    return Comparison(plain["title"], plain["unit"], tuple(timings))
