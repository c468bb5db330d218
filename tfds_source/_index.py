"""Indexes the shards of a prepared dataset."""

from feedline import core, records, storage
from feedline.storage import indexed
from feedline.tfds_source._source import DataSource, stored_split
from feedline.tfds_source.frames import _episodes, _handles, _outlines
from feedline.tfds_source.metadata._info import DatasetInfo
from feedline.tfds_source.metadata._splits import Split


def write_index(
    info: DatasetInfo,
    split: Split = "all",
    output: storage.Path | None = None,
    *,
    allow_cut: bool = False,
    frames: bool = True,
) -> dict[str, dict[str, int]]:
    """Writes `feedline.index` for a dataset's shards, so that readers need not scan them.

    Args:
        info: The dataset's metadata, from `dataset_info`. The dataset must be stored as TFRecord.
        split: The split whose shards are indexed.
        output: The folder or URL to write to. Pass it to `DataSource` as `index`. If None, the
            index is written into the dataset's own folder.
        allow_cut: Whether to index the complete records of a truncated shard instead of raising an
            error.
        frames: Whether to also write the folder `feedline.frames`, which `Frames` uses, if the
            dataset has episodes with images or other large values. This reads all the data.

    Returns:
        A dict from the path of each index to a dict of the record counts of its shards.
    """
    if info.file_format != "tfrecord":
        raise core.ArgumentError(
            f"{info.data_dir} is stored as {info.file_format}, and only TFRecord shards can be "
            "indexed."
        )
    expected = info.splits[split].examples_by_shard
    written = records.write_index([*expected], output, schemas=False, allow_cut=allow_cut)
    for counts in written.values():
        for path, count in counts.items():
            if not (allow_cut and count < expected[path]):
                indexed.check_count(path, count, expected[path])
    if frames and written and _episodes.has_steps(info) and _handles.large_features(info.features):
        folder = storage.parent(*written)
        source = DataSource(
            "from_data_dir", split, info.data_dir, (), index=folder, allow_cut=allow_cut
        )
        _outlines.write(stored_split(source, whole_shards=True), folder)
        (counts,) = written.values()
        written[storage.join(folder, _outlines.FOLDER)] = counts
    return written
