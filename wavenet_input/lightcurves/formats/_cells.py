"""A column of text, with no Python object for each cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.wavenet_input import _native


class Cells(NamedTuple):
    """Some text in UTF-8, and where each cell starts and ends in it, as `[rows, 2]`."""

    text: bytes
    spans: core.Array

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Cells":
        """Returns these cells, without the spaces around them."""
        encoded = [cell.strip().encode(errors="backslashreplace") for cell in cells]
        sizes = np.array([*map(len, encoded)], np.int64)
        return cls(b"".join(encoded), np.cumsum(sizes)[:, None] - sizes[:, None] * [1, 0])

    def at(self, row: int) -> str:
        """Returns one cell."""
        start, end = self.spans[row].tolist()
        return self.text[start:end].decode().replace('""', '"').strip()

    def only(self, rows: core.Array) -> "Cells":
        """Returns some of the cells."""
        return Cells(self.text, self.spans[rows])

    def holding(self, character: bytes) -> core.Array:
        """Returns whether each cell has this character in it."""
        found: core.Array = _native.holding(self.text, self.spans, character)
        return found

    def plain_numbers(self, mark: str) -> tuple[core.Array, core.Array]:
        """Returns the values, NaN for an empty cell, and the rows that are not plain numbers."""
        return _native.plain_numbers(self.text, self.spans, mark.encode())

    def distinct(self) -> tuple[list[str], core.Array]:
        """Returns the different texts in the order of their first rows, and which each row has."""
        codes, firsts = _native.encode(self.text, self.spans)
        return [*map(self.at, firsts.tolist())], codes
