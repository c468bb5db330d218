"""Joins a star's segments into one evenly spaced, normalised and masked series."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._segment import Segment

_LARGEST = 1e30  # Well within float32.


@dataclasses.dataclass(frozen=True)
class LightCurve:
    """One star, as it is stored.

    Attributes:
        name: Such as "KIC 11442793", or else its file's.
        kepler_id: Its number.
        time: In days, less `time_offset`, as float32.
        flux: Relative to each segment's median, less 1, as float32. 0 where it is masked.
        mask: 1 for a good cadence, and 0 for a gap, a NaN or a flagged one.
        time_offset: Whole days that were taken off times too large for float32 to tell apart.
    """

    name: str
    kepler_id: int
    time: core.Array
    flux: core.Array
    mask: core.Array
    time_offset: int

    def as_example(self) -> dict[str, Any]:
        """Returns the features of its record."""
        return {name: value for name, value in vars(self).items() if name != "name"}


def join(name: str, kepler_id: int, segments: Sequence[Segment], max_gap: int) -> LightCurve:
    """Returns the light curve. A gap is filled with at most `max_gap` masked steps."""
    marked = [(each, _good(each)) for each in segments]
    usable = [_normalised(each, good) for each, good in marked if good.any()]
    for each, good in marked:
        if not good.any():
            problem = f"{each.path} has no good cadence of {name}: each is NaN or flagged."
            if not usable:
                raise core.DataError(
                    f"{problem} Leave it out, or pass --quality_bitmask or --flux_column."
                )
            warnings.warn(f"{problem} It is left out.", stacklevel=1)
    usable.sort(key=lambda each: each.time[0])
    cadence = _cadence(name, usable)
    time, flux, flagged = (
        np.concatenate([getattr(each, field) for each in usable])
        for field in ("time", "flux", "flagged")
    )
    steps = np.clip(np.rint(np.diff(time) / cadence), 1, max_gap + 1).astype(np.int64)
    places = np.concatenate([[0], np.cumsum(steps)])
    filled, mask = np.zeros(places[-1] + 1, np.float32), np.zeros(places[-1] + 1, np.int64)
    filled[places[~flagged]], mask[places[~flagged]] = flux[~flagged], 1
    offset = 0
    if np.spacing(np.float32(np.abs(time).max())) > cadence / 4:
        offset = math.floor(time[0])
    if np.spacing(np.float32(time[-1] - offset)) > cadence:
        raise core.DataError(
            f"The times of {name} run from {time[0]} in {usable[0].path} to {time[-1]} in "
            f"{usable[-1].path}, too far for its cadence. Give them all from one origin."
        )
    times = np.interp(np.arange(len(mask)), places, time - offset).astype(np.float32)
    return LightCurve(name, kepler_id, times, filled, mask, offset)


def _good(segment: Segment) -> core.Array:
    good: core.Array = np.isfinite(segment.time) & np.isfinite(segment.flux) & ~segment.flagged
    return good


def _normalised(segment: Segment, good: core.Array) -> Segment:
    """Sorts by time, and leaves out cadences without one, which the filling of gaps brings back."""
    timed = np.flatnonzero(np.isfinite(segment.time))
    rows = timed[np.argsort(segment.time[timed], kind="stable")]
    time, flux, good = segment.time[rows], segment.flux[rows], good[rows]
    if (repeated := np.flatnonzero(np.diff(time) == 0)).size:
        raise core.DataError(
            f"{segment.path} has the time {time[repeated[0]]} more than once. Remove the repeats, "
            "save the times with more digits, or tell its stars apart by a column 'kepler_id'."
        )
    # Some pipelines write 0 for a missing cadence, far below all the real ones.
    real = flux[good & (flux != 0)]
    if real.size > 4 and real.min() > 0 and np.median(real) > 10 * real.std():
        good = good & (flux != 0)
    median = np.median(flux[good])
    if np.quantile(flux[good], 0.25) > 0:
        flux = flux / median - 1
    else:
        warnings.warn(
            f"{segment.path}: the flux lies around or below 0, so it is centred and not scaled.",
            stacklevel=1,
        )
        flux = flux - median
    if not (np.abs(flux[good]) < _LARGEST).all() or np.abs(time).max() > _LARGEST:
        raise core.DataError(
            f"{segment.path} has a time or a flux far beyond what a star can have. Mend or remove it."
        )
    return Segment(segment.path, segment.star, time, flux, ~good)


def _cadence(name: str, segments: list[Segment]) -> float:
    """Returns the usual time between steps, which the segments must share without overlapping."""
    cadences = [
        (float(np.median(np.diff(each.time))), each.path) for each in segments if len(each.time) > 1
    ]
    (fastest, first), (slowest, second) = (
        min(cadences, default=(1.0, "")),
        max(cadences, default=(1.0, "")),
    )
    if slowest > 1.25 * fastest:
        raise core.DataError(
            f"{name} has a cadence of {fastest * 1440:.3g} minutes in {first} and of "
            f"{slowest * 1440:.3g} in {second}. Convert each cadence apart."
        )
    for earlier, later in itertools.pairwise(segments):
        if later.time[0] <= earlier.time[-1]:
            raise core.DataError(
                f"{earlier.path} and {later.path} both hold {name} at the time {later.time[0]}. "
                "Give only one of them."
            )
    return (fastest + slowest) / 2
