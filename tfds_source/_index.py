"""Indexes the shards of a prepared dataset."""

import functools

from feedline import core, pipeline, records, storage
from feedline.storage import indexed
from feedline.tfds_source._source import DataSource, stored_split
from feedline.tfds_source.frames import _contents, _outlines, _reader
from feedline.tfds_source.metadata._info import DatasetInfo
from feedline.tfds_source.metadata._splits import Split


def write_index(
    info: DatasetInfo,
    split: Split = "all",
    output: storage.Path | None = None,
    *,
    allow_cut: bool = False,
    frames: bool = True,
    engine: pipeline.Engine = "local",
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
        engine: "local", or "ray" to read the shards on a Ray cluster. The files are the same.

    Returns:
        A dict from the path of each index to a dict of the record counts of its shards.
    """
    if info.file_format != "tfrecord":
        raise core.ArgumentError(
            f"{info.data_dir} is stored as {info.file_format}, and only TFRecord shards can be "
            "indexed."
        )
    expected = info.splits[split].examples_by_shard
    core.check_choice("engine", engine, ["local", "ray"])
    on_ray = functools.partial(pipeline.map_in_order, engine=engine) if engine == "ray" else None
    written = records.write_index(
        [*expected], output, schemas=False, allow_cut=allow_cut, map_files=on_ray
    )
    for counts in written.values():
        for path, count in counts.items():
            if not (allow_cut and count < expected[path]):
                indexed.check_count(path, count, expected[path])
    if frames and written and _reader.has_steps(info) and _contents.large_features(info.features):
        folder = storage.parent(*written)
        source = DataSource(
            "from_data_dir", split, info.data_dir, (), index=folder, allow_cut=allow_cut
        )
        _outlines.write(stored_split(source, whole_shards=True), folder, engine)
        (counts,) = written.values()
        written[storage.join(folder, _outlines.FOLDER)] = counts
    return written
