"""Reads FITS tables, such as the light curve files of Kepler, K2 and TESS.

It looks only at the keywords and the columns that are asked for. astropy builds objects for all of
them, which takes ten times as long as the rest of a conversion.
"""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats._cells import Cells
from feedline.wavenet_input.lightcurves.formats._table import Table

_BLOCK, _CARD = 2880, 80
_FACTS = ("TICID", "TIC_ID", "KEPLERID", "OBJECT", "TELESCOP", "QUARTER")
_VALUE = re.compile(r"= *(?:'((?:[^']|'')*)'|([^/]*))")
_BINARY_FORM = re.compile(r"([0-9]{0,9})([A-Z])")

# What each letter of a binary column's format stands for. Bits are counted apart.
_NUMBERS = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
_SIZES = {"L": 1, "X": 1 / 8, "A": 1, "C": 8, "M": 16, "P": 8, "Q": 16}
_SIZES |= {letter: np.dtype(dtype).itemsize for letter, dtype in _NUMBERS.items()}


class _Unit:
    """A header, and the data that follows it."""

    def __init__(self, path: str, content: bytes, start: int) -> None:
        self._path, self._content = path, content
        self._cards: dict[bytes, int] = {}
        for at in range(start, len(content) - _CARD + 1, _CARD):
            if (key := content[at : at + 8].rstrip()) == b"END":
                break
            self._cards.setdefault(key, at)
        else:
            raise self.damaged("a header has no end")
        self.start = _whole_blocks(at + _CARD)
        axes = [self.count(f"NAXIS{n + 1}") for n in range(self.count("NAXIS"))]
        values = self.count("GCOUNT", 1) * (self.count("PCOUNT", 0) + math.prod(axes or [0]))
        self.end = self.start + values * abs(self.integer("BITPIX")) // 8
        if self.end > len(content):
            raise self.damaged(f"it has {len(content):,} bytes, and its header says more")

    def get(self, key: str, default: Any = None) -> Any:
        """Returns a keyword's value: a str, an int or a float."""
        if (at := self._cards.get(key.encode())) is None:
            return default
        value = _VALUE.match(self._content[at + 8 : at + _CARD].decode("latin_1"))
        if value and value[1] is not None:
            return value[1].replace("''", "'").rstrip()
        text = value[2].strip() if value else ""
        try:
            return int(text) if text.lstrip("+-").isdigit() else float(text.replace("D", "E"))
        except ValueError:
            return text or default

    def integer(self, key: str, default: int | None = None) -> int:
        """Returns a keyword's value, which must be an integer."""
        if not isinstance(value := self.get(key, default), int):
            raise self.damaged(f"{key} is {value!r}")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        """Returns a keyword's value, which must be an integer that is not negative."""
        if (value := self.integer(key, default)) < 0:
            raise self.damaged(f"{key} is {value}")
        return value

    def damaged(self, problem: str) -> core.DataError:
        """Returns the error for a file that does not follow the standard."""
        return core.DataError(
            f"{self._path} is a damaged or truncated FITS file: {problem}. Download it again."
        )


class _Field(NamedTuple):
    """A column's position in each row. `letter` is its binary format code, or "A" for any text."""

    name: str
    offset: int
    size: int
    letter: str


