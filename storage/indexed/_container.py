"""What a kind of file, such as TFRecord or tar, must provide to be read at random."""

import abc
import functools
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy.typing as npt

from feedline.storage import _native


class Framing(NamedTuple):
    """What surrounds each payload, and how a record is compared with the checksum in its index.

    Attributes:
        native: Returns the handle of a `Framing`, as in kernels/framing.h.
        header: The number of bytes before each payload.
        footer: The number of bytes after it.
        checked: The most bytes of a payload that its checksum covers, or None for all of them.
    """

    native: Callable[[], object]
    header: int = 0
    footer: int = 0
    checked: int | None = None

    @classmethod
    def plain(cls, checked: int | None = None) -> "Framing":
        """Returns the framing of bare ranges of bytes, whose checksums come from `plain_checksum`.

        With `checked`, indexing need read only that many bytes of each record, such as a tar header.
        """
        most = sys.maxsize if checked is None else checked
        return cls(functools.partial(_native.plain_framing, most), checked=checked)

    def plain_checksum(self, start: bytes, size: int) -> int:
        """Returns the checksum of a record of `size` bytes, given at least its checked ones."""
        return _native.crc32c(start[: self.checked]) ^ (size & 0xFFFFFFFF)


class Run(NamedTuple):
    """Consecutive records. A file's first run starts at its first byte, and each follows the last.

    Attributes:
        sizes: The size of each record with its framing, which is never 0.
        checksums: The uint32 checksum of each.
        data: The bytes of these records, which only `Container.stream` must give.
        layout: Describes these records to their source, such as the fields that they have.
    """

    sizes: npt.ArrayLike
    checksums: npt.ArrayLike
    data: bytes | memoryview = b""
    layout: str = ""


class Container(abc.ABC):
    """A kind of file that is a series of records. It must be picklable and thread-safe.

    `stream` and `scan` raise DamagedRecordError, after the whole records, if a file is cut short.

    Attributes:
        name: Keeps its indexes apart from those of other containers. It must cover every option that
            changes the records. TFRecord's is empty.
        framing: How its records are checked.
    """

    name: str
    framing = Framing.plain()

    @abc.abstractmethod
    def stream(self, file: BinaryIO, path: str) -> Iterator[Run]:
        """Yields the records of a file that cannot seek, and unpacks them if need be."""

    def scan(self, file: BinaryIO, path: str) -> Iterator[Run]:
        """Yields the records of a local file that is not packed. Override it to skip their payloads."""
        return self.stream(file, path)

    def is_packed(self, head: bytes, path: str) -> bool:
        """Whether the records of a file that starts with `head` differ from its bytes, as if compressed."""
        return False
