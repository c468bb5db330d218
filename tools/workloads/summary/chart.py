"""Draws the README's rows as a bar chart."""

import importlib
import io
from collections.abc import Sequence
from typing import Any

from feedline.tools.workloads.summary import jobs

_WARM, _COLD, _TEXT, _FAINT = "#d9620f", "#2f7ed8", "#1f2328", "#59636e"
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_STYLE = {
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "feedline",  # Ids are otherwise random.
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    **dict.fromkeys(["text.color", "axes.labelcolor"], _TEXT),
    **dict.fromkeys(["xtick.color", "axes.edgecolor"], _FAINT),
}


def draw(rows: Sequence[jobs.Row], machine: str, kind: str = "svg") -> bytes:
    """Returns the chart as an "svg" or "png" file. The same rows always give the same bytes.

    It has its own white background, so that it is readable on light and dark pages alike.
    """
    with importlib.import_module("matplotlib").rc_context(_STYLE):
        height = 1.1 + 0.46 * len(rows)
        figure = importlib.import_module("matplotlib.figure").Figure((8.6, height))
        axes = figure.add_axes((0.36, 0.6 / height, 0.62, 1 - 1 / height))
        for place, row in enumerate(rows):
            _label(axes, place, row)
            _bar(axes, place - 0.18 * bool(row.cold), row.warm.ratio, _WARM, "Warm page cache")
            if row.cold:
                _bar(axes, place + 0.18, row.cold.ratio, _COLD, "First epoch from a cold disk")
        ratios = [1, *(each.ratio for row in rows for each in (row.warm, row.cold) if each)]
        axes.set_xscale("log")
        axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
        axes.minorticks_off()
        axes.set_xlim(min(ratios) / 1.8, max(ratios) * 1.8)
        axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
        axes.set_xlabel(f"Times as fast as the strongest peer ({machine})")
        axes.axvline(1, color=_TEXT, linewidth=1)
        axes.spines[["left", "top", "right"]].set_visible(False)
        legend = {bars.get_label(): bars for bars in axes.containers}
        figure.legend(legend.values(), legend, loc="upper right", ncols=2, frameon=False)
        file = io.BytesIO()
        figure.savefig(file, format=kind, metadata={"Date": None, "Creator": None})
        return file.getvalue()


def _label(axes: Any, place: int, row: jobs.Row) -> None:
    """Names the job and its peer's library, and the cold peer's if that is another one."""
    warm, cold = (each.name.split(",")[0] for each in (row.warm, row.cold or row.warm))
    peer = f"against {warm}" if warm == cold else f"against {warm}; cold: {cold}"
    where = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    axes.text(-0.02, place - 0.17, row.job, fontsize=10, **where)
    axes.text(-0.02, place + 0.21, peer, fontsize=8, color=_FAINT, **where)


def _bar(axes: Any, place: float, ratio: float, color: str, label: str) -> None:
    """Draws a bar from 1x, which points left if feedline is the slower one."""
    axes.barh(place, ratio - 1, 0.33, left=1, color=color, label=label)
    side, offset = ("left", 3) if ratio >= 1 else ("right", -3)
    where = {"textcoords": "offset points", "ha": side, "va": "center"}
    axes.annotate(jobs.times(ratio), (ratio, place), (offset, 0), **where)
