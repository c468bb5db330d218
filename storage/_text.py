"""Turns the bytes of a text file into text."""

import math

from feedline import core

_UNICODE = ["utf_8", "utf_16"]

# Latin-1 is Windows-1252 for a file with one of the five bytes that the latter leaves undefined.
_LEGACY = ["cp1252", "latin_1"]


def decode_text(path: str, content: bytes, *, legacy: bool = False) -> str:
    """Returns the text of a file in UTF-8 or UTF-16, less its byte order mark.

    Args:
        path: For the message.
        content: The file.
        legacy: Whether any other file is read as Windows-1252, which older spreadsheets save.
    """
    import charset_normalizer  # Slow to import.

    # Its statistics are made for prose, and mistake tables of numbers. With a sample of one byte
    # they have no say, and the first encoding that fits the whole file is taken.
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
    return str(match)
