"""Outlines: copies of tf.Examples in which each large value is replaced by its position in the record.

That position is called a piece, and is the three int64 `(start, size, CRC-32C)`. `IndexedFiles.read`
can read a piece without the rest of its record.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.records import _examples_native
from feedline.records.examples._faults import ParseFault, Problem, decode_name, malformed_error
from feedline.records.examples._schema import Fixed, Kind
from feedline.storage.indexed import Payloads


def outlines(payloads: Payloads, large: Mapping[str, Fixed]) -> list[bytes]:
    """Returns each record's outline, which is a tf.Example too.

    Args:
        payloads: The records.
        large: The features to replace, each with what one piece holds: a string, or an array of numbers.
    """
    specs: list[tuple[bytes, int, int]] = [
        (name.encode(errors="surrogateescape"), Kind.storing(spec.dtype), math.prod(spec.shape))
        for name, spec in large.items()
    ]
    try:
        return _examples_native.outlines(payloads, specs)
    except ParseFault as fault:
        problem, row, stored_name, found = fault.args
    if problem == Problem.MALFORMED:
        raise malformed_error(payloads.place(row))
    name = decode_name(stored_name)
    fact = f"is stored as {Kind(found)}" if problem == Problem.KIND else "is not a packed list"
    raise core.DataError(
        f"{payloads.place(row)}: feature {name!r} {fact}, and should hold whole values of {large[name]}."
    )


def numbers_in(piece: bytes, dtype: np.dtype[Any]) -> core.Array:
    """Returns the numbers that a piece holds, as a flat array."""
    if dtype.kind == "f":
        return np.frombuffer(piece, "<f4").astype(dtype, copy=False)
    stored = _examples_native.unpack_varints(piece)
    values = stored.astype(dtype, copy=False)
    if dtype.itemsize < 8 and (wrong := values != stored).any():
        raise core.DataError(f"it holds {stored[wrong][0]}, which does not fit {dtype}")
    return values
