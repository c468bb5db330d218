"""Sorts the rows of a file into segments, by star, band and quarter."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline import core
from feedline.storage import spreadsheets
from feedline.wavenet_input.lightcurves import _columns, _names, _quality, _stars
from feedline.wavenet_input.lightcurves._columns import Columns
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves._segment import Reason, RowCounts, Rows, Segment
from feedline.wavenet_input.lightcurves._stars import Star
from feedline.wavenet_input.lightcurves.formats._table import Table

_T = TypeVar("_T")

# What shows the mission: the header's telescope, the star's catalogue, or a column's name.
_MISSIONS = {
    **dict.fromkeys(["kepler", "k2", "kic", "epic", "bkjd", "quarter", "campaign"], "Kepler"),
    **dict.fromkeys(["tess", "tic", "btjd", "sector"], "TESS"),
    "sapquality": "Kepler",
}
_NOT_A_LIMIT = {*spreadsheets.MISSING, "0", "0.0", "0,0", "false", "f", "no", "n"}


def read(
    tables: Iterator[Table], options: ReadOptions, keep: Callable[[Segment], _T], counts: RowCounts
) -> list[tuple[Star, str, _T]]:
    """Hands the segments of one file to `keep`, and returns each one's star, band and offset."""
    first = next(tables)
    path, columns = first.path, _columns.choose(first, options)
    if options.quality_bitmask in (0, "none"):
        columns = columns._replace(quality=None)
    counts.columns[_columns.described(first, columns)] += 1
    own = _stars.of_file(path, first.facts)

    def star_of(cell: str) -> Star:
        if columns.star is None:
            return own
        catalogue = _names.STAR.get(_names.plain(first.names[columns.star]), "")
        return _stars.of_cell(path, cell, catalogue)

    quarter = str(first.facts.get("QUARTER", ""))
    per_day, observers = _names.PER_DAY[columns.time_unit], columns.observer is not None
    bits = 0
    if columns.quality is not None:
        star = star_of("" if columns.star is None else first.labels(columns.star)[0][0])
        mission = _mission(first, columns.quality, [star.catalogue, own.catalogue])
        bits = _quality.bits_of(path, options.quality_bitmask, mission)
    kept = []
    spellings: dict[str, str] = {}
    tables = itertools.chain([first], tables)
    for labels, rows in _groups(tables, columns, bits):
        cell, band, part = (unicodedata.normalize("NFC", label) for label in labels)
        counts.rows += len(rows.time)
        if columns.band is not None and options.band not in (None, band):
            counts.dropped["of other bands"] += len(rows.time)
            continue
        units = (per_day, columns.magnitudes, columns.scale)
        segment = Segment(path, part or quarter, rows, *units, observers)
        # Observers write one star as "SS CYG" and as "SS  Cyg".
        cell = " ".join(cell.split())
        cell = spellings.setdefault(cell.casefold(), cell)
        kept.append((star_of(cell), band, keep(segment)))
    stars = {star for star, _, _ in kept}
    if len(stars) == 1 and own.number is not None and kept[0][0].number is None:
        return [(own, band, offset) for _, band, offset in kept]
    if len(stars) > 1 and Star(path=path) in stars:
        raise core.DataError(f"{path} names the star in some rows and not in others. Fill them in.")
    return kept


def _mission(table: Table, quality: int, catalogues: list[str]) -> str | None:
    if _names.plain(table.names[quality]) == "catflags":
        return "ZTF"
    signs = [str(table.facts.get("TELESCOP", "")), *catalogues, *table.names]
    return next(filter(None, (_MISSIONS.get(_names.plain(sign)) for sign in signs)), None)


def _groups(
    tables: Iterable[Table], columns: Columns, bits: int
) -> Iterator[tuple[Sequence[str], Rows]]:
    """Yields each table's rows that share a star, a band and a quarter, in order of appearance."""
    for table in tables:
        rows = _rows(table, columns, bits)
        codes = np.zeros(len(rows.time), np.int64)
        labelled = (columns.star, columns.band, columns.part)
        found = [([""], codes) if column is None else table.labels(column) for column in labelled]
        groups: list[Any] = [slice(None)]
        for texts, own in found:
            if len(texts) > 1:
                codes = np.unique(codes * len(texts) + own, return_inverse=True)[1]
        if codes.any():
            groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
            groups.sort(key=lambda group: group[0])
        for group in groups:
            yield [texts[own[group][0]] for texts, own in found], rows.at(group)


def _rows(table: Table, columns: Columns, bits: int) -> Rows:
    limits: list[int] = []
    table.find_mark([columns.time, columns.flux])
    time, flux = table.numbers(columns.time), table.numbers(columns.flux, limits)
    reason = np.zeros(len(time), np.uint8)
    if columns.quality is not None:
        reason[table.flags(columns.quality) & bits != 0] = Reason.FLAGGED
    if columns.magnitude_error is not None:
        # ASAS-SN marks a non-detection by an error of 99.99, and may give its limit as the value.
        undetected = table.between(columns.magnitude_error, 99.98, 100)
        if not undetected.all():  # In every row, 99.99 only means that the errors are unknown.
            reason[undetected] = Reason.STAND_IN
    reason[~np.isfinite(flux)] = Reason.NO_FLUX
    if columns.limit is not None:
        texts, codes = table.labels(columns.limit)
        reason[np.take([text.lower() not in _NOT_A_LIMIT for text in texts], codes)] = Reason.LIMIT
    reason[limits] = Reason.LIMIT
    if columns.cadence_no is None:
        return Rows(time, flux, reason, np.full(len(time), np.nan))
    return Rows(time, flux, reason, table.numbers(columns.cadence_no))
