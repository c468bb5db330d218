"""Sorts a segment's rows by time, masks placeholder values, and centres the flux on 0."""

import warnings

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves import _cadence
from feedline.wavenet_input.lightcurves._recipe import Recipe
from feedline.wavenet_input.lightcurves._segment import Reason, RowCounts, Rows, Segment

_LARGEST = 1e30  # Well within float32.

# What pipelines write for a missing value: 0, -1, a run of nines, and a few others.
_NINES = [float(f"{'9' * a}.{'9' * b}") for a in range(1, 11) for b in range(7) if a + b > 1]
_WRITTEN = np.array(
    [0, -1, 29.999, -32768, 1e20, -1e20, 1e30, -1e30, *_NINES, *np.negative(_NINES)]
)
_STAND_INS = np.unique([_WRITTEN, _WRITTEN.astype(np.float32)])  # A FITS file may have either.
_NO_STAR_HAS = 50  # Magnitudes.
_TOO_FAINT = 30  # Magnitudes, though an instrument's own may lie there.
_FAR = 5  # Magnitudes.


def normalised(segment: Segment, recipe: Recipe, counts: RowCounts) -> tuple[Rows, bool] | None:
    """Returns the rows that have a time, and whether their flux is relative. None if none is usable."""
    time, flux, reason, numbers = segment.rows
    reason = np.where(_stand_ins(segment), np.uint8(Reason.STAND_IN), reason)
    time = np.where(_far_stand_ins(time, np.isfinite(time)), np.nan, time) / segment.per_day
    timed, good = np.isfinite(time), reason == Reason.GOOD
    if not (timed & good).any():
        counts.dropped["of series with no usable row"] += len(time)
        return None
    if recipe.scramble:  # Scrambling moves other fluxes to the rows whose time is missing.
        time = _cadence.interpolated(time, numbers)
        timed = np.isfinite(time)
    # AstroWaveNet's median also counts the fluxes that have a cadence number and no time.
    flux, relative = _centred(segment, good if recipe.by_cadence_no else good & timed, recipe)
    rows = Rows(time, flux, reason, numbers)
    if not timed.all():
        counts.dropped["with no time"] += int((~timed).sum())
        rows = rows.at(timed)
    if not (rows.time[1:] > rows.time[:-1]).all():
        rows = _in_order(segment, rows, counts)
    largest = max(np.abs(rows.flux[rows.reason == Reason.GOOD]).max(), np.abs(rows.time).max())
    if not largest < _LARGEST:
        raise core.DataError(
            f"{segment.path} has a time or a flux far beyond what a star can have. Fix or remove that value."
        )
    if not (recipe.cadence or segment.observers):
        _cadence.check_is_single(segment.path, rows.time)
    return rows, relative


def _stand_ins(segment: Segment) -> core.Array:
    """Returns which of the unmasked fluxes are placeholders for a missing value."""
    values, good = segment.rows.flux, segment.rows.reason == Reason.GOOD
    if not segment.magnitudes:
        return _far_stand_ins(values, good)
    found: core.Array = good & (np.abs(values * segment.scale) > _NO_STAR_HAS)
    usual = good & (_is_usual(values) | (values * segment.scale >= _TOO_FAINT))
    if usual.any() and (others := values[good & ~usual & ~found]).size:
        beyond = np.maximum(others.min() - values, values - others.max())
        found |= usual & (beyond * segment.scale > _FAR)
    return found


def _far_stand_ins(values: core.Array, known: core.Array) -> core.Array:
    """Finds placeholders. One could also be a real value, so it must be far from the other values."""
    usual: core.Array = known & _is_usual(values)
    if not usual.any():
        return usual
    others = values[known & ~usual]
    if not others.size:
        return usual & (values <= -99)
    median, outside = np.median(others), (values < others.min()) | (values > others.max())
    far = (np.abs(values - median) > max(10 * others.std(), 0.2 * abs(median))) & (others.size > 4)
    impossible = (np.abs(values) >= 1e19) | ((values <= -99) & (others.min() > 0))
    usual &= outside & (far | impossible)
    return usual


def _is_usual(values: core.Array) -> core.Array:
    found: core.Array = values == _STAND_INS[np.searchsorted(_STAND_INS[:-1], values)]
    return found


def _centred(segment: Segment, counted: core.Array, recipe: Recipe) -> tuple[core.Array, bool]:
    flux: core.Array = segment.rows.flux * segment.scale
    if segment.magnitudes:
        flux = 10 ** (-0.4 * flux)
    if recipe.float32:
        flux = flux.astype(np.float32)
    values = flux[counted]
    median = np.median(values)
    positive = values.min() > 0 or np.quantile(values, 0.25) > 0
    if recipe.invert:
        flux = 2 * median - flux
    relative = bool(positive or segment.scale != 1)  # A unit such as ppm is relative already.
    if not relative:
        warnings.warn(
            f"{segment.path}: the flux is near or below 0, so its median is subtracted, and the flux "
            "is not divided by the median.",
            stacklevel=1,
        )
    return flux / median - 1 if positive else flux - median, relative


def _in_order(segment: Segment, rows: Rows, counts: RowCounts) -> Rows:
    rows = rows.at(np.argsort(rows.time, kind="stable"))
    repeated = rows.time[1:][np.diff(rows.time) == 0]
    if not repeated.size:
        return rows
    if not segment.observers:
        raise core.DataError(
            f"{segment.path} has the time {repeated[0] * segment.per_day} more than once. Remove the "
            "repeats, or save the times with more digits. If it holds several stars or bands, name "
            "the column that tells them apart with --star_column or --band_column."
        )
    return _cadence.averaged(rows, counts)
