"""Prints values as text for a terminal, or as JSON."""

import base64
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches

_MOST_CHARACTERS = 200
_MOST_VALUES = 8


def printable(text: str) -> str:
    """Returns `text` with control characters escaped, so that data cannot send commands to a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def tell(text: str) -> None:
    """Prints a message on standard error."""
    print(printable(text), file=sys.stderr)


def size_text(size: float) -> str:
    """Returns a number of bytes in a unit that suits it.

    >>> size_text(1_234_567)
    '1.2 MB'
    """
    power = min(int(math.log10(max(size, 1))) // 3, 4)
    return f"{size / 1000**power:.{min(power, 1)}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def counted(count: int, noun: str) -> str:
    """Returns, say, "1 file" or "2,000 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brief(value: Any) -> str:
    """Returns a leaf of an example on one line."""
    if isinstance(value, bytes):
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return f"<{len(value):,} bytes: {repr(value[:12])[2:-1]}{'...' * (len(value) > 12)}>"
        rest = f"... ({len(text):,} characters)" if len(text) > _MOST_CHARACTERS else ""
        return repr(text[:_MOST_CHARACTERS]) + rest
    if not isinstance(value, np.ndarray | core.Ragged):
        return str(value)
    flat = batches.values_of(value)
    kind = "" if flat.dtype.kind == "O" else flat.dtype.name
    shape = ", ".join("?" if size is None else str(size) for size in value.shape)
    most = 2 if flat.dtype.kind == "O" else _MOST_VALUES
    shown = [brief(item) for item in flat.flat[:most]] + ["..."] * (flat.size > most)
    return f"{kind}[{shape}] {' '.join(shown)}".rstrip()


def show(lines: Iterable[str], document: Any = None, as_json: bool = False) -> None:
    """Prints lines, or strict JSON, in which bytes become text or {"base64": ...}, and NaN "nan"."""
    if as_json:
        print(json.dumps(_plain(document), indent=1, allow_nan=False))
    else:
        for line in lines:
            print(printable(line))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return value.tolist()
    if isinstance(value, list | tuple | np.ndarray | core.Ragged):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else str(float(value))
    return value.item() if isinstance(value, np.generic) else value
