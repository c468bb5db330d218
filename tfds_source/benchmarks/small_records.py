"""The small records as big_vision's pipeline and Grain read them."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, measure, records
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, grain_peers, harness, original, peers


def _big_vision(info: DatasetInfo) -> Any:
    examples = original.dataset(info.data_dir, "train", shuffle_files=True)
    return examples.shuffle(10_000).batch(datasets.SMALL.batch_size).prefetch(2)


def _array_record(info: DatasetInfo) -> Any:
    """Returns Grain's source for an ArrayRecord copy of a dataset, in the layout for random access."""

    def write(folder: str) -> None:
        module = importlib.import_module("array_record.python.array_record_module")
        writer = module.ArrayRecordWriter(
            os.path.join(folder, "train"), "group_size:1,uncompressed"
        )
        for payload in records.iterate(info.splits["train"].filepaths):
            writer.write(payload)
        writer.close()

    folder = harness.kept_folder(f"{info.name}_array_record", write)
    sources = importlib.import_module("grain").sources
    return sources.ArrayRecordDataSource(os.path.join(folder, "train"))


def _record_by_record(info: DatasetInfo) -> Any:
    """The small records as Grain's and TFDS's guides read them, with TFDS's decoder on each record."""
    features = original.offline_tfds().builder_from_directory(info.data_dir).info.features
    payloads = importlib.import_module("grain").MapDataset.source(_array_record(info)).shuffle(0)
    return grain_peers.sequential(
        payloads.map(features.deserialize_example_np).batch(datasets.SMALL.batch_size)
    )


@functools.cache
def _parser() -> Any:
    tf = importlib.import_module("tensorflow")
    parse = tf.function(peers.batch_parser(datasets.SMALL))
    return parse.get_concrete_function(tf.TensorSpec([None], tf.string))


def _read_and_parse(source: Any, indices: core.Array) -> dict[str, core.Array]:
    payloads = core.object_array(source.__getitems__(indices.tolist()))
    return {name: tensor.numpy() for name, tensor in _parser()(payloads).items()}


def _batched(info: DatasetInfo) -> Any:
    """Returns a MapDataset of batches of the small records, each read in one call and parsed in one.

    Grain's `batch` reads ArrayRecord one record at a time, so this source holds batches of shuffled
    indices. The parser is TensorFlow's, because neither Grain nor TFDS has one for batches.
    """
    source, rows = _array_record(info), datasets.SMALL.batch_size
    order = np.random.default_rng(0).permutation(len(source))
    indices = np.split(order, range(rows, len(order), rows))
    dataset = importlib.import_module("grain").MapDataset.source(indices)
    return dataset.map(functools.partial(_read_and_parse, source))


def contenders(stack: contextlib.ExitStack) -> Iterator[measure.Contender]:
    """Yields each set-up that is installed. `stack` stops Grain's workers when it is closed."""
    if not harness.installed("tensorflow", "tensorflow_datasets"):
        return
    data = datasets.SMALL.prepare()
    peer = functools.partial(peers.contender, data=data, sample=datasets.SMALL.sample())
    yield peer("big_vision on TFDS", _big_vision, target=40, most_batches=200)
    if not harness.installed("grain"):
        return
    yield peer("Grain, record by record", _record_by_record, most_batches=50)
    grain = importlib.import_module("grain")
    threads = grain.ReadOptions(num_threads=core.usable_cpus(), prefetch_buffer_size=8)
    name = "Grain, batched"
    yield peer(
        f"{name}, threads", lambda info: _batched(info).to_iter_dataset(threads), most_batches=300
    )
    endless = grain_peers.sequential(_batched(data).repeat())
    yield from grain_peers.contenders(stack, name, endless, 300, lambda batch: len(batch["label"]))
