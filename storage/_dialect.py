"""Finds the separator and the header of a CSV file from its first rows."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline import core
from feedline.storage import spreadsheets
from feedline.storage._csv import Dialect, Row
from feedline.storage._text import Lines
from feedline.storage._urls import base_name

_LINES_SAMPLED = 1000
_LONGEST_TITLE = 5

# A separator counts only if this share of the rows below the header have its number of cells.
_SHARE_THAT_FITS = 0.8

_YEAR = re.compile(r"(1[6-9]|2[01])\d\d")
_ADVICE = "Pass header= with the header's line number, or with a list of names if there is none."


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """What is known of a file. A field that is None is found from its first rows.

    Attributes:
        separator: The character between cells.
        header: The number of the line that names the columns, from 1. Or the names, if no line does.
        quote: The character that encloses cells, or "" if none does.
        decimal: The decimal mark.
        comment: As for `Dialect`.
        aligned: Whether runs of spaces and tabs are tried as the separator too.
        is_header: Tells the header by its cells. If it takes no row, the columns have no names, and
            the data starts at the first row of the usual width.
    """

    separator: str | None = None
    header: int | Sequence[str] | None = None
    quote: str = '"'
    decimal: str | None = None
    comment: str = ""
    aligned: bool = False
    is_header: Callable[[list[str]], bool] | None = None

    def __post_init__(self) -> None:
        core.check_choice("decimal", self.decimal, [".", ",", None])
        header, marks = self.header, {"separator": self.separator, "quote": self.quote or None}
        for name, mark in marks.items():
            if mark is not None and not (
                isinstance(mark, str) and re.fullmatch(r"[^\0\r\n]", mark) and mark.isascii()
            ):
                raise core.ArgumentError(f"{name} must be one ASCII character, not {mark!r}.")
        if self.separator == self.quote:
            raise core.ArgumentError(f"separator and quote are both {self.quote!r}.")
        if not isinstance(header, list | tuple | None):
            core.as_integer("header, unless it is a list of names,", header, 1, _LINES_SAMPLED)
        elif header is not None and not (header and all(isinstance(name, str) for name in header)):
            raise core.ArgumentError(
                f"header must be a line number or a list of names, not {header!r}."
            )


class _Layout(NamedTuple):
    """The first rows, as one separator cuts them. A header that is not in the file has the line 0."""

    dialect: Dialect
    header: Row
    above: list[Row]
    below: list[Row]

    @property
    def fitting(self) -> int:
        """The rows that have as many cells as the header, itself included."""
        return 1 + sum(len(row.cells) == len(self.header.cells) for row in self.below)


def find_dialect(path: str, head: bytes, options: CsvOptions) -> Dialect:
    """Returns the dialect of a file whose text starts with `head`.

    Raises:
        DataError: It has no header, or two lines could be the header.
    """
    lines, given = head.split(b"\n", _LINES_SAMPLED)[:_LINES_SAMPLED], options.separator
    # Excel writes and obeys such a first line.
    if declared := re.fullmatch(rb'"?sep=([^"])"?\s*', lines[0]):
        given, lines[0] = given or declared[1].decode(), b""

    sample = b"\n".join(lines)

    def layout(separator: str) -> _Layout:
        aligned = options.aligned and separator == " "
        dialect = Dialect(path, separator, options.quote, options.comment, aligned, padded=True)
        return _layout(dialect, sample, options)

    present = [each for each in spreadsheets.SEPARATORS if each.encode() in sample]
    layouts = [*map(layout, given or [*present, *" " * options.aligned] or ",")]
    wide = [each for each in layouts if len(each.header.cells) > 1]
    if options.is_header and (named := [each for each in wide if each.header.line]):
        wide = named
    even = [each for each in wide if each.fitting >= _SHARE_THAT_FITS * (1 + len(each.below))]
    if even or given or options.is_header:
        # On a tie, the earlier separator wins, so "1,5;2,5" is not read as three cells.
        best = max(even or wide or layouts, key=lambda each: (-len(each.above), each.fitting))
    else:
        # Either the file has one column, or many of its rows are uneven. The first line tells which.
        best = next((each for each in wide if not each.above), None) or layout("\0")
    separator, (line, names) = best.dialect.separator.replace("\0", ","), best.header
    if options.header is None and options.is_header is None:
        _check_header(best, separator)
    most = max((len(row.cells) for row in best.below), default=len(names))
    if options.header and not line and most < len(names):
        raise core.DataError(
            f"header= has {len(names)} names, but no row at the start of {path} has more than "
            f"{most} cells, with {separator!r} as the separator. Give one name for each column."
        )
    preamble = [row for row in best.above if _filled(row) > 1 and not _is_remark(row)]
    # People who type a space after each separator do not mean it as part of the cell.
    typed = lines[line - 1].decode().rstrip(f"{separator} ") if line else ""
    unnamed = best.below[0].line if options.is_header and best.below else 1
    return dataclasses.replace(
        best.dialect,
        separator=separator,
        padded=typed.count(separator) == typed.count(f"{separator} ") > 0,
        names=tuple(names),
        start=_last_line(best.header) + 1 if line else unnamed,
        numeric=_numeric(best.header, best.below),
        preamble=() if options.header else tuple(row.line for row in preamble),
    )


def _layout(dialect: Dialect, sample: bytes, options: CsvOptions) -> _Layout:
    rows = [row for row in dialect.cut(Lines(1, dialect.tidy(sample))) if any(row.cells)]
    header, place = options.header, None
    commas = dialect.separator == "," and options.decimal != "."
    if isinstance(header, list | tuple):
        return _Layout(dialect, Row(0, [*header]), [], rows)
    if options.is_header:
        place = next((n for n, row in enumerate(rows) if options.is_header(row.cells)), None)
        if place is None and rows:
            width = _usual_width(rows)
            data = [*itertools.dropwhile(lambda row: len(row.cells) != width, rows)]
            return _Layout(dialect, Row(0, [""] * width), [], data)
    elif rows and header in (None, rows[0].line) and _lacks_row_names(rows, commas):
        return _Layout(dialect, Row(rows[0].line, ["", *rows[0].cells]), [], rows[1:])
    elif header is not None:
        place = next((n for n, row in enumerate(rows) if row.line == header), None)
    elif rows:
        place = _header_among(rows)
    if place is None:
        where = f" in line {header}" if header else ""
        raise core.DataError(f"{dialect.path} has no header{where}.")
    width = len(rows[place].cells)
    below = [row for row in rows[place + 1 :] if len(row.cells) == width or not _is_remark(row)]
    return _Layout(dialect, rows[place], rows[:place], below)


def _header_among(rows: list[Row]) -> int:
    """Returns the first row that names most of the columns that the rows of the usual width fill."""
    width = _usual_width(rows)
    usual = [row.cells for row in rows if len(row.cells) == width]
    used = [n for n in range(width) if any(cells[n] for cells in usual)]
    for place, row in enumerate(rows):
        # pandas gives its index, which comes first, no name.
        named = _filled(row) + (not row.cells[0] and used[0] == 0)
        remark = _is_remark(row) and (len(used) == 1 or len(row.cells) != width)
        if len(row.cells) > used[-1] and named > len(used) / 2 and not remark:
            return place
    return 0


def _check_header(layout: _Layout, separator: str) -> None:
    """Raises if the header could be data or a title. Words above numbers are taken to be a header."""
    dialect, header, above, below = layout
    line, cells = header
    likely = _numeric(header, below) or _names_numbers(header, below)
    if not likely and (any(map(_is_number, cells)) or (not above and _is_label(header, below))):
        commas = " If it has decimal commas, pass separator=';'." * (separator == ",")
        raise core.DataError(
            f"{dialect.path} is ambiguous: line {line} could be a header or data: "
            f"{separator.join(cells)!r:.100}. {_ADVICE}{commas}"
        )
    # A file of one column quotes only the separator that its suffix stands for.
    unquoted = ";|," if ".tsv" in base_name(dialect.path).lower() else ";|"
    rivals = [
        row
        for row in above
        if not (likely or _is_remark(row))
        and (
            _filled(row) > 1
            or ((len(row.cells), row.line) == (1, line - 1) and separator in unquoted)
        )
    ]
    after_blanks = [
        b for a, b in itertools.pairwise([header, *below]) if b.line > _last_line(a) + 1
    ]
    for place, row in enumerate(below[:_LONGEST_TITLE]):
        words = sum(_is_word(cell) and any(map(str.isalpha, cell)) for cell in row.cells)
        is_words = words == _filled(row) == _filled(header) and row.cells != cells
        apart = after_blanks == [row] and len(below) > place + 1
        if is_words and (apart or (not likely and _numeric(row, below[place + 1 :]))):
            rivals.append(row)
    if rivals:
        first, second = sorted([line, rivals[-1].line])
        raise core.DataError(
            f"{dialect.path} is ambiguous: line {first} or line {second} could be the header. "
            f"{_ADVICE} If the columns are not separated by {separator!r}, pass separator=."
        )


def _lacks_row_names(rows: list[Row], commas: bool) -> bool:
    """Whether the first row is a header as R writes it, with no cell for the rows' names.

    `commas` says whether a decimal comma could have been taken for a separator.
    """
    header, *data = rows
    return (
        all(header.cells)
        and {len(row.cells) - 1 for row in data} == {len(header.cells)} != {1}
        and any(row.cells[-1] for row in data)
        and not _numeric(data[0], data[1:])
        # A decimal comma adds a cell too, and leaves two whole numbers side by side.
        and (
            not commas
            or _are_counted([row.cells[0] for row in data])
            or not all(map(_has_decimal_comma, data))
        )
    )


def _are_counted(cells: list[str]) -> bool:
    return len(cells) > 2 and any(cells == [str(n + k) for n in range(len(cells))] for k in (0, 1))


def _has_decimal_comma(row: Row) -> bool:
    return any(a.lstrip("-").isdigit() and b.isdigit() for a, b in itertools.pairwise(row.cells))


def _numeric(header: Row, below: list[Row]) -> tuple[int, ...]:
    """Returns the columns in which a word has a number as the first value below it."""
    words = (n for n, cell in enumerate(header.cells) if _is_word(cell))
    return tuple(n for n in words if _is_number(_first_value(below, n)))


def _names_numbers(header: Row, below: list[Row]) -> bool:
    """Whether a row's numbers are years in order, or count the columns, above values of another kind."""
    numbers = {n: cell for n, cell in enumerate(header.cells) if _is_number(cell)}
    names, values = [*numbers.values()], [_first_value(below, n) for n in numbers]
    if _are_counted(names):
        return not all(map(str.isdigit, values))
    return (
        all(map(_YEAR.fullmatch, names))
        and sorted({*names}) in (names, names[::-1])
        and not all(map(_YEAR.fullmatch, values))
        and (len(names) > 1 or _is_word(values[0]))
    )


def _is_label(header: Row, below: list[Row]) -> bool:
    """Whether a name is a frequent value of its column, as "spam" is in a file with no header."""
    rows = [row.cells for row in below if row.cells != header.cells]
    columns = zip(header.cells, *rows, strict=False)
    return any(all(values) and values.count(name) > 1 for name, *values in columns)


def _first_value(rows: list[Row], column: int) -> str:
    cells = (row.cells[column] for row in rows if column < len(row.cells))
    return next((cell for cell in cells if _is_number(cell) or _is_word(cell)), "")


def _usual_width(rows: list[Row]) -> int:
    plain = [row for row in rows if not _is_remark(row)] or rows
    return collections.Counter(len(row.cells) for row in reversed(plain)).most_common(1)[0][0]


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _last_line(row: Row) -> int:
    return row.line + "".join(row.cells).count("\n")


def _is_number(cell: str) -> bool:
    return spreadsheets.is_number(spreadsheets.normalize_cell(cell))


def _is_word(cell: str) -> bool:
    return not (_is_number(cell) or spreadsheets.normalize_cell(cell) in spreadsheets.MISSING)


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith("#")
