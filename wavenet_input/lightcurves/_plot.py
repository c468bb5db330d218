"""Draws converted light curves."""

import os
from collections.abc import Sequence

import numpy as np

from feedline import core, storage
from feedline.wavenet_input.lightcurves._light_curve import LightCurve

MOST_STARS = 8


def checked_path(path: storage.Path) -> str:
    """Returns the plot's path. It raises before the conversion starts if the plot cannot be drawn."""
    core.require("matplotlib.figure", "Plotting")
    core.check_choice("The plot's file type", _file_type(os.fspath(path)), ["png", "svg", "pdf"])
    return storage.local_path(path)


def _file_type(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def draw(curves: Sequence[tuple[str, LightCurve]], path: str, *, in_sigma: bool) -> None:
    """Saves a panel for each named curve, with the masked steps shaded."""
    figure = core.require("matplotlib.figure", "Plotting").Figure(
        (11, 0.4 + 2.4 * len(curves)), layout="constrained"
    )
    for (name, curve), (axes,) in zip(
        curves, figure.subplots(len(curves), squeeze=False), strict=True
    ):
        good = curve.mask == 1
        axes.plot(curve.time[good], curve.flux[good], ".", markersize=1.5, rasterized=True)
        edges = np.flatnonzero(np.diff(good, prepend=True, append=True)).reshape(-1, 2)
        starts, ends = curve.time[np.minimum(edges, len(good) - 1)].T
        spans = list(zip(starts, ends - starts, strict=True))
        axes.broken_barh(
            spans, (0, 1), transform=axes.get_xaxis_transform(), color="0.85", linewidth=0
        )
        title = f"{name}: {len(good):,} steps, {1 - good.mean():.0%} masked (grey)"
        axes.set_title(title, loc="left", parse_math=False)
        axes.set_xlabel(
            f"Time - {curve.time_offset} (days)" if curve.time_offset else "Time (days)"
        )
        axes.set_ylabel("Flux (sigma)" if in_sigma else "Relative flux")
    with storage.written(path) as file:
        figure.savefig(file, format=_file_type(path), dpi=110)
