"""Joins a star's segments into one normalised and masked series."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves import _cadence, _recipe
from feedline.wavenet_input.lightcurves._recipe import Recipe
from feedline.wavenet_input.lightcurves._segment import WORDS, Reason, RowCounts, Rows, Segment

_TOLERANCE = 15 / 86_400  # In days. Kepler's, K2's and TESS's own times are within it as float32.
_LONGEST_SPAN = 50_000  # In days. Times that are further apart have different origins.


@dataclasses.dataclass(frozen=True)
class LightCurve:
    """One star in one band, as it is stored.

    Attributes:
        time: Days since `time_offset`, as float32.
        flux: The normalised flux as float32, with 0 where it is masked.
        mask: 1 for a usable time step, and otherwise 0.
        time_offset: Whole days that were subtracted from times too large for float32.
        time_remainder: The rounding error of `time`, for a series of more than about twenty years.
        cadence_no: Each time step's cadence number, if the recipe asks for them.
    """

    time: core.Array
    flux: core.Array
    mask: core.Array
    time_offset: int
    time_remainder: core.Array | None = None
    cadence_no: core.Array | None = None

    def as_example(self) -> dict[str, Any]:
        """Returns the features of its record."""
        if self.cadence_no is None:
            return dict(vars(self))
        return vars(self) | {"time": np.where(self.mask, self.time, np.float32(0))}


def join(
    name: str, parts: Sequence[Segment], recipe: Recipe, max_gap: int, counts: RowCounts
) -> LightCurve:
    """Returns the light curve of some normalised segments."""
    parts = sorted(parts, key=lambda part: part.rows.time[0])
    cadence = 0.0 if recipe.cadence else _cadence.shared(name, parts)
    for earlier, later in itertools.pairwise(parts):
        if later.rows.time[0] <= earlier.rows.time[-1]:
            raise core.DataError(
                f"{earlier.path} and {later.path} both hold {name} at the time {later.rows.time[0]}. "
                "Give only one of them."
            )
    rows = Rows.joined([part.rows for part in parts])
    span = rows.time[-1] - rows.time[0]
    if span > _LONGEST_SPAN and np.spacing(np.float32(span)) > cadence:
        raise core.DataError(
            f"The times of {name} run from {rows.time[0]} in {parts[0].path} to {rows.time[-1]} in "
            f"{parts[-1].path}, which is too long a span for its cadence. Make all the files count time "
            "from the same origin."
        )
    if recipe.scramble:
        order = _recipe.SCRAMBLES[recipe.scramble]
        by_quarter = sorted(parts, key=lambda part: order.index(_quarter(part)))
        scrambled = Rows.joined([part.rows for part in by_quarter])
        rows = rows._replace(flux=scrambled.flux, reason=scrambled.reason)
    if recipe.cadence:
        rows, cadence = _cadence.binned(rows, recipe.cadence, counts)
    if recipe.by_cadence_no:
        first, last = np.flatnonzero(rows.reason == Reason.GOOD)[[0, -1]].tolist()
        outside = len(rows.time) - (last + 1 - first)
        counts.dropped["before the first usable row or after the last"] += outside
        rows = rows.at(slice(first, last + 1))
    numbered = recipe.by_cadence_no and (np.abs(rows.cadence_no) < 2**53).all()
    if numbered:
        places = _cadence.places_by_number(name, rows)
    else:
        places = _cadence.places_by_time(name, rows.time, cadence, max_gap)
    steps, good = np.arange(places[-1] + 1), rows.reason == Reason.GOOD
    flux, mask = np.zeros(len(steps), np.float32), np.zeros(len(steps), np.int64)
    flux[places[good]], mask[places[good]] = _recipe.scaled(name, rows.flux[good], recipe), 1
    if not np.isfinite(flux).all():
        raise core.DataError(
            f"{name} has a flux that overflows when it is scaled. Fix or remove that value."
        )
    by_reason = np.bincount(rows.reason, minlength=len(Reason))
    by_reason[Reason.GAP] = len(steps) - len(places)
    counts.masked.update({words: int(by_reason[reason]) for reason, words in WORDS.items()})
    offset = _offset(rows.time, cadence)
    exact = np.interp(steps, places, rows.time - offset)
    time = exact.astype(np.float32)
    remainder = None if _fits(exact, cadence, 1) else ((exact - time) * mask).astype(np.float32)
    numbers = steps + int(rows.cadence_no[0]) if numbered else steps
    counts.steps += len(steps)
    stored_numbers = numbers if recipe.by_cadence_no else None
    return LightCurve(time, flux, mask, offset, remainder, stored_numbers)


def _quarter(segment: Segment) -> int:
    quarter = re.fullmatch(r"[qQ]?(0?[0-9]|1[0-7])([.,]0*)?", segment.part)
    if not quarter:
        raise core.DataError(
            f"{segment.path} does not say which of Kepler's quarters 0 to 17 it holds, so it cannot "
            "be scrambled. It needs the keyword QUARTER, or a column 'quarter'."
        )
    return int(quarter[1])


def _offset(time: core.Array, cadence: float) -> int:
    if _fits(time, cadence, 4):
        return 0
    if not abs(time[0]) < 2**53:
        raise core.DataError(f"The time {time[0]} is too large to be in days. Pass --time_unit.")
    return math.floor(float(time[0]))


def _fits(time: core.Array, cadence: float, parts: int) -> bool:
    """Whether float32 holds these rising times accurately, and resolves 1 / `parts` of a time step."""
    spacing = np.spacing(np.float32(max(-time[0], time[-1])))
    if spacing > cadence / parts:
        return False
    return bool(spacing < _TOLERANCE or np.abs(time - time.astype(np.float32)).max() < _TOLERANCE)
