"""Series within tf.Examples, straight into padded arrays."""

from typing import TypeAlias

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
