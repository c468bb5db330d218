"""Types for records in memory, and the errors for a record that cannot be read."""

import enum
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.storage import _native


class Place(NamedTuple):
    """The location of a record: its file, its number in that file, and its byte offset if it has one."""

    path: str
    record: int
    offset: int | None = None

    def __str__(self) -> str:
        where = "" if self.offset is None else f" at offset {self.offset}"
        return f"{self.path}: record {self.record}{where}"


class Payloads(NamedTuple):
    """The payloads of several records in one block, with no Python object for any of them.

    Attributes:
        block: The memory.
        starts: Where each payload starts in it.
        sizes: The length of each.
        place: Gives the origin of a row, for messages.
    """

    block: bytes | memoryview | npt.NDArray[np.uint8]
    starts: npt.NDArray[np.int64]
    sizes: npt.NDArray[np.int64]
    place: Callable[[int], Place]

    @classmethod
    def of(cls, items: Sequence[bytes], place: Callable[[int], Place] | None = None) -> "Payloads":
        """Returns a copy of separate payloads."""
        bounds = np.fromiter(itertools.accumulate(map(len, items), initial=0), np.int64)
        place = place or (lambda row: Place("<memory>", row))
        return cls(b"".join(items), bounds[:-1], np.diff(bounds), place)

    def to_bytes(self) -> core.Array:
        """Returns an object array of `bytes`."""
        return _native.to_bytes(self)


class Stop(enum.IntEnum):
    """Why native code stopped reading, as in framing.h."""

    NONE = 0
    CUT = 1
    BAD_LENGTH = 2
    BAD_PAYLOAD = 3
    CHANGED = 4


class ReadFault(Exception):  # noqa: N818 - never seen by users
    """Raised by native code with a stop, a row and an errno, for Python to put into words."""


def stop_error(stop: int, place: Place) -> core.DataError:
    """Returns the error for a stop at `place`."""
    if stop == Stop.CHANGED:
        return core.FileChangedError(
            f"{place}: the file shrank or was rewritten while it was being read. Wait until it is "
            "completely written, and open it again."
        )
    if stop == Stop.BAD_PAYLOAD:
        return core.DamagedPayloadError(
            *place,
            "the payload does not match its checksum. Restore the file, or pass "
            "skip_damaged=True to continue without this record.",
        )
    if stop == Stop.CUT:
        problem = "the file ends inside this record. Copy or write the file again."
    else:
        problem = (
            "the length does not match its checksum, so no later record can be found. "
            "Restore the file."
        )
    return core.DamagedRecordError(*place, problem)


def warn_of_loss(error: core.DamagedRecordError) -> None:
    """Reports a cut file, of which the records before the cut are read."""
    warnings.warn(
        f"Only the first {error.record:,} records of a shard are read. {error}", stacklevel=2
    )
