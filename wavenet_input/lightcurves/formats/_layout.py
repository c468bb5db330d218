"""Finds the separator, the header and the start of the data in the first lines of a text file."""

import itertools
import re
import warnings
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.storage import spreadsheets
from feedline.wavenet_input.lightcurves import _names
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats._table import parts_of

# What a spreadsheet shows in place of a value, such as #N/A, #REF! or ####, starts no comment.
COMMENT = re.compile(r"""\s*"?(#(?!N/A|[A-Z/0]+[!?]|#+"?[,;|\t]"?\d)|%|//|!|\\)""")

_REMARK = re.compile(r'(?<=\d)\s+# [^"]*$')
_NAME_AND_UNIT = re.compile(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])*")
_SEPARATORS = (*spreadsheets.SEPARATORS, " ")
_LINES_SAMPLED = (20, 400)  # The second, if the first are mostly a title.
_LONGEST_TITLE = 4


class Layout(NamedTuple):
    """How a text file is laid out.

    Attributes:
        separator: What stands between cells; a space for any white space.
        start: The number of the line in which the data starts, from 1.
        above: The lines before that.
        width: The most cells that the first rows of data fill.
        names: Those of the columns, or none if no line names them.
        units: Those in the line below the names, if there is one.
    """

    separator: str
    start: int
    above: set[str]
    width: int
    names: list[str]
    units: list[str]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool
    score: int  # How many known names of a time or a flux it holds.


def _cells_of(line: str, separator: str) -> list[str]:
    """Returns the cells of a line, without a trailing comment."""
    line = _REMARK.sub("", line) if "# " in line else line
    return spreadsheets.cells_of(" ".join(line.split()) if separator == " " else line, separator)


def find(path: str, text: str, options: ReadOptions) -> Layout:
    """Returns the layout of a file that begins with this text."""
    separator = _separator(text)
    given = [_names.plain(name) for name in (options.time_column, options.flux_column) if name]
    known = {*_names.TIME, *_names.FLUX, *(name for name in given if not name.isdecimal())} - {""}

    def row_of(number: int, line: str) -> _Row:
        comment = COMMENT.match(line)
        cells = _cells_of(line[comment.end() :] if comment else line, separator)
        if (separator == " " or (comment and len(cells) == 1)) and not _is_data(cells):
            # A unit in brackets is no column, and nor is a label such as "Columns:".
            cells = _NAME_AND_UNIT.findall(re.sub(r"^\w+:", "", " ".join(cells)))
        names = {_names.plain(cell) for cell in cells if not cell[:1].isdigit()}
        score = sum(name in known or _names.is_magnitude(name) for name in names)
        return _Row(number, cells, bool(comment), score)

    above: list[_Row] = []
    data: list[_Row] = []
    for row in itertools.starmap(row_of, spreadsheets.numbered_lines(text)):
        if data and _is_header(row) and not any(map(_is_header, above)):
            above, data = above + data, []  # They were a title with numbers in it.
        if not data and (row.comment or not _is_data(row.cells)):
            above.append(row)
        elif not row.comment and any(row.cells):
            data.append(row)
            if len(data) > _LONGEST_TITLE:
                break
    if not data:
        raise core.DataError(
            f"{path} has no line with two numbers, a time in days and a flux, separated by a comma, "
            "a semicolon, a tab, a bar or spaces."
        )
    first = _faulty_start(above, data) or data[0]
    above = [row for row in above if row.line < first.line]
    names, units = _header(path, separator, above, data)
    if not names and _is_numbered_header(data):
        warnings.warn(
            f"{path}: line {first.line} is skipped, because it looks like a title.", stacklevel=1
        )
        first = data[1]
    lines = itertools.takewhile(
        lambda each: each[0] < first.line, spreadsheets.numbered_lines(text)
    )
    width = max(_width_of(row.cells) for row in data)
    return Layout(separator, first.line, {line for _, line in lines}, width, names, units)


def is_row(line: str, layout: Layout) -> bool:
    """Whether a line would be a whole row of data if it had no quotes."""
    cells = _cells_of(line.replace('"', ""), layout.separator)
    return len(cells) >= layout.width and _is_data(cells)


