"""Works out which columns of a text file are a light curve's."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._segment import ReadOptions, Segment, flux_of, star_in
from feedline.wavenet_input.lightcurves._table import Row, Table, read_table

# Names as `_plain` spells them, the likeliest first.
_TIME = ("time", "bjd", "bkjd", "btjd", "bjdtdb", "hjd", "mjd", "jd", "t", "days", "day")
_FLUX = (
    "flux",
    "pdcsapflux",
    "correctedflux",
    "normalizedflux",
    "normalisedflux",
    "normflux",
    "relativeflux",
    "relflux",
    "fcor",
    "sapflux",
    "brightness",
    "f",
)
_MAGNITUDE = re.compile(r".*mag(nitude)?s?")
_ERROR = re.compile(r"err|sigma|unc|fehler|^e(flux|mag)")
_QUALITY = ("quality", "sapquality", "flag", "flags", "qualityflag", "qualityflags", "qflag")
_STAR = {
    "keplerid": "KIC",
    "kepid": "KIC",
    "kic": "KIC",
    "epic": "EPIC",
    "ticid": "TIC",
    "tic": "TIC",
    "starid": "",
    "star": "",
    "objectid": "",
    "object": "",
    "targetid": "",
    "target": "",
}
_PART = ("quarter", "sector", "campaign")

_ADVICE = "Name them with --time_column and --flux_column, or give their numbers from 1."


def read_csv(path: str, content: bytes, options: ReadOptions) -> list[Segment]:
    """Returns a segment for each star, and for each of its quarters if a column tells them apart."""
    table = read_table(path, content, lambda cells: _score(cells, options) > 1)
    names = _header(table, options)
    time_column, flux_column, guessed = _columns(table, names, options)
    mark = options.decimal or table.decimal_mark([time_column, flux_column])
    time, flux = table.numbers(time_column, mark), table.numbers(flux_column, mark)
    if guessed:
        _check_guess(table, time, flux)
    if not any(names) and _starts_with_a_title(table, time):
        warnings.warn(
            f"{path}: line {table.rows[0].line} is taken for a title, and not for data.",
            stacklevel=1,
        )
        table, time, flux = table._replace(rows=table.rows[1:]), time[1:], flux[1:]
    if _MAGNITUDE.fullmatch(names[flux_column]):
        flux = flux_of(flux)
    flagged = np.zeros(len(time), bool)
    if options.quality_bitmask and (column := _find(names, _QUALITY)) is not None:
        flagged |= (
            np.nan_to_num(table.numbers(column, mark, flags=True)).astype(np.int64)
            & options.quality_bitmask
            != 0
        )
    labels = [column for each in (_STAR, _PART) if (column := _find(names, list(each))) is not None]
    groups: dict[tuple[str, ...], list[int]] = {}
    for number, row in enumerate(table.rows):
        groups.setdefault(tuple(row.cells[column] for column in labels), []).append(number)
    return [
        Segment(
            path, _star(table, names, table.rows[rows[0]]), time[rows], flux[rows], flagged[rows]
        )
        for rows in groups.values()
    ]


def _plain(name: str) -> str:
    """Returns "time" for "Time (BJD - 2454833)", "bjd" for "BJD - 2454833", and "vmag" for "V (mag)"."""
    name = re.sub(r"[(\[]\s*mags?\s*[)\]]", "mag", name.lower())
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[(\[].*|[-+]\s*\d{4,}.*", "", name))


def _find(names: list[str], wanted: Sequence[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _score(cells: list[str], options: ReadOptions) -> int:
    """Returns how many known names of a time or a flux these cells hold."""
    given = [
        _plain(name)
        for name in (options.time_column, options.flux_column)
        if name and not name.isdecimal()
    ]
    return sum(
        name in (*_TIME, *_FLUX, *given) or bool(_MAGNITUDE.fullmatch(name))
        for name in set(map(_plain, cells))
    )


def _header(table: Table, options: ReadOptions) -> list[str]:
    """Returns the columns' names, all "" if no line above the data names them."""
    width = len(table.rows[0].cells)
    fitting = []
    for row in table.above:
        cells = row.cells[: _width(row)]
        if table.separator == " " or (row.comment and len(cells) == 1):
            # A unit in brackets is no column, and nor is a label such as "Columns:".
            cells = (
                re.sub(r"^\w+:|\s*[(\[](?!mag)[^)\]]*[)\]]", "", " ".join(cells))
                .replace(" (mag", "(mag")
                .split()
            )
        score = _score(cells, options)
        # A title or a remark may hold the words by chance, but then it is not as wide as the data.
        if len(cells) == width or (
            score > 1 and len(cells) > width and table.separator != " " and not row.comment
        ):
            if score or (not row.comment and row is table.above[-1] and all(cells)):
                fitting.append((not row.comment, score, row.line, cells))
        elif (
            score > 1
            and len(cells) < width
            and (table.separator == "," or not row.comment)
            and row is table.above[-1]
        ):
            raise core.DataError(
                f"{table.path} is ambiguous: line {row.line} names {len(cells)} columns, and line "
                f"{table.rows[0].line} has {width}. If it has decimal commas, save it with semicolons."
            )
    return [_plain(cell) for cell in max(fitting)[-1][:width]] if fitting else [""] * width


