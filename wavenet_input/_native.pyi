"""Series within tf.Examples, straight into padded arrays; and the cells of delimited text."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.records import Payloads

_Int64s: TypeAlias = npt.NDArray[np.int64]

def padder(
    names: list[bytes],
    has_id: bool,
    outputs: list[_Int64s],
    starts: _Int64s,
    random: bool,
    width: int,
    /,
) -> tuple[object, tuple[npt.NDArray[Any], ...]]:
    """Returns a visitor that cuts and pads records, and the arrays that it will fill.

    Those are `[rows, width, channels]` for each output, whose channels are a name's number or -1 for
    ones; the ids, if the last name is theirs; and each record's steps. If `random`, a window starts
    at its number in `starts`, modulo the number of starts that it can have.
    """

def fill(padder: object, payloads: Payloads, release_gil: bool, /) -> None:
    """Gives these records to a padder.

    Raises:
        records.ParseFault: for a faulty record. COUNT has the steps of a series that differs from
            the first. RANGE is for the id, and has its value, or 0 if it is not one integer.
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
