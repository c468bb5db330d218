"""The peers that several benchmarks share, and the contenders that time an epoch."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from feedline import core, measure
from feedline.core import batches, nest
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source import features as f
from feedline.tools.workloads import datasets, harness
from feedline.tools.workloads.datasets import Workload

Pipeline: TypeAlias = Callable[[DatasetInfo], Iterable[Any]]

tf, keras, torch, grain = map(harness.Module, ["tensorflow", "keras", "torch", "grain"])

_SHUFFLE_BYTES = 4 << 20
_READ_BUFFER = 256 << 10
# Smaller arrays go through Grain's queue, which is faster than a new block of shared memory.
_LEAST_SHARED_BYTES = 1 << 20


def tf_data_variants(
    workload: Workload, parser: Any = None, buffer: int | None = None
) -> dict[str, Pipeline]:
    """Returns the fastest tf.data pipelines found, by name, or none if TensorFlow is not installed.

    They do less than feedline: they make no ids, and they shuffle only the files and at most `buffer`
    records, by default a few megabytes. `parser` parses a batch of records, in place of `batch_parser`'s.
    """
    if not tf:
        return {}
    auto, rows, cores = tf.data.AUTOTUNE, workload.batch_size, core.usable_cpus()
    parse = parser or batch_parser(workload)

    def pipeline(info: DatasetInfo, *, by_file: bool = True, shuffle: bool = True) -> Any:
        paths = datasets.shards(info)
        files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
        held = max(rows, _SHUFFLE_BYTES * info.splits.total_num_examples // info.dataset_size)

        def read(some: Any) -> Any:
            payloads = tf.data.TFRecordDataset(some, buffer_size=_READ_BUFFER)
            return (payloads.shuffle(buffer or held) if shuffle else payloads).batch(rows)

        if not by_file:
            return read(files).map(parse, auto, deterministic=False).prefetch(auto)
        return files.interleave(
            lambda path: read(path).map(parse), cores, 1, cores, deterministic=False
        ).prefetch(auto)

    return {
        "tf.data, parallel map": functools.partial(pipeline, by_file=False),
        "tf.data, parallel files": pipeline,
        "tf.data, only files shuffled": functools.partial(pipeline, shuffle=False),
    }


def batch_parser(workload: Workload) -> Callable[[Any], Any]:
    """Returns a function that parses a batch of serialized records, and decodes no image."""

    def stored(feature: Any) -> tuple[Any, Any]:
        if isinstance(feature, f.Text | f.Image):
            return (), tf.string
        return feature.shape, tf.float32 if feature.dtype == np.float32 else tf.int64

    schema = {"label": tf.io.FixedLenFeature((), tf.int64)}
    for name, feature in workload.features.items():
        if name == "steps":
            for key, step in feature.feature.items():
                ragged = tf.io.RaggedFeature(stored(step)[1], row_splits_dtype=tf.int64)
                schema[f"steps/{key}"] = ragged
        else:
            schema[name] = tf.io.FixedLenFeature(*stored(feature))
    return lambda payloads: tf.io.parse_example(payloads, schema)


def encoded_images(paths: list[str], *, shuffle: bool) -> Any:
    """Returns a tf.data dataset of examples with an encoded `image` and a `label`, parsed in batches."""
    payloads = tf.data.TFRecordDataset(paths, buffer_size=_READ_BUFFER)
    batched = (payloads.shuffle(256) if shuffle else payloads).batch(32)
    return batched.map(batch_parser(datasets.PHOTOS)).unbatch()


class _Calls:
    """A dataset for DataLoader, whose item at some indices is a function of them."""

    def __init__(self, work: Any) -> None:
        self._work = work

    def __getitem__(self, indices: Any) -> Any:
        return self._work(indices)


def _unchanged(batch: Any) -> Any:
    return batch


def data_loader(work: Any, order: Iterable[Any], workers: int) -> Any:
    """Returns a DataLoader that gives `work(indices)` for each batch of indices in `order`."""
    return torch.utils.data.DataLoader(
        _Calls(work),
        batch_size=None,
        sampler=order,
        num_workers=workers,
        persistent_workers=bool(workers),
        collate_fn=_unchanged,  # A tensor would be sent through shared memory, which is slower.
    )


def grain_sequential(dataset: Any) -> Any:
    """Returns a MapDataset as an IterDataset without threads, which would only contend for the GIL."""
    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def grain_in_workers(dataset: Any, workers: int) -> Any:
    """Returns an IterDataset that runs another in worker processes."""
    return grain.experimental.WithOptionsIterDataset(
        dataset, grain.experimental.DatasetOptions(min_shm_size=_LEAST_SHARED_BYTES)
    ).mp_prefetch(grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=4))


def grain_contenders(
    name: str, endless: Any, count: Callable[[Iterator[Any]], int], target: float | None = None
) -> Iterator[measure.Contender]:
    """Yields a contender that runs an IterDataset in this process, and one with a worker for each core.

    `count` takes a turn's batches from one lasting iterator, so that starting the workers is not timed.
    """
    workers = core.usable_cpus()
    in_workers = grain_in_workers(endless, workers)
    for suffix, iterator in (("", iter(endless)), (f", {workers} workers", iter(in_workers))):
        run = functools.partial(count, iterator)
        yield measure.Contender(name + suffix, run, target=target, close=iterator.close)


def shuffled(workload: Workload, **options: Any) -> Pipeline:
    """Returns feedline's pipeline, with checksums on. The options are those of `DataSource`."""
    return lambda info: Loader(datasets.source(info, **options), workload.batch_size, shuffle=True)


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


def epochs(
    workload: Workload, pipelines: Mapping[str, Pipeline], target: float
) -> list[measure.Contender]:
    """Returns a `contender` for each pipeline. `target` applies to those that are not feedline's."""
    data, sample = workload.prepare(), workload.sample()
    return [
        contender(name, each, data, sample, target=None if "feedline" in name else target)
        for name, each in pipelines.items()
    ]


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
