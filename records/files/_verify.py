"""Checks whole files."""

import dataclasses
from collections.abc import Callable, Iterator

from feedline import core, storage
from feedline.records.files import _extract, _iterate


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


def verify(
    path: storage.Path,
    progress: Callable[[int], object] | None = None,
    *,
    extract: _extract.Extract | None = None,
) -> FileReport:
    """Verifies both checksums of every record of one file, with no use of the cache.

    Args:
        path: The file or URL.
        progress: Is called with the size of the payloads that were just read.
        extract: Reads a file that is not a TFRecord, with whatever checks its format has.
    """
    path = storage.spelled(path)
    records = 0
    problems: list[core.FeedlineError] = []

    def counts() -> Iterator[tuple[int, int]]:
        if extract:
            with storage.opened(path) as (file, _):
                yield from ((1, len(payload)) for payload in _extract.payloads(file, path, extract))
        else:
            for run in _iterate.read_runs(path, verify=True, on_damage=problems.append):
                yield len(run.sizes), int(run.sizes.sum())

    try:
        for count, size in counts():
            records += count
            if progress:
                progress(size)
    except (core.DataError, core.StorageError) as error:
        problems.append(error)
    return FileReport(path, records, tuple(problems))
