"""Some rows of a file, whatever its format."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.storage import spreadsheets
from feedline.wavenet_input.lightcurves.formats._cells import Cells

# "<13.5" is fainter than 13.5, and ASAS-SN writes the same as ">13.5". "13.5:" is uncertain.
_MARKED = re.compile(r"(?P<limit>[<>\u2264\u2265]=?)?\s*(?P<number>.*?)((?<=\d):)?", re.DOTALL)
# ASAS-SN writes B for bad and G for good.
_FLAGS_IN_WORDS = {"true": 1, "false": 0, "bad": 1, "good": 0, "b": 1, "g": 0}
_MISSING = {*spreadsheets.MISSING, "indef"}  # IRAF writes INDEF.


def parts_of(cell: str) -> tuple[bool, str]:
    """Returns whether a cell is a limit, and its number as `spreadsheets.normalize_cell` gives it."""
    text = spreadsheets.normalize_cell(cell.strip())
    if text[:1].isdigit() and text[-1] != ":":
        return False, text
    marked = _MARKED.fullmatch(text)
    assert marked
    return bool(marked["limit"]), marked["number"]


@dataclasses.dataclass
class Table:
    """A block of a file's rows. All the blocks of one file have the same columns.

    Attributes:
        path: The file.
        names: The columns' names as they are written, or "" where there is none.
        units: Their units, likewise.
        column: Returns one by its number from 0: as an array of numbers, or as text.
        facts: The keywords of the file's header, in upper case.
        remarks: The comments and titles above the rows.
        rows: Cuts the rows of a CSV file again, for their line numbers.
        separator: What stands between cells.
        mark: The decimal mark, or None until `find_mark` has found it.
        fits: Whether it is from a FITS file.
    """

    path: str
    names: list[str]
    units: list[str]
    column: Callable[[int], core.Array | Cells]
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    remarks: str = ""
    rows: Callable[[], Iterator[storage.Row]] | None = None
    separator: str = ""
    mark: str | None = "."
    fits: bool = False

    def labels(self, column: int) -> tuple[list[str], core.Array]:
        """Returns a column's different texts in the order of their first rows, and each row's."""
        values = self.column(column)
        if isinstance(values, Cells):
            return values.distinct()
        known: dict[str, int] = {}
        texts = ("" if value != value else str(value) for value in values.tolist())
        codes = np.array([known.setdefault(text, len(known)) for text in texts])
        return [*known], codes

    def blanks(self, column: int) -> float:
        """Returns the share of a column's cells that are empty. A NaN is not."""
        values = self.column(column)
        return values.blanks() if isinstance(values, Cells) else 0.0

    def starts_with_word(self, column: int) -> bool:
        """Whether a column's first cell is text, and neither a number nor a missing value."""
        cells = self.column(column)
        return (
            isinstance(cells, Cells)
            and cells.at(0)[:1].isalpha()
            and spreadsheets.normalize_cell(cells.at(0)) not in _MISSING
        )

    def find_mark(self, columns: Sequence[int]) -> None:
        """Sets the decimal mark, if it is not known and these columns hold one."""
        if self.mark or not self.rows:
            return
        cells = [each for each in map(self.column, columns) if isinstance(each, Cells)]
        if any(each.holds(",") or (self.separator == ";" and each.holds(".")) for each in cells):
            texts = ((row.line, parts_of(row.cells[n])[1]) for row in self.rows() for n in columns)
            remedy = "Pass --decimal=, or --decimal=. to say which mark is the decimal one."
            self.mark = spreadsheets.decimal_mark(self.path, texts, self.separator, remedy)
        elif any(each.holds(".") for each in cells):
            self.mark = "."

    def numbers(self, column: int, limits: list[int] | None = None) -> core.Array:
        """Returns a column as float64, with NaN for what is missing.

        Args:
            column: Its number.
            limits: If given, a cell such as "<13.5" is NaN too, and its row is appended here.
        """
        cells = self.column(column)
        if not isinstance(cells, Cells):
            return cells.astype(np.float64)
        values, rows = cells.plain_numbers(self.mark or ".")
        if not rows.size:
            return values
        texts, codes = Cells(cells.array.take(rows)).distinct()
        parts = [*map(parts_of, texts)]
        found = [None if limit and limits is None else self._number(text) for limit, text in parts]
        if None in found:
            row = rows[np.argmax(codes == found.index(None))]
            raise self._refusal(cells, column, row, "Fix or remove the line.")
        values[rows] = np.array(found)[codes]
        if limits is not None:
            limits += rows[np.array([limit for limit, _ in parts])[codes]].tolist()
            values[limits] = np.nan
        return values

    def between(self, column: int, low: float, high: float) -> core.Array:
        """Returns which cells are plain numbers between these two. The others may hold anything."""
        values = self.column(column)
        if isinstance(values, Cells):
            values, _ = values.plain_numbers(self.mark or ".")
        found: core.Array = (low < values) & (values < high)
        return found

    def flags(self, column: int) -> core.Array:
        """Returns a column of quality flags as int64."""
        cells = self.column(column)
        if not isinstance(cells, Cells):
            return np.nan_to_num(cells).astype(np.int64)
        texts, codes = cells.distinct()
        flags = np.zeros(len(texts), np.int64)
        for code, text in enumerate(map(spreadsheets.normalize_cell, texts)):
            value = _FLAGS_IN_WORDS.get(text, self._number(text))
            if value is None or abs(value) >= 2**63:
                remedy = "Fix or remove the line, or pass --quality_bitmask=none."
                raise self._refusal(cells, column, int(np.argmax(codes == code)), remedy)
            flags[code] = 0 if math.isnan(value) else int(text if text.isdigit() else value)
        return flags.take(codes)

    def _number(self, text: str) -> float | None:
        if text in _MISSING:
            return math.nan
        return spreadsheets.number(text, self.mark or ".")

    def _refusal(self, cells: Cells, column: int, row: int, remedy: str) -> core.DataError:
        where = f"row {row + 1}"
        if self.rows:
            where = f"line {next(itertools.islice(self.rows(), row, None)).line}"
        other_mark = spreadsheets.is_number(spreadsheets.normalize_cell(cells.at(row)))
        return core.DataError(
            f"{self.path}, {where}, column {column + 1}: {cells.at(row)!r:.60} is not a number"
            f"{f' with {self.mark!r} as its decimal mark' if other_mark else ''}. {remedy}"
        )
