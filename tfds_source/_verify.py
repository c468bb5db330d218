"""Checks a dataset's shards against their checksums and its metadata, and other data by reading it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, formats, images, records
from feedline.core import batches, nest, sounds
from feedline.storage import indexed
from feedline.tfds_source import _formats
from feedline.tfds_source.metadata._info import DatasetInfo
from feedline.tfds_source.metadata._splits import Split

_ROWS_PER_READ = 256
_DECODERS: Any = {"image": images.decode, "mask": images.decode, "audio": sounds.decode}


def verify_shards(
    info: DatasetInfo, split: Split = "all", progress: core.Advance | None = None
) -> Iterator[records.FileReport]:
    """Reads every shard of a split in full, and checks its checksums and its number of records.

    It does not use the cache.

    Args:
        info: The dataset's metadata, from `dataset_info`.
        split: The split whose shards are checked.
        progress: Called repeatedly with the number of payload bytes read since its last call.

    Yields:
        A report for each shard. Damage is listed in its `problems`, and is not raised.
    """
    extract = _formats.extractor(info.file_format, info.data_dir)
    for path, count in info.splits[split].examples_by_shard.items():
        report = records.verify(path, progress, extract=extract)
        try:
            if not report.problems:
                indexed.check_count(path, report.records, count)
        except core.DataError as error:
            report = dataclasses.replace(report, problems=(error,))
        yield report


def verify_rows(source: core.Source, name: str) -> records.FileReport:
    """Reads every row, decodes each image or sound file, and returns a report under this name."""
    specs = dict(nest.flatten(core.spec_of(source)))
    place = source.path if isinstance(source, formats.ImageFolder) else lambda n: f"{name}: row {n}"

    def check(rows: core.Array) -> None:
        for path, leaf in nest.flatten(source.read(rows)):
            if (spec := specs[path]) and spec.meaning in _DECODERS and spec.dtype == object:
                for file in np.ravel(batches.values_of(leaf)):
                    if file != spec.fill:
                        _DECODERS[spec.meaning](file)

    problems: list[core.FeedlineError] = []
    size = core.rows_per_read(source, _ROWS_PER_READ)
    with core.progress("Verifying", len(source), "rows") as advance:
        for start in range(0, len(source), size):
            some = np.arange(start, min(start + size, len(source)))
            faults = [each for each in core.bisect_damage(check, some) if each[1]]
            problems += [
                core.DamagedDataError(f"{place(row)}: {error}") for (row,), error in faults
            ]
            advance(len(some))
    return records.FileReport(name, len(source) - len(problems), tuple(problems))
