"""Text and numbers, as people and spreadsheets save them."""

import re
from collections.abc import Iterable

from feedline.core import DataError
from feedline.storage._text import decode_text

__all__ = ["decimal_mark", "is_number", "lines_of", "number", "spelled"]

# A number with each decimal mark, and with the thousands marked or not.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)"
        r"([ed][+-]?\d+)?|[+-]?inf(inity)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_SPELLINGS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\x92": "'",  # The same, where a stray byte has made Windows-1252 read as Latin-1.
    }
)


def lines_of(path: str, content: bytes) -> list[tuple[int, str]]:
    """Returns the lines that are not blank, with their numbers from 1, in any usual encoding."""
    text = decode_text(path, content, legacy=True)
    if "\0" in text[:1000]:
        what = "a spreadsheet or a zip archive" if text.startswith("PK") else "not text"
        raise DataError(f"{path} is {what}. Save it as CSV.")
    return [(n, line) for n, line in enumerate(re.split(r"\r\n|\r|\n", text), 1) if line.strip()]


def spelled(cell: str) -> str:
    """Returns a cell in the plain, lower-case form that the other functions take."""
    return (cell if cell.isascii() else cell.translate(_SPELLINGS)).lower().removeprefix("'")


def is_number(text: str) -> bool:
    """Whether this is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def number(text: str, mark: str) -> float | None:
    """Returns a number that has this decimal mark, or None if it is not one.

    >>> number("1.234,5", ",")
    1234.5
    """
    if not _NUMBER[mark].fullmatch(text):
        return None
    return float(re.sub(f"[^-+\\w{mark}]", "", text).replace(",", ".").replace("d", "e"))


def decimal_mark(path: str, texts: Iterable[tuple[int, str]], separator: str, remedy: str) -> str:
    """Returns the mark that these numbers, each with its line, show that they use."""
    unclear = None
    for line, text in texts:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
        if len(marks) == 1:
            return marks[0]
        # Such as 1,234. A point is taken for a decimal one, unless semicolons hint otherwise.
        if marks and ("," in text or ("." in text and separator == ";")):
            unclear = unclear or (line, text)
    if unclear:
        raise DataError(
            f"{path}, line {unclear[0]}: it is ambiguous whether {unclear[1]} has decimals or "
            f"thousands. {remedy}"
        )
    return "."
