"""Parses lines, cells and numbers in the formats that spreadsheets and people write."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from feedline.core import DataError
from feedline.storage._text import decode_text

__all__ = [
    "MISSING",
    "NUMBERS",
    "SEPARATORS",
    "SPELLINGS",
    "Row",
    "cells_of",
    "decimal_mark",
    "is_number",
    "lines_of",
    "normalize_cell",
    "number",
    "numbered_lines",
    "rows_of",
]

SEPARATORS = ("\t", ";", "|", ",")

# The cells that mean "no value", in the form that `normalize_cell` returns.
_SPREADSHEET_ERRORS = ["#n/a", "#num!", "#div/0!", "#value!"]
MISSING = {"", "nan", "-nan", "na", "n/a", "null", "none", "-", "--", "?", *_SPREADSHEET_ERRORS}

# A logical line, which continues past a line break inside a quoted cell. A comment has no cells.
_LINE = re.compile(r'#.*|(?:(?<![^\n,;\t|])"(?:[^"]|"")*+"(?![^\n,;\t|])|.[^"\n]*+)++')

# A number with each decimal mark, and with the thousands marked or not. Arrow reads these patterns too.
NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)"
        r"([ed][+-]?\d+)?|[+-]?inf(inity)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
SPELLINGS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)


class Row(NamedTuple):
    """The number of the line that a row starts in, from 1, and its cells."""

    line: int
    cells: list[str]


def rows_of(
    path: str,
    lines: Iterable[str],
    separator: str,
    *,
    quoted: bool = True,
    padded: bool = False,
    strict: bool = False,
    first_line: int = 1,
    quote: str = '"',
) -> Iterator[Row]:
    """Cuts text into rows of cells. A quoted cell may hold separators and line breaks.

    Args:
        path: For messages.
        lines: The text.
        separator: What stands between cells.
        quoted: Whether cells may be quoted.
        padded: Whether the spaces around a cell are dropped.
        strict: Whether a quote that is not closed at the end of its cell is an error.
        first_line: The number of the first line.
        quote: The character that quotes.
    """
    reader = csv.reader(
        lines,
        delimiter=separator,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=strict,
    )
    line = first_line
    try:
        for cells in reader:
            yield Row(line, [*map(str.strip, cells)] if padded else cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). Fix it, or "
            "pass quoted=False if quotes are ordinary characters in this file."
        ) from None


def cells_of(line: str, separator: str, quote: str = '"') -> list[str]:
    """Returns the cells of one of `lines_of`, less the spaces around them."""
    if quote not in line and separator != " ":
        return [cell.strip() for cell in line.split(separator)]
    try:
        return next(rows_of("", [line], separator, padded=True, quote=quote)).cells
    except DataError:
        return [line]


def lines_of(path: str, content: bytes) -> list[tuple[int, str]]:
    """Returns the lines that are not blank, with their numbers from 1, in any usual encoding.

    A line break within a quoted cell does not end its line.
    """
    text = re.sub(r"\r\n?", "\n", decode_text(path, content))
    return [*numbered_lines(text)]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields what `lines_of` returns, from text whose lines end in line feeds."""
    number, at = 1, 0
    for line in _LINE.finditer(text):
        number, at = number + text.count("\n", at, line.start()), line.start()
        if line[0].strip():
            yield number, line[0]


def normalize_cell(cell: str) -> str:
    """Returns a cell in the plain, lower-case form that the other functions take."""
    return (cell if cell.isascii() else cell.translate(SPELLINGS)).lower().removeprefix("'")


def is_number(text: str) -> bool:
    """Whether this is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in NUMBERS.values())


def number(text: str, mark: str) -> float | None:
    """Returns a number that has this decimal mark, or None if it is not one.

    >>> number("1.234,5", ",")
    1234.5
    """
    if not NUMBERS[mark].fullmatch(text):
        return None
    return float(re.sub(f"[^-+\\w{mark}]", "", text).replace(",", ".").replace("d", "e"))


def decimal_mark(path: str, texts: Iterable[tuple[int, str]], separator: str, remedy: str) -> str:
    """Returns the decimal mark that these numbers use. Each number is paired with its line number."""
    unclear = None
    for line, text in texts:
        marks = [mark for mark, pattern in NUMBERS.items() if pattern.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
        # A number such as 1,234 is ambiguous. A point is read as decimal, unless the separator is
        # ";".
        if marks and ("," in text or ("." in text and separator == ";")):
            unclear = unclear or (line, text)
    if unclear:
        raise DataError(
            f"{path}, line {unclear[0]}: it is ambiguous whether {unclear[1]} has decimals or "
            f"thousands. {remedy}"
        )
    return "."
