"""One HTML page with tables and plots. The plots are plain SVG, so a board needs no library for them."""

import html

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import Comparison, ModelResult, Run
from feedline.edgetpu_bench._soak import Soak
from feedline.edgetpu_bench.reports import _tables

_WIDTH, _HEIGHT, _LEFT, _BELOW, _MARGIN = 480, 200, 56, 38, 12
_MOST_POINTS = 1500
_BINS = 50

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Model latency</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; overflow-wrap: anywhere } p { margin: .3rem 0 }
table { border-collapse: collapse; margin: .5rem 0; font-variant-numeric: tabular-nums }
td, th { padding: .2rem .7rem; border-bottom: 1px solid #d5dae1; text-align: right }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
.Warning { color: #8a5300 } .Failed { color: #b3261e }
svg { width: 30rem; max-width: 100%; font-size: 11px } svg line { stroke: #d5dae1 } svg text { fill: #4a5565 }
svg path { fill: none; stroke: #1f66b3; stroke-linecap: round }
</style>
<h1>Model latency</h1>
"""


def page(result: Run | Comparison | Soak) -> str:
    """Returns the page."""
    parts = [_HEAD]
    sections = _tables.sections(result)
    for section in sorted(
        sections, key=lambda each: not each.heading.startswith("Verdict: ") or bool(each.model)
    ):
        parts.append(f"<h2>{html.escape(section.heading)}</h2>")
        if isinstance(result, Soak) and result.periods:
            parts += _soak_plots(result)
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(section.rows, ["th", *["td"] * len(section.rows)], strict=False)
        )
        parts.append("<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>")
        for remark in section.remarks:
            kind = next(
                (
                    f' class="{word}"'
                    for word in ("Warning", "Failed")
                    if remark.startswith(f"{word}:")
                ),
                "",
            )
            parts.append(f"<p{kind}>{html.escape(remark)}</p>")
        if section.model:
            parts += _model_plots(section.model)
    return "\n".join([*parts, "</html>\n"])


def _model_plots(model: ModelResult) -> list[str]:
    samples = np.concatenate([trial.samples_ms for trial in model.trials])
    # A few outliers would squeeze all else into a line, so they are drawn at the edge.
    shown = samples.clip(max=np.percentile(samples, 99.5))
    counts, edges = np.histogram(shown, _BINS, (shown.min(), shown.max() * 1.001))
    step = -(-len(shown) // _MOST_POINTS)
    return [
        _plot((edges[1:] + edges[:-1]) / 2, counts, "invoke, ms", "Samples", "bars"),
        _plot(
            np.arange(len(shown))[::step],
            shown[::step],
            "Samples in order, process after process",
            "ms",
            "dots",
        ),
    ]


def _soak_plots(soak: Soak) -> list[str]:
    series = {"p50, ms": "p50_ms", "CPU, C": "cpu_celsius", "Edge TPU, C": "tpu_celsius"}
    plots = []
    for label, field in series.items():
        if points := [
            (each.seconds, value) for each in soak.periods if (value := getattr(each, field))
        ]:
            seconds, values = np.transpose(points)
            plots.append(_plot(seconds, values, "Seconds", label, "line"))
    return plots


def _plot(x: core.Array, y: core.Array, x_label: str, y_label: str, style: str) -> str:
    floor = _HEIGHT - _BELOW
    x_ticks, y_ticks = _ticks(x.min(), x.max()), _ticks(0 if style == "bars" else y.min(), y.max())

    def across(values: core.Array) -> core.Array:
        return np.interp(values, x_ticks[[0, -1]], [_LEFT, _WIDTH - 2 * _MARGIN])

    def down(values: core.Array) -> core.Array:
        return np.interp(values, y_ticks[[0, -1]], [floor, _MARGIN])

    parts = [
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y_label} against {x_label}">'
    ]
    for tick, at in zip(y_ticks, down(y_ticks), strict=True):
        parts.append(
            f'<line x1="{_LEFT}" x2="{_WIDTH - 2 * _MARGIN}" y1="{at:.1f}" y2="{at:.1f}"/>'
        )
        parts.append(f'<text x="{_LEFT - 6}" y="{at + 4:.1f}" text-anchor="end">{tick:g}</text>')
    parts += [
        f'<text x="{at:.1f}" y="{floor + 16}" text-anchor="middle">{tick:g}</text>'
        for tick, at in zip(x_ticks, across(x_ticks), strict=True)
    ]
    points = [f"{left:.1f} {top:.1f}" for left, top in zip(across(x), down(y), strict=True)]
    path, width = {
        "bars": (
            "".join(f"M{point}V{floor}" for point, count in zip(points, y, strict=True) if count),
            4,
        ),
        "dots": ("".join(f"M{point}h0" for point in points), 2.5),
        "line": ("M" + "L".join(points) + "h0", 2),
    }[style]
    parts.append(f'<path d="{path}" stroke-width="{width}"/>')
    parts.append(
        f'<text x="{(_WIDTH + _LEFT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{x_label}</text>'
    )
    parts.append(
        f'<text transform="translate(11 {floor / 2}) rotate(-90)" text-anchor="middle">{y_label}</text>'
    )
    return "".join([*parts, "</svg>"])


def _ticks(low: float, high: float) -> core.Array:
    """Returns a few round numbers that span a range."""
    span = (high - low) or abs(high) / 10 or 1
    unit = 10 ** np.floor(np.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5.01)
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * float(step)
