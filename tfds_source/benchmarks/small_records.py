"""The small records as big_vision's pipeline and Grain read them."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, measure, records
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, harness, original, peers
from feedline.tools.workloads.datasets import SMALL
from feedline.tools.workloads.peers import grain, tf

_array_records = harness.Module("array_record.python.array_record_module")


def _big_vision(info: DatasetInfo) -> Any:
    examples = original.dataset(info.data_dir, "train", shuffle_files=True)
    return examples.shuffle(10_000).batch(SMALL.batch_size).prefetch(2)


def _array_record(info: DatasetInfo) -> Any:
    """Returns Grain's source for an ArrayRecord copy of a dataset, in the layout for random access."""

    def write(folder: str) -> None:
        writer = _array_records.ArrayRecordWriter(f"{folder}/train", "group_size:1,uncompressed")
        for payload in records.iterate(datasets.shards(info)):
            writer.write(payload)
        writer.close()

    folder = harness.kept_folder(f"{info.name}_array_record", write)
    return grain.sources.ArrayRecordDataSource(f"{folder}/train")


def _record_by_record(info: DatasetInfo) -> Any:
    """The small records as Grain's and TFDS's guides read them, with TFDS's decoder on each record."""
    features = original.offline_tfds().builder_from_directory(info.data_dir).info.features
    payloads = grain.MapDataset.source(_array_record(info)).shuffle(0)
    examples = payloads.map(features.deserialize_example_np)
    return peers.grain_sequential(examples.batch(SMALL.batch_size))


@functools.cache
def _parser() -> Any:
    parse = tf.function(peers.batch_parser(SMALL))
    return parse.get_concrete_function(tf.TensorSpec([None], tf.string))


def _read_and_parse(source: Any, indices: core.Array) -> dict[str, core.Array]:
    payloads = core.object_array(source.__getitems__(indices.tolist()))
    return {name: tensor.numpy() for name, tensor in _parser()(payloads).items()}


def _batched(info: DatasetInfo) -> Any:
    """Returns a MapDataset of batches of the small records, each read in one call and parsed in one.

    Grain's `batch` reads ArrayRecord one record at a time, so this source holds batches of shuffled
    indices. The parser is TensorFlow's, because neither Grain nor TFDS has one for batches.
    """
    source, rows = _array_record(info), SMALL.batch_size
    order = np.random.default_rng(0).permutation(len(source))
    indices = np.split(order, range(rows, len(order), rows))
    return grain.MapDataset.source(indices).map(functools.partial(_read_and_parse, source))


def _in_threads(info: DatasetInfo) -> Any:
    threads = grain.ReadOptions(num_threads=core.usable_cpus(), prefetch_buffer_size=8)
    return _batched(info).to_iter_dataset(threads)


def contenders() -> Iterator[measure.Contender]:
    """Yields each set-up, if they are installed."""
    if not harness.installed("tensorflow", "tensorflow_datasets"):
        return
    peer = functools.partial(peers.contender, data=SMALL.prepare(), sample=SMALL.sample())
    yield peer("big_vision on TFDS", _big_vision, target=40, most_batches=200)
    if grain:
        yield peer("Grain, record by record", _record_by_record, most_batches=50)
        yield peer("Grain, batched, threads", _in_threads, most_batches=300)
        endless = peers.grain_sequential(_batched(SMALL.prepare()).repeat())
        yield from peers.grain_contenders(
            "Grain, batched", endless, lambda batches: peers.count_rows(batches, 300)
        )
