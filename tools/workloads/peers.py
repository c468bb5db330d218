"""What people read these datasets with today. Each pipeline gives one epoch of batches."""

import importlib
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from feedline import core, measure, records
from feedline.core import batches, nest
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, original
from feedline.tools.workloads.datasets import Workload

Pipeline: TypeAlias = Callable[[DatasetInfo], Iterable[Any]]

_SHUFFLE_BYTES = 4 << 20
_READ_BUFFER = 256 << 10


def tf_data_variants(workload: Workload, parser: Any = None) -> dict[str, Pipeline]:
    """Returns the fastest tf.data pipelines found. They make no ids, which is to their advantage.

    They also shuffle far less well: the files, and at most a buffer of a few megabytes. `parser`
    takes a batch of records, in place of the workload's usual one.
    """
    tf = importlib.import_module("tensorflow")
    auto, rows, parse = tf.data.AUTOTUNE, workload.batch_size, parser or _parser(tf, workload)

    def files(info: DatasetInfo) -> Any:
        paths = info.splits["train"].filepaths
        return tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))

    def buffer(info: DatasetInfo) -> int:
        return max(rows, _SHUFFLE_BYTES * info.splits.total_num_examples // info.dataset_size)

    def one_reader(info: DatasetInfo) -> Any:
        shuffled = tf.data.TFRecordDataset(files(info), buffer_size=_READ_BUFFER).shuffle(
            buffer(info)
        )
        return shuffled.batch(rows).map(parse, auto, deterministic=False).prefetch(auto)

    def reader_for_each_core(info: DatasetInfo, shuffle: bool = True) -> Any:
        def read(path: Any) -> Any:
            payloads = tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER)
            return (payloads.shuffle(buffer(info)) if shuffle else payloads).batch(rows).map(parse)

        cores = core.usable_cpus()
        return files(info).interleave(read, cores, 1, cores, deterministic=False).prefetch(auto)

    return {
        "tf.data, parallel map": one_reader,
        "tf.data, parallel files": reader_for_each_core,
        "tf.data, only files shuffled": lambda info: reader_for_each_core(info, shuffle=False),
    }


def _parser(tf: Any, workload: Workload) -> Callable[[Any], Any]:
    fixed, text = tf.io.FixedLenFeature, tf.io.FixedLenFeature((), tf.string)
    schema = {"label": fixed((), tf.int64)}
    if workload is datasets.EPISODES:
        kinds = {"image": tf.string, "instruction": tf.string, "is_last": tf.int64}
        for name in workload.features["steps"].feature:
            dtype = kinds.get(name, tf.float32)
            schema[f"steps/{name}"] = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    elif workload is datasets.PHOTOS:
        schema["image"] = text
    else:
        schema["text"] = text
    if workload is datasets.SMALL:
        schema["floats"] = fixed((32,), tf.float32)

    def parse(payloads: Any) -> Any:
        batch = tf.io.parse_example(payloads, schema)
        if workload is datasets.PHOTOS:
            spec = tf.TensorSpec((256, 256, 3), tf.uint8)
            decode = lambda data: tf.io.decode_jpeg(data, 3)  # noqa: E731
            batch["image"] = tf.map_fn(decode, batch["image"], fn_output_signature=spec)
        return batch

    return parse


def decode_then_batch(info: DatasetInfo) -> Any:
    """The usual tf.data pipeline for images, which decodes single ones in parallel."""
    tf = importlib.import_module("tensorflow")
    schema = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def decode(payload: Any) -> Any:
        example = tf.io.parse_single_example(payload, schema)
        return {**example, "image": tf.io.decode_jpeg(example["image"], 3)}

    payloads = tf.data.TFRecordDataset(info.splits["train"].filepaths, buffer_size=_READ_BUFFER)
    images = payloads.shuffle(256).map(decode, tf.data.AUTOTUNE, deterministic=False)
    return images.batch(datasets.PHOTOS.batch_size).prefetch(tf.data.AUTOTUNE)


def big_vision(info: DatasetInfo) -> Any:
    """The original's dataset of small records, shuffled, batched and prefetched."""
    examples = original.dataset(info.data_dir, "train", shuffle_files=True)
    return examples.shuffle(10_000).batch(datasets.SMALL.batch_size).prefetch(2)


def grain(info: DatasetInfo) -> Any:
    """Grain on an ArrayRecord copy of the small records, with TFDS's decoder as its users have."""
    library = importlib.import_module("grain")
    path = os.path.join(info.data_dir, "copy.array_record")
    if not os.path.exists(path):
        module = importlib.import_module("array_record.python.array_record_module")
        writer = module.ArrayRecordWriter(f"{path}.tmp", "group_size:1,uncompressed")
        for payload in records.iterate(info.splits["train"].filepaths):
            writer.write(payload)
        writer.close()
        os.rename(f"{path}.tmp", path)
    features = original.offline_tfds().builder_from_directory(info.data_dir).info.features
    payloads = library.MapDataset.source(library.sources.ArrayRecordDataSource(path)).shuffle(0)
    batched = payloads.map(features.deserialize_example_np).batch(datasets.SMALL.batch_size)
    # Its threads only contend for the GIL here.
    return batched.to_iter_dataset(library.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def contender(
    name: str,
    pipeline: Pipeline,
    data: DatasetInfo,
    sample: DatasetInfo,
    *,
    target: float | None = None,
    most_batches: int | None = None,
) -> measure.Contender:
    """Times an epoch of `data`, or its start if it is slow, and compares all of `sample`."""
    epoch = pipeline(data)

    def run() -> int:
        return sum(batch["label"].shape[0] for batch in itertools.islice(epoch, most_batches))

    return measure.Contender(name, run, lambda: _sorted_columns(pipeline(sample)), target)


def _sorted_columns(epoch: Iterable[Any]) -> dict[str, core.Array]:
    """Returns each feature's values, flat and in the order of the labels."""

    def plain(leaf: Any) -> Any:
        if hasattr(leaf, "row_splits"):
            values = np.asarray(leaf.values)
            splits = np.asarray(leaf.row_splits) * (values.size // len(values))
            return core.Ragged(values.ravel(), splits)
        array = np.asarray(leaf)
        return array.astype(object) if array.dtype.kind == "S" else array

    flat = ({k: plain(v) for k, v in nest.flatten(b) if not k.endswith("_id")} for b in epoch)
    whole = batches.concatenate(list(flat))
    ordered = batches.take(whole, np.argsort(whole["label"]))
    columns = {name: getattr(leaf, "values", leaf) for name, leaf in ordered.items()}
    # tf.data leaves bools as they are stored.
    return {name: v.astype(np.int64) if v.dtype == bool else v for name, v in columns.items()}
