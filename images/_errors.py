"""What can be wrong with one image of a batch."""

import enum
from typing import Any

from feedline import core


class Problem(enum.IntEnum):
    """The kinds of `Fault`, as in image.h."""

    DAMAGED = 0
    UNFIT = 1
    FOREIGN = 2


class NativeFault(Exception):  # noqa: N818 - never seen by users
    """Raised by native code with a problem, its text, and the rows that have it."""


class ImageError(core.DataError):
    """An image does not suit an operation, such as one that is smaller than a crop.

    Attributes:
        problem: What is wrong, as a sentence.
        row: Its place in the batch.
        where: How the message names it. It is empty for a single image.
    """

    def __init__(self, problem: str, row: int = 0, where: str = "") -> None:
        super().__init__(f"{where}: {problem}" if where else problem)
        self.problem, self.row, self.where = problem, row, where

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.row, self.where), self.__dict__


class DamagedImageError(ImageError, core.DamagedDataError):
    """An image's file is damaged, of an unknown format, or too large."""
