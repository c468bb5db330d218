"""tf.data pipelines for the generated datasets, and the check that they give feedline's results."""

import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline import core, measure
from feedline.core import batches, nest
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, harness
from feedline.tools.workloads.datasets import Workload

Pipeline: TypeAlias = Callable[[DatasetInfo], Iterable[Any]]
OpenSource: TypeAlias = Callable[[DatasetInfo], core.Source]

_SHUFFLE_BYTES = 4 << 20
_READ_BUFFER = 256 << 10


def tf_data_variants(workload: Workload, parser: Any = None) -> dict[str, Pipeline]:
    """Returns the fastest tf.data pipelines found, by name, or none if TensorFlow is not installed.

    They do less than feedline: they make no ids, and they shuffle only the files and at most a buffer
    of a few megabytes. `parser` parses a batch of records, in place of the workload's usual parser.
    """
    if not harness.installed("tensorflow"):
        return {}
    tf = importlib.import_module("tensorflow")
    auto, rows, parse = tf.data.AUTOTUNE, workload.batch_size, parser or batch_parser(workload)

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


def batch_parser(workload: Workload) -> Callable[[Any], Any]:
    """Returns a function that parses a batch of serialized records with TensorFlow's ops."""
    tf = importlib.import_module("tensorflow")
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


def encoded_images(paths: list[str], *, shuffle: bool) -> Any:
    """Returns a tf.data dataset of examples with an encoded `image` and a `label`, parsed in batches."""
    tf = importlib.import_module("tensorflow")
    schema = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }
    payloads = tf.data.TFRecordDataset(paths, buffer_size=_READ_BUFFER)
    batched = (payloads.shuffle(256) if shuffle else payloads).batch(32)
    return batched.map(lambda batch: tf.io.parse_example(batch, schema)).unbatch()


def shuffled(workload: Workload, open_source: OpenSource, threads: int | None = None) -> Pipeline:
    """Returns feedline's pipeline."""
    rows = workload.batch_size
    return lambda info: Loader(open_source(info), rows, shuffle=True, threads=threads)


def count_rows(epoch: Iterable[Any], most_batches: int | None = None, key: str = "label") -> int:
    """Consumes batches, and returns their number of rows."""
    return sum(batch[key].shape[0] for batch in itertools.islice(epoch, most_batches))


def count_batches(epoch: Iterable[Any], most_batches: int | None = None) -> int:
    """Consumes batches, and returns their number."""
    return sum(1 for _ in itertools.islice(epoch, most_batches))


def consumer(
    name: str,
    start: Callable[[], Iterable[Any]],
    count: Callable[[Iterator[Any]], int],
    output: Callable[[], Any] | None = None,
    target: float | None = None,
) -> measure.Contender:
    """Times `count` on a new iterator over `start()`, and deletes the iterator after the clock stops.

    Deleting a tf.data iterator often waits for its autotuning thread to wake up. That can take as
    long as the whole turn, and training with `repeat()` never pays it.
    """
    held: list[Iterator[Any]] = []

    def run() -> int:
        held.append(iter(start()))
        return count(held[-1])

    return measure.Contender(name, run, output, target, finish=held.clear)


def contender(
    name: str,
    pipeline: Pipeline,
    data: DatasetInfo,
    sample: DatasetInfo | None = None,
    *,
    target: float | None = None,
    most_batches: int | None = None,
) -> measure.Contender:
    """Times an epoch of `data`, or its first `most_batches`. Its output is an epoch of `sample`."""
    epoch = pipeline(data)
    output = None if sample is None else lambda: by_label(pipeline(sample))
    return consumer(
        name, lambda: epoch, lambda each: count_rows(each, most_batches), output, target
    )


def by_label(epoch: Iterable[Any], *keys: str) -> dict[str, core.Array]:
    """Returns the values of these keys, or of all but the ids, flat and in the order of the labels."""

    def plain(leaf: Any) -> Any:
        if hasattr(leaf, "row_splits"):
            values = np.asarray(leaf.values)
            splits = np.asarray(leaf.row_splits) * (values.size // len(values))
            return core.Ragged(values.ravel(), splits)
        array = np.asarray(leaf)
        return array.astype(object) if array.dtype.kind == "S" else array

    def wanted(key: str) -> bool:
        return key in (*keys, "label") if keys else not key.endswith("_id")

    flat = ({k: plain(v) for k, v in nest.flatten(b) if wanted(k)} for b in epoch)
    whole = batches.concatenate(list(flat))
    ordered = batches.take(whole, np.argsort(whole["label"]))
    columns = {name: getattr(leaf, "values", leaf) for name, leaf in ordered.items()}
    # tf.data leaves bools as they are stored.
    return {name: v.astype(np.int64) if v.dtype == bool else v for name, v in columns.items()}
