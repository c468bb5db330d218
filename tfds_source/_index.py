"""Indexes the shards of a prepared dataset."""

from feedline import core, records, storage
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
    """Writes `feedline.index` for the shards of a split, as `records.write_index` does.

    Args:
        info: The dataset.
        split: Which of its shards.
        output: The folder or URL to write to, which `DataSource` then takes as `index`. If None, the
            dataset's own folder.
        allow_cut: Whether a cut shard is indexed up to the cut, and not an error.
        frames: Whether episodes with images or other large values also get the index that `Frames` uses,
            in the folder `feedline.frames`. That reads all the data.
    """
    if info.file_format != "tfrecord":
        raise core.ArgumentError(
            f"{info.data_dir} is stored as {info.file_format}, and only TFRecord shards take an index."
        )
    expected = info.splits[split].examples_by_shard
    written = records.write_index([*expected], output, schemas=False, allow_cut=allow_cut)
    for counts in written.values():
        for path, count in counts.items():
            if not (allow_cut and count < expected[path]):
                records.check_count(path, count, expected[path])
    if frames and written and _episodes.has_steps(info) and _handles.large_features(info.features):
        folder = storage.parent(*written)
        source = DataSource(
            "from_data_dir", split, info.data_dir, (), index=folder, allow_cut=allow_cut
        )
        _outlines.write(stored_split(source, whole_shards=True), folder)
        (counts,) = written.values()
        written[storage.join(folder, _outlines.FOLDER)] = counts
    return written