def _width_of(cells: list[str]) -> int:
    """Returns the number of cells, apart from empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _separator(text: str) -> str:
    for count in _LINES_SAMPLED:
        lines = (line for _, line in spreadsheets.numbered_lines(text) if not COMMENT.match(line))
        sample = [*itertools.islice(lines, count)]
        # Each is tried only if two lines have it, since a header alone often has spaces.
        present = [
            each for each in _SEPARATORS if sum(each in line for line in sample) > (len(sample) > 9)
        ] or [" "]
        if len(present) == 1 and _is_data(_cells_of("".join(sample[-1:]), present[0])):
            return present[0]
        fitness = {each: _fitness([_cells_of(line, each) for line in sample]) for each in present}
        # Where two do as well, the earlier is right: "1,5;2,5" is not three cells.
        best = max(fitness, key=fitness.__getitem__)
        if fitness[best][0] >= 0.7 * len(sample):
            break
    return best


def _fitness(rows: list[list[str]]) -> tuple[int, int]:
    """Returns how many rows are data, and how many of those hold nothing but numbers."""
    data = [cells for cells in rows if _is_data(cells)]
    return len(data), sum(all(not cell or _is_number(cell) for cell in cells) for cells in data)


def _is_number(cell: str) -> bool:
    return spreadsheets.is_number(parts_of(cell)[1])


def _is_data(cells: list[str]) -> bool:
    """Whether a row holds two numbers, or one and otherwise only missing values."""
    if len(cells) < 2:
        return False
    numbers = len([*itertools.islice(filter(_is_number, cells), 2)])
    if numbers != 1:
        return numbers == 2
    return sum(spreadsheets.normalize_cell(cell) not in spreadsheets.MISSING for cell in cells) == 1


def _is_header(row: _Row) -> bool:
    return row.score > 1 and not row.comment


def _faulty_start(above: list[_Row], data: list[_Row]) -> _Row | None:
    """Returns the first row that would be data if it had no bad or missing cell.

    If it were mistaken for a title or for units, it would be dropped silently.
    """
    named = max((n for n, row in enumerate(above, 1) if row.score and not row.comment), default=0)
    for row in above[named:]:
        digits = any(
            any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell)) for cell in row.cells
        )
        alike = len(row.cells) == len(data[0].cells) and _width_of(row.cells) > 1
        units = any(map(_names.is_unit, row.cells))
        placed = alike or (named and _is_header(above[named - 1]))
        if placed and not (row.comment or units) and (digits or any(map(_is_number, row.cells))):
            return row
    return None


def _header(
    path: str, separator: str, above: list[_Row], data: list[_Row]
) -> tuple[list[str], list[str]]:
    """Returns the names and the units of the columns."""
    least, most = max(_width_of(row.cells) for row in data), max(len(row.cells) for row in data)
    above = [row for row in above if any(map(str.isalnum, "".join(row.cells)))]
    fitting = []
    for row in above:
        width, last = _width_of(row.cells), row is above[-1]
        # A title or a remark may hold the words by chance, but then it is not as wide as the data.
        if least <= width <= most or (_is_header(row) and width > most and separator != " "):
            if row.score or (last and not row.comment and all(row.cells[:width])):
                fitting.append(row)
        elif row.score > 1 and width < least and last and (separator == "," or not row.comment):
            wide = [each for each in data if _width_of(each.cells) > width]
            if 2 * len(wide) <= len(data):
                fitting.append(row)  # The few rows that are too wide are the ones at fault.
                continue
            raise core.DataError(
                f"{path} is ambiguous: line {row.line} names {width} columns, and line "
                f"{wide[0].line} has {least}. If it has decimal commas, save it with semicolons."
            )
    if not fitting:
        return [], []
    pairs = [*itertools.pairwise(above)]
    # Units such as "days" or "mag" look like names, but are below a row with at least as many names.
    units = [
        b
        for a, b in pairs
        if a in fitting and a.score >= b.score and any(map(_names.is_unit, b.cells))
    ]
    header = max(
        (row for row in fitting if row not in units),
        key=lambda row: (not row.comment, row.score, row.line),
    )
    below = [b.cells for a, b in pairs if a is header and (b in units or not b.comment)]
    return header.cells[: _width_of(header.cells)], below[0] if below else []


def _is_numbered_header(data: list[_Row]) -> bool:
    """Whether the first row is whole numbers far from the times, as pandas's header "0,1" is."""
    if len(data) <= _LONGEST_TITLE or not all(re.fullmatch("[0-9]*", c) for c in data[0].cells):
        return False
    column = next(number for number, cell in enumerate(data[0].cells) if cell)
    texts = [spreadsheets.normalize_cell("".join(row.cells[column : column + 1])) for row in data]
    times = [spreadsheets.number(text, "," if "," in text else ".") for text in texts]
    steps = np.abs(np.diff([time for time in times if time is not None and np.isfinite(time)]))
    return bool(len(steps) > 2 and steps[0] > 1000 * np.median(steps))