def read_fits(path: str, content: bytes, options: ReadOptions) -> Table:
    """Returns the first table that has a column of times, or else the first."""
    primary, wanted, chosen = _Unit(path, content, 0), (options.time_column or "TIME").upper(), None
    for unit in _extensions(path, content, primary):
        if unit.get("XTENSION") in ("BINTABLE", "TABLE"):
            fields = _fields(unit)
            if timed := wanted in [field.name.upper() for field in fields]:
                chosen = None
            chosen = chosen or (unit, fields)
            if timed:
                break
    if not chosen:
        raise core.DataError(f"{path} holds no table. It is truncated, or it is not a light curve.")
    unit, fields = chosen
    shape = unit.count("NAXIS2"), unit.count("NAXIS1")
    if not 0 < math.prod(shape) <= unit.end - unit.start:
        raise core.DataError(f"{path} has a table with no rows.")
    rows = np.frombuffer(content, np.uint8, math.prod(shape), unit.start).reshape(shape)
    time_unit = unit.get("TIMEUNIT") or primary.get("TIMEUNIT", "")
    units = [
        str(unit.get(f"TUNIT{n}") or (time_unit if name.upper() == wanted else ""))
        for n, (name, *_) in enumerate(fields, 1)
    ]
    facts = {key: value for key in _FACTS if (value := primary.get(key)) is not None}
    column = functools.cache(lambda n: _values(path, unit, rows, n + 1, fields[n]))
    return Table(path, [field.name for field in fields], units, column, facts, fits=True)


def _whole_blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _extensions(path: str, content: bytes, unit: _Unit) -> Iterator[_Unit]:
    while content.startswith(b"XTENSION", _whole_blocks(unit.end)):
        unit = _Unit(path, content, _whole_blocks(unit.end))
        yield unit


def _fields(unit: _Unit) -> list[_Field]:
    fields, end, width = [], 0, unit.count("NAXIS1")
    binary = unit.get("XTENSION") == "BINTABLE"
    for n in range(1, unit.count("TFIELDS") + 1):
        form = str(unit.get(f"TFORM{n}", "")).strip().upper()
        if binary and (found := _BINARY_FORM.match(form)) and found[2] in _SIZES:
            letter, start, size = found[2], end, math.ceil(int(found[1] or 1) * _SIZES[found[2]])
        elif not binary and (found := re.match("[AIFED]([0-9]{1,9})", form)):
            letter, start, size = "A", unit.count(f"TBCOL{n}") - 1, int(found[1])
        else:
            raise unit.damaged(f"TFORM{n} is {form!r}")
        end = start + size
        if start < 0 or end > width:
            raise unit.damaged(f"column {n} lies outside its row")
        fields.append(_Field(str(unit.get(f"TTYPE{n}", "")), start, size, letter))
    if binary and end != width:
        raise unit.damaged(f"its columns take {end} bytes, and its rows {width}")
    return fields


def _values(path: str, unit: _Unit, rows: core.Array, n: int, field: _Field) -> core.Array | Cells:
    data, null = rows[:, field.offset : field.offset + field.size], unit.get(f"TNULL{n}")
    scale, zero = unit.get(f"TSCAL{n}", 1), unit.get(f"TZERO{n}", 0)
    if isinstance(scale, str) or isinstance(zero, str):
        raise unit.damaged(f"the scale of column {n} is not a number")
    if field.letter == "A" and (scale, zero) == (1, 0):
        texts = (row.tobytes().partition(b"\0")[0].decode("latin_1").strip() for row in data)
        return Cells.of(["" if text == str(null).strip() and null else text for text in texts])
    if field.letter == "L" and field.size == 1:
        return np.equal(data[:, 0], ord("T"))
    if field.letter in _NUMBERS and field.size > _SIZES[field.letter]:
        raise core.DataError(
            f"{path}: {field.name} holds many values in each row, as in a target pixel file. Give "
            "the star's light curve file."
        )
    if field.letter not in _NUMBERS or not field.size:
        raise core.DataError(
            f"{path}: {field.name} has the format {unit.get(f'TFORM{n}')}, which cannot be read. "
            "Save it as a binary table with one number in each cell."
        )
    stored: core.Array = data.view(_NUMBERS[field.letter])[:, 0]
    values = stored
    if (scale, zero, field.letter) == (1, 2**63, "K"):  # The standard's way to store uint64.
        values = stored.astype(np.uint64) + np.uint64(zero)
    elif (scale, zero) != (1, 0):
        values = stored.astype(np.float64) * float(scale) + float(zero)
    if stored.dtype.kind != "f" and isinstance(null, int) and (stored == null).any():
        return np.where(stored == null, np.nan, values)
    return values
