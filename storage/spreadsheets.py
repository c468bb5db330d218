"""Parses numbers and missing values in the formats that spreadsheets and people write."""

import re
from collections.abc import Iterable

from feedline.core import DataError

SEPARATORS = ("\t", ";", "|", ",")

# The cells that mean "no value", in the form that `normalize_cell` returns.
_SPREADSHEET_ERRORS = ["#n/a", "#num!", "#div/0!", "#value!"]
MISSING = {"", "nan", "-nan", "na", "n/a", "null", "none", "-", "--", "?", *_SPREADSHEET_ERRORS}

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
