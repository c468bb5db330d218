"""Some rows of a file, whatever its format."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.storage import spreadsheets

# "<13.5" is fainter than 13.5, and ASAS-SN writes the same as ">13.5". "13.5:" is uncertain.
_MARKED = re.compile(r"(?P<limit>[<>\u2264\u2265]=?)?\s*(?P<number>.*?)((?<=\d):)?", re.DOTALL)
_TRUTHS = {"true": 1.0, "false": 0.0}


def parts_of(cell: str) -> tuple[bool, str]:
    """Returns whether a cell is a limit, and its number as `spreadsheets.spelled` gives it."""
    text = spreadsheets.spelled(cell.strip())
    if text[:1].isdigit() and text[-1] != ":":
        return False, text
    marked = _MARKED.fullmatch(text)
    assert marked
    return bool(marked["limit"]), marked["number"]


@dataclasses.dataclass
class Table:
    """A file gives one or more of these, which all have the same columns.

    Attributes:
        path: The file.
        names: The columns' names as they are written, or "" where there is none.
        units: Their units, likewise.
        column: Returns one by its number from 0: as an array of numbers, or as a list of cells.
        facts: The keywords of the file's header, in upper case.
        lines: The line that each row starts in, if that is known.
        separator: What stands between cells.
        mark: The decimal mark, or None until `find_mark` has found it.
        fits: Whether it is from a FITS file.
    """

    path: str
    names: list[str]
    units: list[str]
    column: Callable[[int], core.Array | list[str]]
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    lines: Sequence[int] | None = None
    separator: str = ""
    mark: str | None = "."
    fits: bool = False

    def cells(self, column: int) -> list[str]:
        """Returns a column as text, perhaps with spaces around it."""
        values = self.column(column)
        if isinstance(values, list):
            return values
        return ["" if value != value else str(value) for value in values.tolist()]

    def blanks(self, column: int) -> float:
        """Returns the share of a column's cells that are empty. A NaN is not."""
        values = self.column(column)
        if isinstance(values, list) and values:
            return [*map(str.strip, values)].count("") / len(values)
        return 0.0

    def find_mark(self, columns: Sequence[int]) -> None:
        """Sets the decimal mark, if it is not known and these columns hold one."""
        if self.mark:
            return
        cells = [self.cells(column) for column in columns]
        text = "".join(map("".join, cells))
        if "," in text or ("." in text and self.separator == ";"):
            rows = zip(self.lines or (), *cells, strict=True)
            texts = ((line, parts_of(cell)[1]) for line, *row in rows for cell in row)
            remedy = "Pass --decimal=, or --decimal=. to say which mark is the decimal one."
            self.mark = spreadsheets.decimal_mark(self.path, texts, self.separator, remedy)
        elif "." in text:
            self.mark = "."

    def numbers(self, column: int, limits: list[int] | None = None) -> core.Array:
        """Returns a column as float64, with NaN for what is missing.

        Args:
            column: Its number.
            limits: If given, a cell such as "<13.5" is NaN too, and its row is appended here.
        """
        cells = self.column(column)
        if not isinstance(cells, list):
            return cells.astype(np.float64)
        values, unusual = _plain_numbers(cells, self.mark or ".")
        known: dict[str, tuple[float, bool]] = {}
        for row in unusual:
            if (cell := cells[row]) not in known:
                limit, text = parts_of(cell)
                value = self._number(text)
                if value is None or (limit and limits is None):
                    raise self._refusal(column, row, "Mend or remove the line.")
                known[cell] = (math.nan if limit else value), limit
            values[row], limit = known[cell]
            if limit and limits is not None:
                limits.append(row)
        return np.array(values, np.float64)

    def flags(self, column: int) -> core.Array:
        """Returns a column of quality flags as int64."""
        cells = self.column(column)
        if not isinstance(cells, list):
            return np.nan_to_num(cells).astype(np.int64)
        known = {}
        for cell in dict.fromkeys(cells):
            text = spreadsheets.spelled(cell.strip())
            value = _TRUTHS.get(text, self._number(text))
            if value is None or abs(value) >= 2**63:
                remedy = "Mend or remove the line, or pass --quality_bitmask=none."
                raise self._refusal(column, cells.index(cell), remedy)
            known[cell] = 0 if math.isnan(value) else int(value)
        return np.fromiter(map(known.__getitem__, cells), np.int64, len(cells))

    def _number(self, text: str) -> float | None:
        if text in spreadsheets.MISSING:
            return math.nan
        return spreadsheets.number(text, self.mark or ".")

    def _refusal(self, column: int, row: int, remedy: str) -> core.DataError:
        cell = self.cells(column)[row].strip()
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        other_mark = spreadsheets.is_number(spreadsheets.spelled(cell))
        return core.DataError(
            f"{self.path}, {where}, column {column + 1}: {cell!r:.60} is not a number"
            f"{f' with {self.mark!r} as its decimal mark' if other_mark else ''}. {remedy}"
        )


def _plain_numbers(cells: list[str], mark: str) -> tuple[list[float], list[int]]:
    """Converts at the speed of `float`. Returns the values, and the rows that it left as NaN."""
    text = "".join(cells)
    if "_" in text or not text.isascii():  # `float` takes "1_0", and the digits of any script.
        cells = [cell if cell.isascii() and "_" not in cell else "" for cell in cells]
    if mark == ",":
        cells = [cell.replace(".", "x").replace(",", ".") for cell in cells]
    values: list[float] = []
    unusual, rest = [], iter(cells)
    while True:
        try:
            values.extend(map(float, rest))
            return values, unusual
        except ValueError:
            unusual.append(len(values))
            values.append(math.nan)
