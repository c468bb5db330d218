"""Checks a dataset's shards against their checksums and its metadata."""

import dataclasses
from collections.abc import Iterator

from feedline import core, records
from feedline.storage import indexed
from feedline.tfds_source import _formats
from feedline.tfds_source.metadata._info import DatasetInfo
from feedline.tfds_source.metadata._splits import Split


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
