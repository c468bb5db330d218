"""The index of one file, which gives the offset of each record, and the code that builds it.

An index's table has an entry for each record: its offset, and its stored checksum mixed with its
number. A last entry has the end of the last record. Every read compares the record with its entry, so
a table needs no checksum of its own, and only the entries in use are ever read.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files._framing import HEADER_SIZE, Payloads, Place, Stop, stop_error

Int64s: TypeAlias = npt.NDArray[np.int64]
Block: TypeAlias = npt.NDArray[np.uint8]
Advance: TypeAlias = Callable[[float], object]
"""A progress callback, which takes the fraction of a shard that was read since its last call."""

ENTRY = np.dtype([("offset", "<i8"), ("check", "<u4")])

_BYTES_PER_SCAN = 64 << 20


def ignore(_: float) -> None:
    """The callback for work whose progress nobody follows."""


class Summary(NamedTuple):
    """A summary of a file's records.

    Attributes:
        records: The number of complete records.
        digest: A digest of their checksums.
        end: Their total uncompressed size.
        packed: Whether the file is compressed or in another format, so that offsets refer to a
            copy.
        loss: If the file is truncated or damaged after these records, a description of the damage.
    """

    records: int
    digest: int
    end: int
    packed: bool
    loss: str | None

    @property
    def table_size(self) -> int:
        """The bytes of its table."""
        return (self.records + 1) * ENTRY.itemsize


class Index(NamedTuple):
    """A file's summary and table.

    Attributes:
        summary: What it holds.
        table: The entries, which may be mapped, or where they can be read from.
        stored_in: The index file that it came from, unless that is in this machine's cache.
    """

    summary: Summary
    table: Block | storage.Range
    stored_in: str | None = None


def stored_checksums(entries: core.Array, records: Int64s) -> npt.NDArray[np.uint32]:
    """Returns the checksums in the entries of these records. shard.h does the same."""
    mixed: npt.NDArray[np.uint32] = entries["check"] ^ (records * 0x9E3779B1).astype(np.uint32)
    return mixed


def footers(run: Payloads) -> npt.NDArray[np.uint32]:
    """Returns the checksum that follows each payload."""
    places = (run.starts + run.sizes)[:, None] + np.arange(4)
    return np.frombuffer(run.block, np.uint8)[places].view("<u4")[:, 0]


def maps_allowed() -> bool:
    """Whether files may be read through memory maps."""
    setting = os.environ.get("FEEDLINE_MMAP") or "1"
    core.check_choice("FEEDLINE_MMAP", setting, ["0", "1"])
    return setting == "1"


class Builder:
    """Collects a file's records, from first to last."""

    def __init__(self, *, packed: bool) -> None:
        self.packed = packed
        self._offsets: list[Int64s] = []
        self._checksums = [np.zeros(0, np.uint32)]
        self._end = 0
        self._loss: str | None = None

    def scan(self, descriptor: int, size: int, path: str, advance: Advance) -> None:
        """Walks the headers of a plain local file."""
        while self._end < size and not self._loss:
            offsets, checksums, stop = _files_native.scan(
                descriptor, size, self._end, self._end + _BYTES_PER_SCAN
            )
            advance((int(offsets[-1]) - self._end) / size)
            self._add(offsets[:-1], checksums, int(offsets[-1]))
            if stop != Stop.NONE:
                error = stop_error(stop, Place(path, sum(map(len, self._offsets)), self._end))
                if not isinstance(error, core.DamagedRecordError):
                    raise error
                self._loss = error.problem

    def follow(self, runs: Iterable[Payloads]) -> Iterator[memoryview]:
        """Takes in a stream's runs of records, and yields their bytes."""
        try:
            for run in runs:
                size = int(run.starts[-1] + run.sizes[-1]) + 4
                self._add(self._end + run.starts - HEADER_SIZE, footers(run), self._end + size)
                yield np.frombuffer(run.block, np.uint8).data[:size]
        except core.DamagedRecordError as error:
            self._loss = error.problem

    def finish(self) -> Index:
        """Returns the index."""
        checksums = np.concatenate(self._checksums)
        entries = np.zeros(len(checksums) + 1, ENTRY)
        entries["offset"] = np.concatenate([*self._offsets, [self._end]])
        entries["check"][:-1] = checksums
        entries["check"] = stored_checksums(entries, np.arange(len(entries)))  # Its own inverse.
        digest = _files_native.digest(checksums)
        summary = Summary(len(checksums), digest, self._end, self.packed, self._loss)
        return Index(summary, entries.view(np.uint8))

    def _add(self, offsets: Int64s, checksums: npt.NDArray[np.uint32], end: int) -> None:
        self._offsets.append(offsets)
        self._checksums.append(checksums)
        self._end = end
