"""The index of one file, which gives the offset of each record, and the code that builds it.

An index's table has an entry for each record: its offset, and its checksum mixed with its
number. A last entry has the end of the last record. Every read compares the record with its entry, so
a table needs no checksum of its own, and only the entries in use are ever read.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline import core, storage
from feedline.storage import _native
from feedline.storage.indexed._container import Run

Int64s: TypeAlias = npt.NDArray[np.int64]
Block: TypeAlias = npt.NDArray[np.uint8]

ENTRY = np.dtype([("offset", "<i8"), ("check", "<u4")])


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
        layouts: Each distinct `Run.layout`, sorted.
    """

    records: int
    digest: int
    end: int
    packed: bool
    loss: str | None
    layouts: tuple[str, ...] = ()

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


def maps_allowed() -> bool:
    """Whether files may be read through memory maps."""
    setting = os.environ.get("FEEDLINE_MMAP") or "1"
    core.check_choice("FEEDLINE_MMAP", setting, ["0", "1"])
    return setting == "1"


class Builder:
    """Collects a file's records, from first to last.

    Attributes:
        packed: As in `Summary`.
        end: The size of the records so far.
    """

    def __init__(self) -> None:
        self.packed, self.end = False, 0
        self._offsets = [np.zeros(1, np.int64)]
        self._checksums = [np.zeros(0, np.uint32)]
        self._loss: str | None = None
        self._layouts: set[str] = set()

    def add(self, run: Run) -> None:
        """Takes in the next records."""
        self._offsets.append(ends := self.end + np.cumsum(run.sizes, dtype=np.int64))
        self._checksums.append(np.asarray(run.checksums, np.uint32))
        self.end = int(ends.max(initial=self.end))
        self._layouts.add(run.layout)

    def follow(self, runs: Iterable[Run]) -> Iterator[bytes | memoryview]:
        """Takes in runs of records, and yields their bytes."""
        try:
            for run in runs:
                self.add(run)
                yield run.data
        except core.DamagedRecordError as error:
            self._loss = error.problem

    def finish(self) -> Index:
        """Returns the index."""
        checksums = np.concatenate(self._checksums)
        entries = np.zeros(len(checksums) + 1, ENTRY)
        entries["offset"] = np.concatenate(self._offsets)
        entries["check"][:-1] = checksums
        entries["check"] = stored_checksums(entries, np.arange(len(entries)))  # Its own inverse.
        digest, layouts = _native.digest(checksums), tuple(sorted(self._layouts - {""}))
        summary = Summary(len(checksums), digest, self.end, self.packed, self._loss, layouts)
        return Index(summary, entries.view(np.uint8))
