"""The measurements that the benchmarks of `records` and `tfds_source` have in common."""

import concurrent.futures
import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from feedline import core, measure, records
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, peers
from feedline.tools.workloads.datasets import Workload

OpenSource = Callable[[DatasetInfo], core.Source]

_SAMPLE_SIZE = 320
_SLOW_PEER_BATCHES = 400

_MEMORY = """

from feedline import measure, pipeline, records, tfds_source
source = {source}
loader = pipeline.Loader(source, 256, shuffle=True)
for epoch in range({epochs}):
    print(max(measure.anonymous_memory() for step, _ in enumerate(loader) if step % 100 == 0))
"""
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def epoch(
    workload: Workload, open_source: OpenSource, data_dir: str, rounds: int, target: float
) -> measure.Comparison:
    """Compares shuffled epochs, with checksums on. `target` holds against every tf.data pipeline."""
    data, sample = (workload.prepare(data_dir, size) for size in (workload.size, _SAMPLE_SIZE))

    def ours(threads: int | None) -> peers.Pipeline:
        return lambda info: Loader(
            open_source(info), workload.batch_size, shuffle=True, threads=threads
        )

    contenders = [
        peers.contender("feedline", ours(None), data, sample),
        peers.contender("feedline, threads=0", ours(0), data, sample),
    ]
    if workload is datasets.PHOTOS:
        source = records.ExampleSource(data.splits["train"].filepaths)
        contenders.append(bare_codec(source.read(range(len(source)))["image"], len(source)))
    if measure.installed("tensorflow"):
        variants = peers.tf_data_variants(workload)
        if workload is datasets.PHOTOS:
            variants["tf.data, decode then batch"] = peers.decode_then_batch
        contenders += [
            peers.contender(n, p, data, sample, target=target) for n, p in variants.items()
        ]
    if workload is datasets.SMALL and measure.installed("tensorflow", "tensorflow_datasets"):
        slow: dict[str, Any] = {"data": data, "sample": sample, "most_batches": _SLOW_PEER_BATCHES}
        contenders.append(
            peers.contender("big_vision on TFDS", peers.big_vision, **slow, target=40)
        )
        if measure.installed("grain"):
            contenders.append(peers.contender("Grain on ArrayRecord", peers.grain, **slow))
    return measure.compare(f"{workload.size:,} of {workload.title}", contenders, rounds=rounds)


def bare_codec(files: core.Array, examples: int) -> measure.Contender:
    """The bound for images: libjpeg-turbo on every core, from memory into one reused array."""
    simplejpeg, cores = core.require("simplejpeg", "The benchmark"), core.usable_cpus()

    def decode(share: int) -> None:
        pixels = None
        for file in files[share::cores]:
            pixels = simplejpeg.decode_jpeg(file, fastdct=True, buffer=pixels)

    def run() -> int:
        with concurrent.futures.ThreadPoolExecutor(cores) as pool:
            list(pool.map(decode, range(cores)))
        return examples

    return measure.Contender("bound: the codec alone", run)


def first_batch(
    open_source: OpenSource, data_dir: str, rounds: int, epochs: measure.Comparison
) -> Iterator[measure.Figure]:
    """Times the first batch of small records with no index yet, against the best peer's epoch."""
    data = datasets.SMALL.prepare(data_dir, datasets.SMALL.size)
    index = os.path.join(data.data_dir, "feedline.index")

    def start() -> int:
        next(iter(Loader(open_source(data), datasets.SMALL.batch_size, shuffle=True)))
        return 1

    def forget() -> None:
        shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)

    os.rename(index, f"{index}.tmp")
    try:
        cold = measure.compare("", [measure.Contender("", start, prepare=forget)], rounds=rounds)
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

    seconds(module)  # It compiles the byte code.
    ratio = statistics.median(seconds(module) / seconds("numpy") for _ in range(3 * rounds))
    return measure.Figure(f"import {module}, against import numpy", ratio, "x", limit=2)


def memory(source: str) -> Iterator[measure.Figure]:
    """Watches 20 shuffled epochs of the source that this expression makes, in a fresh process."""
    printed = measure.run_python(_MEMORY.format(source=source, epochs=20))
    peaks = [int(line) / 1e6 for line in printed.split()]
    yield measure.Figure("Anonymous memory, at its highest", max(peaks), "MB", limit=200)
    growth = max(peaks[10:]) - max(peaks[:10])
    yield measure.Figure("  growth from epochs 1-10 to 11-20", growth, "MB")
