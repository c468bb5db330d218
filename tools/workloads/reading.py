"""The measurements that the benchmarks of `records` and `tfds_source` have in common."""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from feedline import core, images, measure, records
from feedline.images import operations
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import cold_disk, datasets, grain_peers, peers
from feedline.tools.workloads.datasets import Workload

OpenSource = Callable[[DatasetInfo], core.Source]

_MEMORY = """
from feedline import measure, pipeline, records, tfds_source
source = {source}
loader = pipeline.Loader(source, 256, shuffle=True)
for epoch in range({epochs}):
    print(max(measure.anonymous_memory() for step, _ in enumerate(loader) if step % 100 == 0))
"""
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def _shuffled(
    workload: Workload, open_source: OpenSource, threads: int | None = None
) -> peers.Pipeline:
    return lambda info: Loader(
        open_source(info), workload.batch_size, shuffle=True, threads=threads
    )


def epoch(
    workload: Workload,
    open_source: OpenSource,
    data_dir: str,
    rounds: int,
    target: float,
    *,
    tfds_peers: bool = False,
) -> measure.Comparison:
    """Compares shuffled epochs, with checksums on and a warm page cache.

    `target` applies to every tf.data pipeline. `tfds_peers` adds big_vision's pipeline and Grain, which
    are written for the small records.
    """
    data, sample = workload.prepare_with_sample(data_dir)
    contenders = [
        peers.contender("feedline", _shuffled(workload, open_source), data, sample),
        peers.contender("feedline, threads=0", _shuffled(workload, open_source, 0), data, sample),
    ]
    variants = peers.tf_data_variants(workload)
    if workload is datasets.PHOTOS:
        source = records.ExampleSource(data.splits["train"].filepaths)
        contenders.append(bare_codec(source.read(range(len(source)))["image"], len(source)))
        variants |= {"tf.data, decode then batch": peers.decode_then_batch} if variants else {}
    contenders += [peers.contender(*each, data, sample, target=target) for each in variants.items()]
    if tfds_peers and measure.installed("tensorflow", "tensorflow_datasets"):
        name = "big_vision on TFDS"
        contenders.append(
            peers.contender(name, peers.big_vision, data, sample, target=40, most_batches=200)
        )
    with contextlib.ExitStack() as stack:
        if tfds_peers and measure.installed("tensorflow", "tensorflow_datasets", "grain"):
            contenders += grain_peers.small_records(stack, data, sample)
        return measure.compare(workload.description, contenders, rounds=rounds)


def cold_epoch(
    workload: Workload, open_source: OpenSource, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Compares the first shuffled epoch with tf.data's, with a cold page cache."""
    data = workload.prepare(data_dir, workload.size)
    ours, theirs = _shuffled(workload, open_source), peers.tf_data_variants(workload)
    contenders = cold_disk.contenders(ours, theirs, data)
    return cold_disk.compare(workload.description, contenders, [data.data_dir], rounds=rounds)


def bare_codec(
    files: core.Array | list[bytes], examples: int, *, cropped: bool = False
) -> measure.Contender:
    """The bound for images: feedline's decoder on every core, from memory, with no result kept."""
    chain, cores = [operations.decode(cropped=cropped)], core.usable_cpus()
    chain += [operations.inception_crop((5, 100), (0.75, 1.33))] * cropped

    def decode(share: int) -> None:
        for start in range(8 * share, len(files), 8 * cores):
            some = files[start : start + 8]
            images.run(chain, some, start + np.arange(len(some)))

    def run() -> int:
        core.in_threads(decode, range(cores), cores)
        return examples

    return measure.Contender(f"bound: {'cropped ' * cropped}decoding alone", run)


def first_batch(
    open_source: OpenSource, data_dir: str, rounds: int, epochs: measure.Comparison
) -> Iterator[measure.Figure]:
    """Times the first batch of small records with no index yet, against the best peer's epoch."""
    data = datasets.SMALL.prepare(data_dir, datasets.SMALL.size)
    index = os.path.join(data.data_dir, "feedline.index")

    def start() -> int:
        next(iter(Loader(open_source(data), datasets.SMALL.batch_size, shuffle=True)))
        return 1

    os.rename(index, f"{index}.tmp")
    try:
        contender = measure.Contender("", start, prepare=datasets.empty_cache)
        cold = measure.compare("", [contender], rounds=rounds)
    finally:
        os.rename(f"{index}.tmp", index)
    seconds = 1 / cold.timings[0].rate
    yield measure.Figure("First batch, with no index yet", 1000 * seconds, "ms")
    if rates := [each.rate for each in epochs.timings if each.name.startswith("tf.data")]:
        share = 100 * seconds * max(rates) / datasets.SMALL.size
        yield measure.Figure("  as a share of the best tf.data epoch", share, "%", limit=20)


def import_time(module: str, rounds: int) -> measure.Figure:
    """Compares importing `module`, NumPy included, with importing NumPy, in fresh processes."""

    def seconds(name: str) -> float:
        return float(measure.run_python(_IMPORT.format(name)))

    seconds(module)  # The first import compiles the byte code.
    ratio = statistics.median(seconds(module) / seconds("numpy") for _ in range(3 * rounds))
    return measure.Figure(f"import {module}, against import numpy", ratio, "x", limit=2)


def memory(source: str) -> Iterator[measure.Figure]:
    """Measures memory over 20 shuffled epochs in a new process. `source` is a Python expression."""
    printed = measure.run_python(_MEMORY.format(source=source, epochs=20))
    peaks = [int(line) / 1e6 for line in printed.split()]
    yield measure.Figure("Anonymous memory, at its highest", max(peaks), "MB", limit=200)
    growth = max(peaks[10:]) - max(peaks[:10])
    yield measure.Figure("  growth from epochs 1-10 to 11-20", growth, "MB")
