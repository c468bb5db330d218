"""Grain's pipelines, each in the main process and in worker processes."""

import contextlib
import functools
import importlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure, records
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, original, peers

# Smaller arrays go through the workers' queue, which is faster than a new block of shared memory.
_LEAST_SHARED_BYTES = 1 << 20


def sequential(dataset: Any) -> Any:
    """Returns a MapDataset as an IterDataset without threads, which would only contend for the GIL."""
    options = importlib.import_module("grain").ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return dataset.to_iter_dataset(options)


def contenders(
    stack: contextlib.ExitStack,
    name: str,
    endless: Any,
    batches: int,
    count: Callable[[Any], int] = lambda _: 1,
    *,
    target: float | None = None,
) -> Iterator[measure.Contender]:
    """Yields a contender that runs a pipeline in this process, and one with a worker for each core.

    Each keeps one iterator for all its turns, so that starting the workers is not timed.

    Args:
        stack: Stops the workers when it is closed.
        name: The start of the contenders' names.
        endless: An IterDataset of batches that never ends.
        batches: How many to take in a turn.
        count: Returns the number of items in a batch.
        target: As for `measure.Contender`.
    """
    grain, workers = importlib.import_module("grain"), core.usable_cpus()
    in_workers = grain.experimental.WithOptionsIterDataset(
        endless, grain.experimental.DatasetOptions(min_shm_size=_LEAST_SHARED_BYTES)
    ).mp_prefetch(grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=4))

    def run(iterator: Iterator[Any]) -> int:
        return sum(map(count, itertools.islice(iterator, batches)))

    for suffix, dataset in (("", endless), (f", {workers} workers", in_workers)):
        iterator = stack.enter_context(contextlib.closing(iter(dataset)))
        yield measure.Contender(name + suffix, functools.partial(run, iterator), target=target)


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

    folder = datasets.kept_folder(os.path.dirname(info.data_dir), "array_record", write)
    sources = importlib.import_module("grain").sources
    return sources.ArrayRecordDataSource(os.path.join(folder, "train"))


def record_by_record(info: DatasetInfo) -> Any:
    """The small records as Grain's and TFDS's guides read them, with TFDS's decoder on each record."""
    features = original.offline_tfds().builder_from_directory(info.data_dir).info.features
    payloads = importlib.import_module("grain").MapDataset.source(_array_record(info)).shuffle(0)
    return sequential(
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


def batched(info: DatasetInfo) -> Any:
    """Returns a MapDataset of batches of the small records, each read in one call and parsed in one.

    Grain's `batch` reads ArrayRecord one record at a time, so this source holds batches of shuffled
    indices. The parser is TensorFlow's, because neither Grain nor TFDS has one for batches.
    """
    source, rows = _array_record(info), datasets.SMALL.batch_size
    order = np.random.default_rng(0).permutation(len(source))
    indices = np.split(order, range(rows, len(order), rows))
    dataset = importlib.import_module("grain").MapDataset.source(indices)
    return dataset.map(functools.partial(_read_and_parse, source))


def small_records(
    stack: contextlib.ExitStack, data: DatasetInfo, sample: DatasetInfo
) -> Iterator[measure.Contender]:
    """Yields each of Grain's set-ups for the small records."""
    grain = importlib.import_module("grain")
    yield peers.contender(
        "Grain, record by record", record_by_record, data, sample, most_batches=50
    )
    threads = grain.ReadOptions(num_threads=core.usable_cpus(), prefetch_buffer_size=8)
    yield peers.contender(
        "Grain, batched, threads",
        lambda info: batched(info).to_iter_dataset(threads),
        data,
        sample,
        most_batches=300,
    )
    endless = sequential(batched(data).repeat())
    yield from contenders(stack, "Grain, batched", endless, 300, lambda batch: len(batch["label"]))
