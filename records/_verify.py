"""Checks whole files."""

import dataclasses
from collections.abc import Callable

from feedline import core
from feedline.records import _iterate
from feedline.records._framing import FRAMING_SIZE


@dataclasses.dataclass(frozen=True)
class FileReport:
    """What a pass over one file found.

    Attributes:
        path: The file.
        records: The number of intact records.
        problems: Each damaged record, and then whatever ended the pass early.
    """

    path: str
    records: int
    problems: tuple[core.FeedlineError, ...]


def verify(path: str, progress: Callable[[int], object] | None = None) -> FileReport:
    """Verifies both checksums of every record of one file, with no use of the cache.

    Args:
        path: The file.
        progress: Is called with the number of further bytes read, counted unpacked.
    """
    records = 0
    problems: list[core.FeedlineError] = []
    try:
        for run in _iterate.read_runs(path, verify=True, on_damage=problems.append):
            records += len(run.sizes)
            if progress:
                progress(int(run.sizes.sum()) + FRAMING_SIZE * len(run.sizes))
    except (core.DataError, core.StorageError) as error:
        problems.append(error)
    return FileReport(path, records, tuple(problems))
