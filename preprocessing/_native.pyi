"""Tokens of texts, as in text.h. Each result is the data, the offsets and the row splits of the tokens."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

_Bytes: TypeAlias = npt.NDArray[np.uint8]
_Int64s: TypeAlias = npt.NDArray[np.int64]

def tokenize(
    data: _Bytes, offsets: _Int64s, lower: bool, strip_punctuation: bool, split: int, /
) -> tuple[_Bytes, _Int64s, _Int64s]:
    """Standardizes and splits each text."""

def ngrams(
    data: _Bytes, offsets: _Int64s, row_splits: _Int64s, widths: Sequence[int], /
) -> tuple[_Bytes, _Int64s, _Int64s]:
    """Joins the runs of tokens within each row."""
