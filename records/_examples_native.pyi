"""tf.Example and tf.SequenceExample. A record that does not parse raises `_faults.ParseFault`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.storage.indexed import Payloads

_Int64s: TypeAlias = npt.NDArray[np.int64]

def new_parser(
    columns: list[tuple[bytes, int, bool, int, int, int, int, list[bytes] | None, bool]],
    exhaustive: bool,
    left_out: list[tuple[bytes, bool]],
    /,
) -> object:
    """Returns a handle for `parse`. A column has the fields of `ColumnSpec` in parser.h."""

def parse(
    parser: object, payloads: Payloads, /
) -> list[tuple[Any, _Int64s | None, _Int64s | None]]:
    """Returns each column's values, value splits and step splits.

    The values are objects, raw bytes, or for joined strings a tuple of their data and offsets.
    """

def parse_visited(
    parser: object, rows: int, visit: Callable[[object], bool], /
) -> list[tuple[Any, _Int64s | None, _Int64s | None]] | None:
    """The same for the records that `visit` hands to a visitor, or None if `parse` must be used."""

def parse_tensors(
    payloads: Payloads, dtype: int, field: int, wire: int, width: int, /
) -> tuple[npt.NDArray[Any], _Int64s, _Int64s]:
    """Returns the fields of `Tensors` in tensor.h, given those of `TensorType`."""

def survey(payloads: Payloads, /) -> list[tuple[bytes, int, int, int, int, int, int]]:
    """Returns the fields of each `Sighting` in survey.h."""

def outlines(payloads: Payloads, large: list[tuple[bytes, int, int]], /) -> list[bytes]:
    """Returns each record's outline, given each large feature's name, kind and count, as in outline.h."""

def encode(columns: tuple[tuple[Any, ...], ...], rows: int, /) -> tuple[npt.NDArray[Any], _Int64s]:
    """Returns framed Examples and their offsets. A column has the fields of `FeatureColumn` in encoder.h."""

def pack_varints(values: npt.NDArray[Any], /) -> bytes:
    """Returns integers that fit in int64 as a packed protobuf field's content."""

def unpack_varints(packed: bytes, /) -> _Int64s:
    """Undoes `pack_varints`, or raises `core.DataError`."""
