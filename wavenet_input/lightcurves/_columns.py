"""Works out what each column of a table is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves import _names
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats._table import Table

_ADVICE = "Name them with --time_column and --flux_column, or give their numbers from 1."
_KIND_ADVICE = "Pass --magnitudes if they are magnitudes, or --no-magnitudes if they are fluxes."

# Stars have magnitudes up to about 30, and instrumental and differential ones go down to about -30. A
# normalised flux is near 1.
_LARGEST_MAGNITUDE, _NEAR_ONE = 30, 0.1
_NO_COLUMN = "none"
_LATEST_DAY = 1e7
_WHOLE = re.compile(r"-?\d*")


class Columns(NamedTuple):
    """The number of each column, from 0, or None if there is no such column; and their units.

    Attributes:
        time_unit: One of `_names.PER_DAY`.
        magnitudes: Whether the flux column holds magnitudes.
        scale: What that column is multiplied by, as for millimagnitudes.
    """

    time: int
    flux: int
    quality: int | None
    limit: int | None
    magnitude_error: int | None
    cadence_no: int | None
    star: int | None
    band: int | None
    part: int | None
    observer: int | None
    time_unit: str
    magnitudes: bool
    scale: float


def choose(table: Table, options: ReadOptions) -> Columns:
    """Returns the columns of a file, given its first table."""
    names = [*map(_names.plain, table.names)]
    time, flux, guessed = _time_and_flux(table, names, options)
    table.find_mark([time, flux])
    if guessed:
        _check_guess(table, time, flux)

    def other(usual: Sequence[str], given: str | None = None) -> int | None:
        if given is not None:
            return None if given == _NO_COLUMN else _given(table, names, given)
        found = (names.index(name) for name in usual if name in names)
        return next((column for column in found if column not in (time, flux)), None)

    columns = Columns(
        time,
        flux,
        quality=other(_names.FITS_QUALITY if table.fits else _names.QUALITY),
        limit=other([*_names.LIMIT, f"l{names[flux]}"]),  # VizieR has l_Vmag beside Vmag.
        magnitude_error=other(_names.MAGNITUDE_ERROR),
        cadence_no=other(_names.CADENCE_NO),
        star=other([*_names.STAR], options.star_column),
        band=other(_names.BAND, options.band_column),
        part=other(_names.PART),
        observer=other(_names.OBSERVER),
        time_unit=options.time_unit or _time_unit(table, time),
        magnitudes=_are_magnitudes(table, flux, options.magnitudes),
        scale=_names.scale_of(table.names[flux], table.units[flux]),
    )
    if _NO_COLUMN not in (options.star_column, options.band_column):
        _check_labels(table, names, columns)
    return columns


def described(table: Table, columns: Columns) -> str:
    """Returns, say, "time 'hjd' in days, magnitude 'mag', band 'filtercode'"."""
    roles = {
        "time": columns.time,
        "magnitude" if columns.magnitudes else "flux": columns.flux,
        "quality": columns.quality,
        "limit": columns.limit,
        "cadence number": columns.cadence_no,
        "star": columns.star,
        "band": columns.band,
        "quarter or sector": columns.part,
    }
    texts = [f"{role} {_title(table, n)}" for role, n in roles.items() if n is not None]
    texts[0] += " in days" if _names.PER_DAY[columns.time_unit] == 1 else f" in {columns.time_unit}"
    return ", ".join(texts)


def _title(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names[column] else f"column {column + 1}"


def _time_and_flux(table: Table, names: list[str], options: ReadOptions) -> tuple[int, int, bool]:
    """Returns the time and flux columns, and whether they were guessed from their positions alone."""
    if options.time_column is None:
        times = _filled(table, names, _names.TIME)
        if times and "jd" in names[times[0]]:  # The AAVSO gives an HJD for only some rows.
            times = [min((n for n in times if "jd" in names[n]), key=table.blanks)]
        time = _only(table, names, times[0]) if times else None
    else:
        time = _given(table, names, options.time_column)
    if options.flux_column is None:
        flux = _flux(table, names, options)
    else:
        flux = _given(table, names, options.flux_column)
    if time is not None and flux is not None:
        return time, flux, False
    filled = [column for column in range(len(names)) if table.blanks(column) < 1]
    free = [column for column in filled if column not in (time, flux)]
    only_two = len(filled) == 2 and not any(map(_names.is_error, names))
    # With no names, a third column is taken for the flux's error.
    if only_two or (len(free) == len(filled) == 3 and not any(names)):
        return free.pop(0) if time is None else time, free[0] if flux is None else flux, True
    unnamed = f"{len(filled)} columns and no header that is recognised"
    listed = f"the columns {', '.join(names)}" if any(names) else unnamed
    raise _ambiguous(table, f"it has {listed}. Which are the time and the flux?")


def _ambiguous(table: Table, problem: str, advice: str = _ADVICE) -> core.DataError:
    return core.DataError(f"{table.path} is ambiguous: {problem} {advice}")


def _flux(table: Table, names: list[str], options: ReadOptions) -> int | None:
    fluxes = _names.FITS_FLUX if table.fits else _names.FLUX
    kinds = [_names.MAGNITUDE, fluxes] if options.magnitudes else [fluxes, _names.MAGNITUDE]
    others = [n for n in names if _names.is_magnitude(n) and not (n[0] == "l" and n[1:] in names)]
    found = _filled(table, names, [*kinds[0], *kinds[1], *others])
    if not found:
        return None
    if names[found[0]] not in (*fluxes, *_names.MAGNITUDE) and len(found) > 1:
        raise _ambiguous(table, "several columns are magnitudes.")
    return _only(table, names, found[0])


def _filled(table: Table, names: list[str], usual: Sequence[str]) -> list[int]:
    """Returns the columns that have these names, without empty ones unless all are empty."""
    found = [names.index(name) for name in dict.fromkeys(usual) if name in names]
    if len(found) < 2 or table.fits:
        return found
    return [column for column in found if table.blanks(column) < 1] or found


def _given(table: Table, names: list[str], given: str) -> int:
    if given.isdecimal():
        what = f"For {table.path}, a column's number"
        return core.as_integer(what, int(given), 1, len(names)) - 1
    if table.names.count(given) == 1:
        return table.names.index(given)
    if not _names.plain(given) or _names.plain(given) not in names:
        hint = core.did_you_mean(given, filter(None, table.names))
        raise core.DataError(f"{table.path} has no column {given!r}. {hint}")
    return _only(table, names, names.index(_names.plain(given)))


def _only(table: Table, names: list[str], column: int) -> int:
    same = [n for n, name in enumerate(names) if name == names[column]]
    # Of "time" and "time_s", or "Flux" and "Flux (raw)", the bare name is meant.
    bare = [n for n in same if table.names[n].lower() == names[column]]
    if len(same) > 1 and len(bare) != 1:
        raise _ambiguous(table, f"several columns are {names[column]!r}.")
    return (bare or same)[0]


def _check_guess(table: Table, time: int, flux: int) -> None:
    """Checks the guessed columns: times should be monotonic, and fluxes should not."""

    def steady(values: core.Array) -> bool:
        steps = np.diff(values[np.isfinite(values)])
        return bool(max((steps > 0).sum(), (steps < 0).sum()) >= 0.9 * len(steps))

    times, fluxes, width = table.numbers(time), table.numbers(flux, []), len(table.names)
    cells = (cell for column in range(width) for cell in table.labels(column)[0])
    whole = not (np.nan_to_num([times, fluxes]) % 1).any()  # If not, the cells need no check.
    if whole and table.separator == "," and width > 2 and all(map(_WHOLE.fullmatch, cells)):
        problem = "its commas could be decimal marks"
    elif len(times) > 4 and steady(fluxes) and (not steady(times) or width > 2):
        problem = "the column that would be the flux only rises or only falls, as times do"
    else:
        return
    raise _ambiguous(table, f"it does not name its time and flux, and {problem}.")


def _check_labels(table: Table, names: list[str], columns: Columns) -> None:
    """Raises if an unused column seems to sort a series' rows into several stars or bands."""
    used = [column for column in (columns.star, columns.band) if column is not None]
    for column, name in enumerate(names if len(used) < 2 else ()):
        if column in (columns.time, columns.flux, *used):
            continue
        if name in _names.PERHAPS_LABELS or (not name and table.starts_with_word(column)):
            texts, codes = table.labels(column)
            series = table.labels(used[0])[1] if used else 0 * codes
            divides = len(np.unique(series * len(texts) + codes)) > len(np.unique(series))
            if divides and 1 < len([*filter(None, texts)]) <= len(codes) // 2:
                raise core.DataError(
                    f"{table.path} is ambiguous: its rows differ in {_title(table, column)}, as "
                    f"{texts[0]!r:.40} and {texts[1]!r:.40} do. If they are several stars or bands, "
                    f"pass --star_column={column + 1} or --band_column={column + 1}. If not, pass "
                    f"--{'band' if columns.band is None else 'star'}_column={_NO_COLUMN}."
                )


