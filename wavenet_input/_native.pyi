"""Series within tf.Examples, straight into padded arrays."""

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
