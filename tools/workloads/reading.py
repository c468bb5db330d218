"""The measurements of reading that several components' benchmarks have in common."""

import os
import statistics
import subprocess
import sys

import numpy as np

from feedline import core, images, measure
from feedline.images import operations
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.datasets import Workload

_EPOCHS = """
from feedline import pipeline, records, tfds_source
loader = pipeline.Loader({source}, 256, shuffle=True)
for epoch in range(20):
    print(sum(1 for _ in loader))
"""
_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def epochs(
    workload: Workload, open_source: peers.OpenSource, target: float, **more: peers.Pipeline
) -> list[measure.Contender]:
    """Returns shuffled epochs, with checksums on. `target` applies to tf.data's and to `more`."""
    data, sample = workload.prepare(), workload.sample()
    theirs = peers.tf_data_variants(workload) | more
    return [
        peers.contender("feedline", peers.shuffled(workload, open_source), data, sample),
        peers.contender(
            "feedline, threads=0", peers.shuffled(workload, open_source, 0), data, sample
        ),
        *(peers.contender(*each, data, sample, target=target) for each in theirs.items()),
    ]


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


def first_batch(open_source: peers.OpenSource, epochs: measure.Comparison) -> harness.Results:
    """Times the first batch of small records with no index yet, against the best peer's epoch."""
    data, ours = datasets.SMALL.prepare(), peers.shuffled(datasets.SMALL, open_source)
    index = os.path.join(data.data_dir, "feedline.index")
    os.rename(index, f"{index}.tmp")
    try:
        (cold,) = harness.timings(
            lambda: peers.count_batches(ours(data), 1), prepare=harness.empty_cache
        )
    finally:
        os.rename(f"{index}.tmp", index)
    yield measure.Figure("First batch, with no index yet", 1000 / cold.rate, "ms")
    if rates := [each.rate for each in epochs.timings if each.name.startswith("tf.data")]:
        share = 100 / cold.rate * max(rates) / datasets.SMALL.size
        yield measure.Figure("  as a share of the best tf.data epoch", share, "%", limit=20)


def import_time(module: str) -> measure.Figure:
    """Compares importing `module`, NumPy included, with importing NumPy, in fresh processes."""

    def seconds(name: str) -> float:
        return float(subprocess.check_output([sys.executable, "-c", _IMPORT.format(name)]))

    seconds(module)  # The first import compiles the byte code.
    ratios = [seconds(module) / seconds("numpy") for _ in range(3 * harness.ROUNDS.value)]
    title = f"import {module}, against import numpy"
    return measure.Figure(title, statistics.median(ratios), "x", limit=2)


def memory(source: str) -> harness.Results:
    """Measures memory over 20 shuffled epochs in a new process. `source` is a Python expression."""
    peaks = [peak for _, peak in harness.memory_peaks(_EPOCHS.format(source=source))]
    yield measure.Figure("Anonymous memory, at its highest", max(peaks), "MB", limit=200)
    growth = max(peaks[10:]) - max(peaks[:10])
    yield measure.Figure("  growth from epochs 1-10 to 11-20", growth, "MB")
