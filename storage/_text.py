"""Turns the bytes of a text file into text."""

import io
import math
from typing import Any, TextIO

from feedline import core

_UNICODE = ["utf_8", "utf_16"]

# Latin-1 is Windows-1252 for a file with one of the five bytes that the latter leaves undefined.
_LEGACY = ["cp1252", "latin_1"]

_BYTES_SAMPLED = 4 << 20


def decode_text(path: str, content: bytes, *, legacy: bool = False) -> str:
    """Returns the text of a file in UTF-8 or UTF-16, less its byte order mark.

    Args:
        path: For the message.
        content: The file.
        legacy: Whether any other file is read as Windows-1252, which older spreadsheets save.
    """
    return str(_match(path, content, legacy))


def as_text(path: str, file: Any, encoding: str | None = None) -> TextIO:
    """Returns a binary stream of any size as text, with every line end as a line feed.

    Unless `encoding` is given, it is the one that `decode_text` finds for the first megabytes.
    """
    buffered = io.BufferedReader(file, _BYTES_SAMPLED)
    head = buffered.peek()
    if len(head) == _BYTES_SAMPLED:  # The sample must not end inside a character.
        head = head[: next((n for n in range(len(head), 0, -2) if head[n - 2 : n].isascii()), 0)]
    encoding = encoding or _match(path, head, legacy=True).encoding
    text = io.TextIOWrapper(buffered, "utf_8_sig" if encoding in ("utf_8", "utf-8") else encoding)
    check_is_text(path, head[:1000].decode(encoding, "ignore"))
    return text


def check_is_text(path: str, text: str) -> None:
    """Raises DataError if `text` was decoded from a binary file."""
    if "\0" in text[:1000]:
        what = "a spreadsheet or a zip archive" if text.startswith("PK") else "not text"
        raise core.DataError(f"{path} is {what}. Save it as CSV.")


def _match(path: str, content: bytes, legacy: bool) -> Any:
    import charset_normalizer  # Slow to import.

    # The library's heuristics are designed for prose, and misjudge tables of numbers. A sample of
    # one byte disables them, so it picks the first encoding that can decode the whole file.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_UNICODE + _LEGACY * legacy,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise core.DataError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return match
