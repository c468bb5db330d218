"""Finds the table of numbers in a text file, however a person or a spreadsheet saved it."""

import collections
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.storage import spreadsheets

_SEPARATORS = (*spreadsheets.SEPARATORS, " ")
_COMMENT = re.compile(r"""\s*"?(#(?!N/A|NUM!|DIV/0!|VALUE!)|%|//|\\|!)""")
_REMARK = re.compile(r'(?<=\d)\s+# [^"]*$')
_LINES_SAMPLED = 400
_LONGEST_TITLE = 4


class Row(NamedTuple):
    """A line's number, from 1, its cells, and whether it is marked as a comment."""

    line: int
    cells: list[str]
    comment: bool = False


class Table(NamedTuple):
    """A text file, cut into cells.

    Attributes:
        path: The file.
        separator: What stands between cells; a space for any white space.
        above: The lines above the data, comments included, one of which may name the columns.
        rows: The data.
    """

    path: str
    separator: str
    above: list[Row]
    rows: list[Row]

    def numbers(self, column: int, mark: str, *, flags: bool = False) -> core.Array:
        """Returns a column as float64, with NaN for what is missing."""
        values = []
        for line, cells, _ in self.rows:
            text = spreadsheets.spelled(cells[column])
            if text in spreadsheets.MISSING:
                values.append(math.nan)
            elif flags and text in ("true", "false"):
                values.append(float(text == "true"))
            elif (value := spreadsheets.number(text, mark)) is not None:
                values.append(value)
            else:
                raise core.DataError(
                    f"{self.path}, line {line}, column {column + 1}: {cells[column]!r:.60} is not a "
                    f"number with {mark!r} as its decimal mark. Mend or remove the line"
                    + (", or pass --quality_bitmask=0." if flags else ".")
                )
        return np.array(values)

    def decimal_mark(self, columns: list[int]) -> str:
        """Returns the mark that these columns show that they use."""
        texts = (
            (line, spreadsheets.spelled(cells[c])) for line, cells, _ in self.rows for c in columns
        )
        remedy = "Pass --decimal=, or --decimal=. to say which mark is the decimal one."
        return spreadsheets.decimal_mark(self.path, texts, self.separator, remedy)


def read_table(path: str, content: bytes, is_header: Callable[[list[str]], bool]) -> Table:
    """Returns the table. Blank lines, comments and repeats of the header are passed over."""
    lines = [
        (number, _REMARK.sub("", line)) for number, line in spreadsheets.lines_of(path, content)
    ]
    sample = [line for _, line in lines if not _COMMENT.match(line)][:_LINES_SAMPLED]
    # Where two do as well, the earlier is right: "1,5;2,5" is not three cells.
    separator = max(_SEPARATORS, key=lambda each: _fitness([_cells(line, each) for line in sample]))
    above: list[Row] = []
    rows: list[Row] = []
    for number, line in lines:
        comment = _COMMENT.match(line)
        cells = _cells(line[comment.end() :] if comment else line, separator)
        if (
            0 < len(rows) <= _LONGEST_TITLE
            and not comment
            and is_header(cells)
            and not any(is_header(row.cells) and not row.comment for row in above)
        ):
            above, rows = above + rows, []  # They were a title with numbers in it.
        if not rows and (comment or not _is_data(cells)):
            above.append(Row(number, cells, bool(comment)))
        elif not comment and any(cells) and all(cells != row.cells for row in above[-3:]):
            rows.append(Row(number, cells))
    if not rows:
        raise core.DataError(
            f"{path} has no line with two numbers, a time in days and a flux, separated by a comma, "
            "a semicolon, a tab, a bar or spaces."
        )
    return Table(path, separator, above, _evened(path, rows))


def _fitness(rows: list[list[str]]) -> tuple[int, int]:
    """Returns how many rows are data, and how many of those hold nothing but numbers."""
    data = [cells for cells in rows if _is_data(cells)]
    return len(data), sum(
        all(spreadsheets.is_number(spreadsheets.spelled(c)) or not c for c in cells)
        for cells in data
    )


def _cells(line: str, separator: str) -> list[str]:
    return spreadsheets.cells_of(" ".join(line.split()) if separator == " " else line, separator)


def _is_data(cells: list[str]) -> bool:
    """Whether a row holds two numbers, or one and missing values, and no more words than those."""
    texts = [spreadsheets.spelled(cell) for cell in cells]
    numbers = sum(map(spreadsheets.is_number, texts))
    words = sum(text not in spreadsheets.MISSING for text in texts) - numbers
    return len(cells) > 1 and (numbers >= 2 or (numbers == 1 and not words))


def _evened(path: str, rows: list[Row]) -> list[Row]:
    """Requires one number of cells, apart from empty ones at the end of a line."""
    ((usual, _),) = collections.Counter(len(row.cells) for row in rows).most_common(1)
    while usual > 1 and not any(any(row.cells[usual - 1 : usual]) for row in rows):
        usual -= 1
    for line, cells, _ in rows:
        if len(cells) < usual or any(cells[usual:]):
            raise core.DataError(
                f"{path}, line {line} has {len(cells)} cells, and most lines have {usual}: "
                f"{' '.join(cells)!r:.80}. Mend or remove it, or start it with # if it is a remark."
            )
    return [Row(line, cells[:usual]) for line, cells, _ in rows]