def _time_unit(table: Table, time: int) -> str:
    unit = _names.time_unit(table.names[time], table.units[time])
    said = f"{_title(table, time)} says"
    if unit is None and (unit := _names.remarked_unit(table.names[time], table.remarks)):
        said = "a comment says"
    if unit is not None and unit in _names.PER_DAY:
        return unit
    unit = unit or _names.strange_unit(table.names[time], table.units[time])
    if unit is None and abs(median := _median(table.numbers(time), 0)) < _LATEST_DAY:
        return "d"
    advice = "Give the unit with --time_unit, such as s, min, h or d."
    if unit:
        raise _ambiguous(table, f"{said} {unit!r:.40}.", advice)
    raise _ambiguous(table, f"its times are about {median:.3g}, too large for days.", advice)


def _are_magnitudes(table: Table, flux: int, stated: bool | None) -> bool:
    if stated is None:
        stated = _names.holds_magnitudes(table.names[flux], table.units[flux])
    if stated is not None:
        return stated
    values = table.numbers(flux, [])
    # Most rows may hold a stand-in such as 99.99.
    median = _median(values[~((np.abs(values) > 99.9) & (np.abs(values) < 100))], 1)
    if abs(median) <= _LARGEST_MAGNITUDE and abs(median - 1) > _NEAR_ONE:
        problem = f"the values of {_title(table, flux)} are around {median:.4g}, so they could be"
        raise _ambiguous(table, f"{problem} magnitudes or fluxes.", _KIND_ADVICE)
    return False


def _median(values: core.Array, otherwise: float) -> float:
    """Returns about the median of those that are finite."""
    finite = np.sort(values[np.isfinite(values)])
    return float(finite[(len(finite) - 1) // 2]) if len(finite) else otherwise
