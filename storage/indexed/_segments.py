"""Numbers the records of several files, or of parts of them, as one sequence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.storage import _native


class Segment(NamedTuple):
    """`size` consecutive records of one file, from its record `first`."""

    file: int
    first: int
    size: int


class Segments:
    """Segments laid end to end.

    >>> files, records = Segments([Segment(0, 8, 2), Segment(3, 0, 5)]).locate([1, 2])
    >>> files.tolist(), records.tolist()
    ([0, 3], [9, 0])
    """

    def __init__(self, segments: Iterable[Segment]) -> None:
        table = np.array(list(segments), np.int64).reshape(-1, 3)
        self._files, self._firsts, sizes = map(np.ascontiguousarray, table.T)
        self._starts = core.splits_of(sizes)[:-1]
        self.sizes: tuple[int, ...] = tuple(sizes.tolist())
        self._total = sum(self.sizes)

    def __len__(self) -> int:
        return self._total

    def locate(self, indices: core.Indices) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
        """Returns the file of each index, and its record's number in that file."""
        checked = core.as_indices(indices, self._total)
        return _native.locate(self._starts, self._files, self._firsts, checked)
