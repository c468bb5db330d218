"""Streams a CSV file as rows of text, and detects its separator and its header."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from feedline import core
from feedline.storage import spreadsheets
from feedline.storage.spreadsheets import Row

_LINES_SAMPLED = 1000
_LONGEST_TITLE = 5
_LONGEST_CELL = 64 << 20

# A separator counts only if this share of the rows below the header have its number of cells.
_SHARE_THAT_FITS = 0.8

_HEADER_ADVICE = (
    "Pass header= with the header's line number, or with a list of names if there is none."
)


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """The file's layout, as given by the user. A field that is None is detected from the file.

    Attributes:
        separator: The character between cells.
        header: The number of the line that names the columns, from 1. Or the names, if no line does.
        quoted: Whether double quotes enclose cells. If not, they are ordinary characters.
    """

    separator: str | None = None
    header: int | Sequence[str] | None = None
    quoted: bool = True

    def __post_init__(self) -> None:
        separator, header = self.separator, self.header
        if separator is not None and not (
            isinstance(separator, str) and re.fullmatch('[^"\r\n]', separator)
        ):
            raise core.ArgumentError(f"separator must be one character, not {separator!r}.")
        if not isinstance(header, list | tuple | None):
            core.as_integer("header, unless it is a list of names,", header, 1, _LINES_SAMPLED)
        elif header is not None and not (header and all(isinstance(name, str) for name in header)):
            raise core.ArgumentError(
                f"header must be a line number or a list of names, not {header!r}."
            )


class _Layout(NamedTuple):
    separator: str
    header: Row
    above: list[Row]
    below: list[Row]

    @property
    def fitting(self) -> int:
        """The rows that have as many cells as the header, itself included."""
        return 1 + sum(len(row.cells) == len(self.header.cells) for row in self.below)


class CsvFile:
    """A CSV table that is read once, from start to end.

    It skips blank rows, a title above the header, repeats of the header, and comments that start
    with #. If the layout is ambiguous, the error names the option that resolves it.

    Args:
        path: The file's name, for error messages.
        lines: The text, as `as_text` returns it.
        options: The parts of the layout that the user specified.

    Attributes:
        separator: The separator that was given or detected.
        names: The column names, with "" for a column that has none.
    """

    def __init__(self, path: str, lines: Iterable[str], options: CsvOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self._path, self._options, rest = path, options, iter(lines)
        sample = [*itertools.islice(rest, _LINES_SAMPLED)]
        self._lines = itertools.chain(sample, rest)
        self.separator, self._header, above, below = self._layout(sample)
        if options.header is None:
            self._check_header(above, below)
        # People who type a space after each separator do not mean it as part of the cell.
        typed = (
            sample[self._header.line - 1].rstrip(f"{self.separator} \n")
            if self._header.line
            else ""
        )
        self._padded = typed.count(self.separator) == typed.count(f"{self.separator} ") > 0
        self.names = self._header.cells
        for name, count in collections.Counter(filter(None, self.names)).items():
            if count > 1:
                raise core.DataError(
                    f"{path} is ambiguous: {count} columns are named {name!r}. Rename them."
                )

    def __iter__(self) -> Iterator[Row]:
        """Yields the rows of data, each with a cell for each name."""
        width, first = len(self.names), self._header.line
        # A title need not follow the rules of CSV.
        lines = itertools.islice(self._lines, max(first - 1, 0), None)
        rows = spreadsheets.rows_of(
            self._path,
            lines,
            self.separator,
            quoted=self._options.quoted,
            padded=self._padded,
            strict=True,
            first_line=max(first, 1),
        )
        header = next(rows).cells if first else None
        for row in rows:
            line, cells = row
            # In a single column, "" is how pandas writes a null, and the header's word may be a value.
            blank = not any(map(str.strip, cells)) and (width > 1 or cells != [""])
            if blank or (cells == header and width > 1):
                continue
            if len(cells) != width:
                if _is_remark(row, width):
                    continue
                if any(map(str.strip, cells[width:])) or len(cells) < min(width, 2):
                    raise self._misfit(row)
                row = Row(line, cells[:width] + [""] * (width - len(cells)))
            yield row

    def _misfit(self, row: Row) -> core.DataError:
        commas = " If it has decimal commas, save it with semicolons." * (self.separator == ",")
        return core.DataError(
            f"{self._path}, line {row.line} has another number of cells ({len(row.cells)}) than "
            f"the header ({len(self.names)}): {self.separator.join(row.cells)!r:.100}. Fix or "
            "remove the line, or pass separator= if the separator is not "
            f"{self.separator!r}.{commas}"
        )

    def _layout(self, sample: list[str]) -> _Layout:
        given = self._options.separator
        # Excel writes and obeys such a first line.
        if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0])):
            given, sample[0] = given or declared[1], "\n"
        layouts = [
            self._layout_with(sample, each)
            for each in ([given] if given else spreadsheets.SEPARATORS)
        ]
        several = [
            each
            for each in layouts
            if len(each.header.cells) > 1
            and each.fitting >= _SHARE_THAT_FITS * (1 + len(each.below))
        ]
        # On a tie, the earlier separator wins, so "1,5;2,5" is not read as three cells.
        best = max(several or layouts, key=lambda each: (len(each.header.cells) > 1, each.fitting))
        if several or given:
            return best
        # Either the file has one column, or many of its rows are uneven. The first line tells which.
        uneven = [each for each in layouts if len(each.header.cells) > 1 and not each.above]
        return uneven[0] if uneven else self._layout_with(sample, "\0")._replace(separator=",")

    def _layout_with(self, sample: list[str], separator: str) -> _Layout:
        rows: list[Row] = []
        # If this separator is chosen, reading raises the error again.
        with contextlib.suppress(core.DataError):
            rows.extend(
                spreadsheets.rows_of(
                    self._path, sample, separator, quoted=self._options.quoted, padded=True
                )
            )
        rows = [row for row in rows if any(row.cells)]
        header = self._options.header
        if isinstance(header, list | tuple):
            return _Layout(separator, Row(0, [*header]), [], rows)
        if separator == "\t" and rows and header in (None, rows[0].line) and _lacks_row_names(rows):
            return _Layout(separator, Row(rows[0].line, ["", *rows[0].cells]), [], rows[1:])
        if header is not None:
            place = next((n for n, row in enumerate(rows) if row.line == header), None)
        else:
            place = _header_among(rows)
        if place is None:
            raise core.DataError(
                f"{self._path} has no header{f' in line {header}' if header else ''}."
            )
        below = [row for row in rows[place + 1 :] if not _is_remark(row, len(rows[place].cells))]
        return _Layout(separator, rows[place], rows[:place], below)

    def _check_header(self, above: list[Row], below: list[Row]) -> None:
        """Raises if the header could be data or a title. Words above numbers are taken to be a header."""
        line, cells = header = self._header
        likely = _heads_numbers(header, below)
        if not likely and any(map(_is_number, cells)):
            commas = " If it has decimal commas, pass separator=';'." * (self.separator == ",")
            raise core.DataError(
                f"{self._path} is ambiguous: line {line} could be a header or data: "
                f"{self.separator.join(cells)!r:.100}. {_HEADER_ADVICE}{commas}"
            )
        # A file of one column need not quote its semicolons and bars.
        rivals = [
            row
            for row in above
            if not (likely or row.cells[0].startswith("#"))
            and (
                _filled(row) > 1
                or ((len(row.cells), row.line) == (1, line - 1) and self.separator in ";|")
            )
        ]
        after_blanks = [
            b for a, b in itertools.pairwise([header, *below]) if b.line > _last_line(a) + 1
        ]
        for place, row in enumerate(below[:_LONGEST_TITLE]):
            is_words = sum(map(_is_word, row.cells)) == _filled(header)
            apart = after_blanks == [row] and len(below) > place + 1
            if (
                is_words
                and row.cells != cells
                and (apart or (not likely and _heads_numbers(row, below[place + 1 :])))
            ):
                rivals.append(row)
        if rivals:
            first, second = sorted([line, rivals[-1].line])
            raise core.DataError(
                f"{self._path} is ambiguous: line {first} or line {second} could be the header. "
                f"{_HEADER_ADVICE} If the columns are not separated by {self.separator!r}, pass "
                "separator=."
            )


def _header_among(rows: list[Row]) -> int | None:
    """Returns the first row that names most of the columns that the rows of the usual width fill."""
    if not rows:
        return None
    plain = [row for row in rows if not row.cells[0].startswith("#")] or rows
    widths = collections.Counter(len(row.cells) for row in reversed(plain))
    ((width, _),) = widths.most_common(1)
    usual = [row.cells for row in plain if len(row.cells) == width]
    used = [n for n in range(width) if any(cells[n] for cells in usual)]
    for place, row in enumerate(rows):
        # pandas gives its index, which comes first, no name.
        named = _filled(row) + (not row.cells[0] and used[0] == 0)
        remark = row.cells[0].startswith("#") and (len(used) == 1 or len(row.cells) != width)
        if len(row.cells) > used[-1] and named > len(used) / 2 and not remark:
            return place
    return 0


def _lacks_row_names(rows: list[Row]) -> bool:
    """Whether the first row is a header as R writes it, with no cell for the rows' names."""
    header, *data = rows
    short = all(header.cells) and {len(row.cells) for row in data} == {len(header.cells) + 1}
    return (
        short
        and len(header.cells) > 1
        and any(row.cells[-1] for row in data)
        and not _heads_numbers(data[0], data[1:])
    )


def _heads_numbers(header: Row, below: list[Row]) -> bool:
    """Whether some word in a row has a number as the first value below it."""
    for column, cell in enumerate(header.cells):
        values = (
            spreadsheets.normalize_cell(row.cells[column])
            for row in below
            if column < len(row.cells)
        )
        first = next((text for text in values if text not in spreadsheets.MISSING), "")
        if _is_word(cell) and _is_number(first):
            return True
    return False


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _last_line(row: Row) -> int:
    return row.line + sum(cell.count("\n") for cell in row.cells)


def _is_number(cell: str) -> bool:
    return spreadsheets.is_number(spreadsheets.normalize_cell(cell))


def _is_word(cell: str) -> bool:
    return not (_is_number(cell) or spreadsheets.normalize_cell(cell) in spreadsheets.MISSING)


def _is_remark(row: Row, width: int) -> bool:
    """Whether a row is a comment: it starts with #, and cannot be data such as a colour code."""
    start = row.cells[0]
    return width not in (1, len(row.cells)) and start.startswith("# " if _filled(row) > 1 else "#")
