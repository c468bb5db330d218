"""Finds the cadence of a series, and assigns each row to a time step."""

from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._segment import Reason, RowCounts, Rows, Segment

_MINUTES_PER_DAY = 1440
_MOST_STEPS = 50_000_000
_ALIKE = 1.25  # The largest ratio of two cadences that count as one.

# Equal intervals count as a cadence after a long run of them, or after a short run that makes up
# this fraction of the series.
_LONG_RUN, _SHORT_RUN, _SHARE = 30, 4, 0.05


def check_is_single(path: str, time: core.Array) -> None:
    """Raises an error if the rows have one regular cadence for a while, and then another.

    Irregular times, as in ground-based data, have no cadence and are accepted.
    """
    steps = np.diff(time)
    changes = np.flatnonzero(np.abs(np.diff(steps)) > 0.1 * steps[1:]) + 1
    edges = np.concatenate([[0], changes, [len(steps)]])
    sizes = np.diff(edges)
    runs = np.flatnonzero(sizes >= min(_LONG_RUN, max(_SHORT_RUN, _SHARE * len(steps))))
    if len(runs) > 1:
        cadences = (time[edges[runs + 1]] - time[edges[runs]]) / sizes[runs]
        if cadences.max() > _ALIKE * cadences.min():
            starts = [f"from the time {start:.10g}" for start in time[edges[runs]]]
            found = [*zip(cadences, starts, strict=True)]
            raise _mixed(path, found[cadences.argmin()], found[cadences.argmax()])


def shared(name: str, parts: Sequence[Segment]) -> float:
    """Returns the typical interval between rows, in days. It must be alike in all these files."""
    intervals = [(np.diff(part.rows.time), f"in {part.path}") for part in parts]
    cadences = [(float(np.median(steps)), where) for steps, where in intervals if len(steps)]
    fastest, slowest = min(cadences, default=(1.0, "")), max(cadences, default=(1.0, ""))
    if slowest[0] > _ALIKE * fastest[0]:
        raise _mixed(name, fastest, slowest)
    return (fastest[0] + slowest[0]) / 2


def _mixed(name: str, fastest: tuple[float, str], slowest: tuple[float, str]) -> core.DataError:
    short, long = fastest[0] * _MINUTES_PER_DAY, slowest[0] * _MINUTES_PER_DAY
    return core.DataError(
        f"{name} has a cadence of {short:.4g} minutes {fastest[1]}, and of {long:.4g} {slowest[1]}. "
        f"Convert each cadence separately, or pass --cadence={long:.4g} to average the shorter one."
    )


def interpolated(time: core.Array, numbers: core.Array) -> core.Array:
    """Fills in the missing times from the cadence numbers, where there are any."""
    known = np.isfinite(time) & np.isfinite(numbers)
    x, first = np.unique(numbers[known], return_index=True)
    if len(x) < 2:
        return time
    y = time[known][first]
    right = np.searchsorted(x, numbers).clip(1, len(x) - 1)
    slopes = (np.diff(y) / np.diff(x))[right - 1]
    return np.where(np.isfinite(time), time, y[right - 1] + slopes * (numbers - x[right - 1]))


def binned(rows: Rows, minutes: float, counts: RowCounts) -> tuple[Rows, float]:
    """Averages the rows into even steps. Returns those that have a row, and their length in days."""
    step = minutes / _MINUTES_PER_DAY
    # With 0.5, rounding errors would send times at the halfway point to either side at random.
    time = rows.time[0] + step * np.floor((rows.time - rows.time[0]) / step + 0.51)
    return averaged(rows._replace(time=time, cadence_no=np.full(len(time), np.nan)), counts), step


def averaged(rows: Rows, counts: RowCounts) -> Rows:
    """Returns one row for each time, with the mean of its usable fluxes."""
    starts = np.flatnonzero(np.diff(rows.time, prepend=-np.inf))
    good = rows.reason == Reason.GOOD
    usable = np.add.reduceat(good.astype(np.int64), starts)
    sums = np.add.reduceat(np.where(good, rows.flux, 0), starts, dtype=np.float64)
    counts.dropped["averaged with others of the same step"] += len(good) - len(starts)
    return rows.at(starts)._replace(
        flux=(sums / np.maximum(usable, 1)).astype(rows.flux.dtype),
        reason=np.minimum.reduceat(rows.reason, starts),
    )


def places_by_time(name: str, time: core.Array, cadence: float, max_gap: int) -> core.Array:
    """Returns each row's time step. A gap gets as many steps as fit into it, up to `max_gap`."""
    steps = np.clip(np.rint(np.diff(time) / cadence), 1, max_gap + 1)
    return _places(name, steps, "Pass a smaller --max_gap, or a longer --cadence.")


def places_by_number(name: str, rows: Rows) -> core.Array:
    """Returns the step of each row, counted from the first cadence number."""
    steps = np.diff(rows.cadence_no)
    if (wrong := np.flatnonzero((steps < 1) | (steps % 1 != 0))).size:
        first, second = rows.cadence_no[wrong[0] : wrong[0] + 2]
        raise core.DataError(
            f"{name} has the cadence number {second:.15g} after {first:.15g}, at the time "
            f"{rows.time[wrong[0] + 1]}. They must be whole numbers that rise with the time. Pass "
            "--no-by_cadence_no to fill gaps by time."
        )
    return _places(name, steps, "Pass --no-by_cadence_no to fill gaps by time.")


def _places(name: str, steps: core.Array, remedy: str) -> core.Array:
    if not steps.sum() < _MOST_STEPS:
        raise core.DataError(
            f"With its gaps filled, {name} would have more than {_MOST_STEPS:,} steps. {remedy}"
        )
    return core.splits_of(steps)
