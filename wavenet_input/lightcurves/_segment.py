"""One star's rows from one file, and counts of the rows that are dropped or masked."""

import collections
import dataclasses
import enum
from typing import NamedTuple

import numpy as np

from feedline import core


class Reason(enum.IntEnum):
    """Why a step is masked."""

    GOOD = 0
    NO_FLUX = enum.auto()
    STAND_IN = enum.auto()
    LIMIT = enum.auto()
    FLAGGED = enum.auto()
    GAP = enum.auto()


WORDS = {
    Reason.NO_FLUX: "with no flux",
    Reason.STAND_IN: "with a stand-in for a missing value, such as 99.99",
    Reason.LIMIT: "with only a limit",
    Reason.FLAGGED: "with a quality flag",
    Reason.GAP: "in gaps",
}


class Rows(NamedTuple):
    """Columns of one length.

    Attributes:
        time: As float64. NaN where it is missing.
        flux: As floats.
        reason: Each one's `Reason`, as uint8.
        cadence_no: As float64. NaN where the file gives none.
    """

    time: core.Array
    flux: core.Array
    reason: core.Array
    cadence_no: core.Array

    def at(self, rows: core.Array | slice) -> "Rows":
        """Returns some of the rows."""
        return Rows(*(column[rows] for column in self))

    @classmethod
    def joined(cls, pieces: list["Rows"]) -> "Rows":
        """Returns the rows of all the pieces."""
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


class Segment(NamedTuple):
    """One star's rows in one band, from one file, and from one quarter if the file names it.

    Attributes:
        path: The file.
        part: The number of the quarter, sector or campaign as it is written, or "".
        rows: As the file has them, until they are normalised.
        per_day: How many of its units of time make a day.
        magnitudes: Whether its fluxes are magnitudes.
        scale: What they are to be multiplied by.
        observers: Whether several people took the rows, so that times may repeat and be uneven.
    """

    path: str
    part: str
    rows: Rows
    per_day: float = 1
    magnitudes: bool = False
    scale: float = 1
    observers: bool = False


@dataclasses.dataclass
class RowCounts:
    """What happened to some files or stars. Each counter has the words for the summary as its keys.

    Attributes:
        columns: The files that were read with each choice of columns.
        rows: The rows of data in those files.
        dropped: The rows that are not stored.
        steps: The time steps that are stored.
        masked: The stored steps that are masked.
        skipped: What is wrong with each file that could not be used.
    """

    columns: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rows: int = 0
    steps: int = 0
    dropped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    masked: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, other: "RowCounts") -> None:
        """Counts what happened to further files or stars."""
        self.columns.update(other.columns)
        self.rows += other.rows
        self.steps += other.steps
        self.dropped.update(other.dropped)
        self.masked.update(other.masked)
        self.skipped |= other.skipped
