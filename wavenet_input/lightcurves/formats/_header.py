"""Finds the names and the units above a light curve's rows. They may be in a comment, or absent."""

import re
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from feedline.storage import spreadsheets
from feedline.wavenet_input.lightcurves import _names
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats._table import parts_of

_LONGEST_TITLE = 4
_NAME_AND_UNIT = re.compile(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])*")


class Line(NamedTuple):
    """One of a file's first lines. A comment's cells are those after its mark."""

    number: int
    cells: list[str]
    comment: bool

    @property
    def width(self) -> int:
        """The number of cells, apart from empty ones at the end."""
        return max((number for number, cell in enumerate(self.cells, 1) if cell), default=0)


def split(
    path: str, lines: Iterable[Line], aligned: bool, width: int, options: ReadOptions
) -> tuple[list[str], list[str], list[Line]]:
    """Returns the names, the units and the first rows of a table whose rows have `width` cells."""
    given = [_names.plain(name) for name in (options.time_column, options.flux_column) if name]
    known = {*_names.TIME, *_names.FLUX, *(name for name in given if not name.isdecimal())} - {""}

    def score(line: Line) -> int:
        """Counts the names of a time or a flux."""
        names = {_names.plain(cell) for cell in line.cells if not cell[:1].isdigit()}
        return sum(name in known or _names.is_magnitude(name) for name in names)

    above: list[Line] = []
    data: list[Line] = []
    named = False
    for line in lines:
        in_place = named or len(line.cells) == width
        is_row = not line.comment and (
            has_two_numbers(line.cells)
            or (in_place and not score(line) and _is_faulty_row(line.cells))
        )
        if not is_row and (aligned or (line.comment and len(line.cells) == 1)):
            # A unit in brackets is no column, and nor is a label such as "Columns:".
            text = re.sub(r"^\w+:", "", " ".join(line.cells))
            line = line._replace(cells=_NAME_AND_UNIT.findall(text))
        if not (named or is_row or line.comment) and score(line) > 1:
            above, data, named = above + data, [], True  # Any rows were a title with numbers in it.
        if not (data or is_row):
            above.append(line)
        elif not line.comment:
            data.append(line)
        if len(data) > _LONGEST_TITLE:
            break
    names, units = _names_and_units(above, data, score, aligned) if data else ([], [])
    if not names and _is_numbered_header(data):
        message = f"{path}: line {data.pop(0).number} is skipped, because it looks like a title."
        warnings.warn(message, stacklevel=1)
    return names, units, data


def has_two_numbers(cells: list[str]) -> bool:
    """Whether two cells are numbers or limits."""
    numbers = filter(_is_number, cells)
    return bool(next(numbers, None) and next(numbers, None))


def _is_number(cell: str) -> bool:
    return spreadsheets.is_number(parts_of(cell)[1])


def _is_faulty_row(cells: list[str]) -> bool:
    """Whether a line is a row with a bad or missing cell. As a title, it would be dropped silently."""
    digits = (_is_number(cell) or re.fullmatch(r"[\W_]*\d[\W\d_]*", cell) for cell in cells)
    return any(digits) and not any(map(_names.is_unit, cells))


def _names_and_units(
    above: list[Line], data: list[Line], score: Callable[[Line], int], aligned: bool
) -> tuple[list[str], list[str]]:
    above = [line for line in above if any(map(str.isalnum, "".join(line.cells)))]
    least, most = max(row.width for row in data), max(len(row.cells) for row in data)
    found: list[tuple[Line, list[str]]] = []
    for line, below in zip(above, [*above[1:], None], strict=False):
        if found and line.cells is found[-1][1] and _are_units(line, found[-1][0], score):
            continue
        # A title or a remark may hold the words by chance, but then it is not as wide as the data.
        if least <= line.width <= most:
            fits = score(line) > 0 or not (below or line.comment or "" in line.cells[: line.width])
        else:
            fits = score(line) > 1 and not line.comment
            fits &= not aligned if line.width > most else not below
        if fits:
            has_units = below and (not below.comment or _are_units(below, line, score))
            found.append((line, below.cells if below and has_units else []))
    if not found:
        return [], []
    header, units = max(reversed(found), key=lambda each: (not each[0].comment, score(each[0])))
    return header.cells[: header.width], units


def _are_units(line: Line, header: Line, score: Callable[[Line], int]) -> bool:
    """Units such as "days" or "mag" look like names, but are below a line with as many names."""
    return score(header) >= score(line) and any(map(_names.is_unit, line.cells))


def _is_numbered_header(data: list[Line]) -> bool:
    """Whether the first row is whole numbers far from the times, as pandas's header "0,1" is."""
    if len(data) <= _LONGEST_TITLE or not all(re.fullmatch("[0-9]*", c) for c in data[0].cells):
        return False
    column = next(number for number, cell in enumerate(data[0].cells) if cell)
    texts = [spreadsheets.normalize_cell("".join(row.cells[column : column + 1])) for row in data]
    times = [spreadsheets.number(text, "," if "," in text else ".") for text in texts]
    steps = np.abs(np.diff([time for time in times if time is not None and np.isfinite(time)]))
    return bool(len(steps) > 2 and steps[0] > 1000 * np.median(steps))