def _starts_with_a_title(table: Table, time: core.Array) -> bool:
    """Whether the first row is whole numbers far from all other times, as pandas's header "0,1" is."""
    steps = np.abs(np.diff(time[np.isfinite(time)]))
    whole = all(re.fullmatch("[0-9]*", cell) for cell in table.rows[0].cells)
    return bool(
        whole and np.isfinite(time[0]) and len(steps) > 3 and steps[0] > 1000 * np.median(steps)
    )


def _width(row: Row) -> int:
    return max((number for number, cell in enumerate(row.cells, 1) if cell), default=0)


def _columns(table: Table, names: list[str], options: ReadOptions) -> tuple[int, int, bool]:
    """Returns the columns of time and flux, and whether their places alone say so."""
    time = _column(table, names, options.time_column, _TIME)
    flux = _column(
        table, names, options.flux_column, [*_FLUX, *filter(_MAGNITUDE.fullmatch, names)]
    )
    filled = [c for c in range(len(names)) if any(row.cells[c] for row in table.rows)]
    if time is not None and flux is not None:
        return time, flux, False
    free = [column for column in filled if column not in (time, flux)]
    # With no names, a third column is taken for the flux's error.
    if (len(filled) == 2 and not any(map(_ERROR.search, names))) or (
        len(free) == len(filled) == 3 and not any(names)
    ):
        return free.pop(0) if time is None else time, free[0] if flux is None else flux, True
    listed = (
        f"the columns {', '.join(names)}"
        if any(names)
        else f"{len(filled)} columns and no header that is recognised"
    )
    raise core.DataError(
        f"{table.path} has {listed}, so it is ambiguous which are the time and the flux. {_ADVICE}"
    )


def _column(table: Table, names: list[str], given: str | None, usual: Sequence[str]) -> int | None:
    if given is None:
        found = _find(names, usual)
    elif given.isdecimal():
        return (
            core.as_integer(f"For {table.path}, a column's number", int(given), 1, len(names)) - 1
        )
    elif (found := _find(names, [_plain(given)])) is None:
        hint = core.did_you_mean(_plain(given), filter(None, names))
        raise core.DataError(f"{table.path} has no column {given!r}. {hint}")
    if (
        given is None
        and found is not None
        and _MAGNITUDE.fullmatch(names[found])
        and sum(map(bool, map(_MAGNITUDE.fullmatch, names))) > 1
    ):
        raise core.DataError(
            f"{table.path} is ambiguous: several columns are magnitudes. {_ADVICE}"
        )
    if found is not None and names.count(names[found]) > 1:
        raise core.DataError(
            f"{table.path} is ambiguous: several columns are {names[found]!r}. {_ADVICE}"
        )
    return found


def _check_guess(table: Table, time: core.Array, flux: core.Array) -> None:
    """Times run one way and fluxes do not, so anything else means that the guess may be wrong."""

    def steady(values: core.Array) -> bool:
        steps = np.diff(values[np.isfinite(values)])
        return bool(max((steps > 0).sum(), (steps < 0).sum()) >= 0.9 * len(steps))

    whole = all(re.fullmatch(r"-?\d*", cell) for row in table.rows for cell in row.cells)
    if whole and table.separator == "," and len(table.rows[0].cells) > 2:
        problem = "its commas could be decimal ones"
    elif len(time) > 4 and steady(flux) and (not steady(time) or len(table.rows[0].cells) > 2):
        problem = "the column that would be the flux runs one way, as times do"
    else:
        return
    raise core.DataError(
        f"{table.path} is ambiguous: it does not name its time and flux, and {problem}. {_ADVICE}"
    )


def _star(table: Table, names: list[str], row: Row) -> tuple[str, int] | None:
    column = _find(names, list(_STAR))
    if column is None:
        return star_in(table.path)
    cell = row.cells[column]
    if number := re.fullmatch(r"(\d+)([.,]0*)?", cell):
        return _STAR[names[column]], int(number[1])
    if star := star_in(cell):
        return star
    if all(other.cells[column] == cell for other in table.rows):
        return star_in(table.path)
    raise core.DataError(
        f"{table.path}, line {row.line}: the star {cell!r:.60} has no number, such as KIC 11442793."
    )
