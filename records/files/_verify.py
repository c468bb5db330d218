"""Checks whole files."""

import dataclasses
from collections.abc import Iterator

from feedline import core, storage
from feedline.records.files import _iterate
from feedline.records.files._container import Extract, extracted


@dataclasses.dataclass(frozen=True)
class FileReport:
    """The result of verifying one file.

    Attributes:
        path: The file's path or URL.
        records: The number of intact records.
        problems: An error for each damaged record, followed by any error that stopped the check
            early. It is empty if the file is intact.
    """

    path: str
    records: int
    problems: tuple[core.FeedlineError, ...]


def verify(
    path: storage.Path,
    progress: core.Advance | None = None,
    *,
    extract: Extract | None = None,
) -> FileReport:
    """Verifies both checksums of every record in one file, without using the cache.

    Args:
        path: The file's path or URL.
        progress: Called repeatedly with the number of payload bytes read since its last call.
        extract: For a file that is not a TFRecord, a function that yields its payloads. It receives
            a local path to read, and the file's name for error messages.

    Returns:
        A report. Damage is listed in its `problems`, and is not raised.
    """
    path = storage.as_path(path)
    records = 0
    problems: list[core.FeedlineError] = []

    def counts() -> Iterator[tuple[int, int]]:
        if extract:
            with storage.opened(path) as (file, _):
                yield from ((1, len(payload)) for payload in extracted(file, path, extract))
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
