"""Series within tf.Examples, straight into padded arrays; and the cells of delimited text."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.records import Payloads

_Int64s: TypeAlias = npt.NDArray[np.int64]

def scan(payloads: Payloads, names: list[bytes], /) -> tuple[object, _Int64s, _Int64s]:
    """Returns a handle for `pad`, the size of each name's series row by row, and the ids.

    A row's id is the one integer under the last name, or else int64's minimum.

    Raises:
        records.ParseFault: for a record that is malformed, lacks a name, or has strings under one.
    """

def pad(
    table: object, outputs: list[_Int64s], starts: _Int64s, counts: _Int64s, width: int, /
) -> list[npt.NDArray[np.float32]]:
    """Returns `[rows, width, channels]` for each output's channels: a name's number, or -1 for 1."""

def padder(
    names: list[bytes],
    has_id: bool,
    outputs: list[_Int64s],
    starts: _Int64s,
    random: bool,
    width: int,
    /,
) -> tuple[object, tuple[npt.NDArray[Any], ...]]:
    """Returns a visitor that does what `scan` and `pad` do, and the arrays that it will fill.

    Those are the outputs, the ids if the last name is theirs, and each record's steps. If `random`,
    a window starts at its number in `starts`, modulo the number of starts that it can have.
    """

def cut(text: bytes, separator: bytes, width: int, /) -> tuple[_Int64s, _Int64s]:
    """Returns the fields of each `Row` and each `Cell` of lightcurves/formats/cells.h, flattened."""

def holding(text: bytes, spans: _Int64s, character: bytes, /) -> npt.NDArray[np.bool_]:
    """Returns whether each cell has the character in it. `spans` has their starts and ends."""

def plain_numbers(
    text: bytes, spans: _Int64s, mark: bytes, /
) -> tuple[npt.NDArray[np.float64], _Int64s]:
    """Returns the cells' values, and the cells that are NaN since they are no plain numbers."""

def encode(text: bytes, spans: _Int64s, /) -> tuple[_Int64s, _Int64s]:
    """Returns the number of each cell's text, and the first cell that has each text."""
