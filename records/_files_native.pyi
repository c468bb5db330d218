"""TFRecord framing. A stop is a value of `storage.indexed.Stop`."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

_Int64s: TypeAlias = npt.NDArray[np.int64]
_Checksums: TypeAlias = npt.NDArray[np.uint32]
_Memory: TypeAlias = bytes | bytearray | memoryview

def framing() -> object:
    """Returns the handle with which `storage.indexed` checks records."""

def frame(payload: _Memory, /) -> bytes:
    """Returns the payload as a record."""

def split(data: _Memory, verify: bool, /) -> tuple[_Int64s, _Int64s, int, int]:
    """Returns the leading good payloads' starts and sizes, where they end, and the stop."""

def scan(descriptor: int, size: int, start: int, pause: int, /) -> tuple[_Int64s, _Checksums, int]:
    """Returns the offsets of the records from `start` to `pause`, and their end, checksums and stop."""
