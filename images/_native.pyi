"""Decodes images and runs operations on them. `new_codecs` and `run` raise `_errors.NativeFault`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

def new_codecs(jpeg: Sequence[int] | None, deflate: Sequence[int] | None, /) -> object:
    """Returns a handle for `run`, given the addresses of each library's functions."""

def run(
    codecs: object,
    operations: Sequence[tuple[int, Sequence[float], int, float, int]],
    images: tuple[bytes | npt.NDArray[Any] | None, ...],
    seeds: npt.NDArray[np.int64],
    given: npt.NDArray[np.float64],
    /,
) -> tuple[list[npt.NDArray[Any]], npt.NDArray[np.float64]]:
    """Returns one batch of all the results if their shapes agree, and else a batch of one for each.

    The moves of all the rows follow, as a flat array. None is an absent image, and gives zeros.
    At least one must be present.
    """

def orientation(file: bytes, /) -> int:
    """Returns the EXIF orientation of a JPEG or a PNG file, from 1 to 8."""
