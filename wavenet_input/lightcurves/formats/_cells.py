"""A column of text, held by Arrow."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core


@functools.cache
def arrow(module: str = "") -> Any:
    """Returns pyarrow, or a module of it such as ".compute"."""
    try:
        return core.require(f"pyarrow{module}", "Reading light curves from text")
    except core.MissingDependencyError as error:
        advice = "(With the board's tarball, convert them on a PC, and copy the records.)"
        raise core.MissingDependencyError(f"{error} {advice}", name=error.name) from error


class Cells(NamedTuple):
    """An Arrow array of strings, in which an empty cell may be null."""

    array: Any

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Cells":
        """Returns these cells, without the spaces around them."""
        texts = [cell.strip().encode(errors="backslashreplace") or None for cell in cells]
        return cls(arrow().array(texts, "string"))

    def at(self, row: int) -> str:
        """Returns one cell."""
        return str(self.array[int(row)].as_py() or "")

    def holds(self, text: str) -> bool:
        """Whether some cell has this text in it."""
        return text.encode() in self.array.buffers()[2].to_pybytes()

    def blanks(self) -> float:
        """Returns the share of the cells that are empty."""
        return float(np.mean(_numpy(arrow(".compute").binary_length(self.array), "int64", 0) == 0))

    def plain_numbers(self, mark: str) -> tuple[core.Array, core.Array]:
        """Returns the plain numbers with NaN for other cells, and which of those are not empty."""
        compute = arrow(".compute")
        if mark == "." or not self.holds("."):
            pointed = self.array if mark == "." else compute.replace_substring(self.array, ",", ".")
            with contextlib.suppress(arrow().ArrowInvalid):
                return _numpy(pointed, "float64", np.nan), np.zeros(0, np.int64)
        pattern = rf"^[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?$"
        is_plain = compute.match_substring_regex(self.array, pattern)
        plain = compute.replace_substring(self.array.filter(is_plain), mark, ".")
        values = np.full(len(self.array), np.nan)
        kinds = _numpy(is_plain, "int8", -1)
        values[kinds > 0] = _numpy(plain, "float64", np.nan)
        return values, np.flatnonzero(kinds == 0)

    def distinct(self) -> tuple[list[str], core.Array]:
        """Returns the different texts in the order of their first rows, and which each row has."""
        coded = self.array.dictionary_encode("encode")
        known: dict[str, int] = {}  # A null and a cell of spaces are both "".
        codes = [known.setdefault(text or "", len(known)) for text in coded.dictionary.to_pylist()]
        return [*known], np.array(codes, np.int64)[_numpy(coded.indices, "int32", 0)]


def _numpy(array: Any, dtype: str, missing: float) -> core.Array:
    """Arrow's `to_numpy` and `fill_null` would import pandas, which takes longer than 50 files."""
    if not array.null_count:
        return np.array(np.from_dlpack(array.cast(dtype)))
    values = np.full(len(array), missing, dtype)
    present = np.from_dlpack(array.is_valid().cast("uint8")).view(bool)
    values[present] = np.from_dlpack(array.cast(dtype).drop_null())
    return values
