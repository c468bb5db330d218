"""The errors about one image of a batch."""

import enum

from feedline import core


class Problem(enum.IntEnum):
    """The kinds of `Fault`, as in image.h."""

    DAMAGED = 0
    UNFIT = 1
    FOREIGN = 2
    TURNED = 3


class NativeFault(Exception):  # noqa: N818 - never seen by users
    """Raised by the native code. Its arguments are a `Problem`, a message, and the affected rows."""


class ImageError(core.DataError):
    """An operation cannot be applied to an image, for example because the image is smaller than a crop.

    Attributes:
        problem: A sentence that says what is wrong.
        row: The image's position in the batch.
        where: The start of the message, which identifies the image. It is empty for a single image.
    """

    def __init__(self, problem: str, row: int = 0, where: str = "") -> None:
        super().__init__(f"{where}: {problem}" if where else problem)
        self.problem, self.row, self.where = problem, row, where


class DamagedImageError(ImageError, core.DamagedDataError):
    """An image file is damaged, has an unknown format, or is too large to decode."""
