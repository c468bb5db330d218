"""Plots as plain SVG, so that a board needs no library for them."""

from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import ModelResult
from feedline.edgetpu_bench._soak import Soak

_WIDTH, _HEIGHT, _LEFT, _BELOW, _MARGIN = 480, 200, 66, 38, 12
_MOST_POINTS = 1000
_BINS = 60

Series = tuple[core.Array, core.Array]


def of_latency(models: Sequence[ModelResult]) -> list[str]:
    """Draws the samples of a model, or of a baseline and a candidate, on shared axes."""
    samples = [np.concatenate([trial.samples_ms for trial in model.trials]) for model in models]
    unit = "µs" if max(map(np.median, samples)) < 1 else "ms"
    samples = [each * (1000 if unit == "µs" else 1) for each in samples]
    # A few outliers would squeeze all else into a line, so they are drawn at the edge.
    most = max(np.percentile(each, 99) for each in samples)
    shown = [each.clip(max=most) for each in samples]
    edges = np.linspace(min(map(np.min, shown)), most * 1.001, _BINS + 1)
    shares = [100 * np.histogram(each, edges)[0] / len(each) for each in shown]
    outlines = [(edges.repeat(2), np.pad(each.repeat(2), 1)) for each in shares]
    thinned = [each[:: -(-len(each) // _MOST_POINTS)] for each in shown]
    courses = [(np.linspace(0, 100, len(each)), each) for each in thinned]
    return [
        _plot(outlines, f"invoke, {unit}", "% of the samples", "area"),
        _plot(courses, "% of the run, process after process", f"invoke, {unit}", "dots"),
    ]


def of_soak(soak: Soak) -> list[str]:
    """Draws the latency and each temperature over time."""
    plots = []
    fields = {"p50, ms": "p50_ms", "CPU, C": "cpu_celsius", "Edge TPU, C": "tpu_celsius"}
    for label, field in fields.items():
        if points := [(p.seconds, value) for p in soak.periods if (value := getattr(p, field))]:
            seconds, values = np.transpose(points)
            plots.append(_plot([(seconds, values)], "Seconds", label, "line"))
    return plots


def _plot(series: Sequence[Series], x_label: str, y_label: str, style: str) -> str:
    """The last series is drawn as the candidate, and one before it as the baseline."""
    floor, right = _HEIGHT - _BELOW, _WIDTH - 2 * _MARGIN
    x_ticks, y_ticks = (_ticks(np.concatenate(axis)) for axis in zip(*series, strict=True))

    def across(values: core.Array) -> core.Array:
        return np.interp(values, x_ticks[[0, -1]], [_LEFT, right])

    def down(values: core.Array) -> core.Array:
        return np.interp(values, y_ticks[[0, -1]], [floor, _MARGIN])

    parts = [
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y_label} against {x_label}">'
    ]
    parts += [
        f'<line x1="{_LEFT}" x2="{right}" y1="{at:.1f}" y2="{at:.1f}"/>'
        f'<text x="{_LEFT - 6}" y="{at + 4:.1f}" text-anchor="end">{tick:g}</text>'
        for tick, at in zip(y_ticks, down(y_ticks), strict=True)
    ]
    parts += [
        f'<text x="{at:.1f}" y="{floor + 16}">{tick:g}</text>'
        for tick, at in zip(x_ticks, across(x_ticks), strict=True)
    ]
    for role, (x, y) in zip(("baseline", "candidate")[-len(series) :], series, strict=True):
        points = (f"{left:.1f} {top:.1f}" for left, top in zip(across(x), down(y), strict=True))
        path = ("h0M" if style == "dots" else "L").join(points)
        parts.append(f'<path class="{role} {style}" d="M{path}h0"/>')
    parts.append(f'<text x="{(right + _LEFT) / 2}" y="{_HEIGHT - 6}">{x_label}</text>')
    parts.append(f'<text transform="translate(11 {floor / 2}) rotate(-90)">{y_label}</text>')
    return "".join([*parts, "</svg>"])


def _ticks(values: core.Array) -> core.Array:
    """Returns a few round numbers that span the values."""
    low, high = values.min(), values.max()
    span = (high - low) or abs(high) / 10 or 1
    unit = 10 ** np.floor(np.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5.01)
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * float(step)
