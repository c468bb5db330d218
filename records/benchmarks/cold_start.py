"""The start of a job on a cold disk, and epochs of data that is larger than memory."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np

from feedline import core, measure, records
from feedline.tools.workloads import cold_disk, datasets, harness, peers
from feedline.tools.workloads.datasets import Workload

LARGE = (datasets.TEN_KB, datasets.HUNDRED_KB)

_PREAD_THREADS = 32

# Allocates memory until only `argv[1]` bytes are free. If memory runs out, it is killed first.
_BALLOON = """
import pathlib, sys
from feedline import core
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
held = []
while (extra := core.free_memory() - int(sys.argv[1])) > 1 << 24:
    held.append(b"x" * min(extra, 1 << 28))
print(flush=True)
sys.stdin.read()
"""


def new_host() -> harness.Results:
    """Measures the first batches and the first epoch of data that has an index, and fits in memory."""
    for workload in (datasets.SMALL, *LARGE):
        yield from _new_host(workload)


def _new_host(workload: Workload) -> harness.Results:
    info, ours = workload.prepare(), peers.shuffled(workload)
    limit = max(16, round(2.5e-3 * info.dataset_size / workload.size))
    title = f"First 10 batches of {workload.title}"
    yield from cold_disk.epochs(title, workload, ours, most_batches=10, most_kilobytes=limit)

    cold_disk.evict(info.data_dir)
    before = cold_disk.disk_bytes()
    peers.count_rows(ours(info), 1)
    share = 100 * (cold_disk.disk_bytes() - before) / info.dataset_size
    yield measure.Figure("  the first batch, as a share of the data", share, "%", limit=3)

    def read_first() -> int:
        for path in datasets.shards(info):
            cold_disk.read_through(path)
        return peers.count_rows(ours(info))

    bound = measure.Contender("bound: a sequential read, then an epoch", read_first, target=0.67)
    yield from cold_disk.epochs(f"First epoch of {workload.title}", workload, ours, bound)


def beyond_memory() -> harness.Results:
    """Measures half an epoch, while another process leaves memory for only a third of the data."""
    peers.tf_data_variants(datasets.SMALL)  # Imports TensorFlow, so that its memory is counted.
    with _memory_left(min(workload.prepare().dataset_size for workload in LARGE) // 3):
        for workload in LARGE:
            steps = workload.size // workload.batch_size // 2
            name = f"bound: {_PREAD_THREADS} threads of pread"
            bound = measure.Contender(name, _preads(workload, steps), target=0.7)
            title, ours = f"Larger than memory, {workload.title}", peers.shuffled(workload)
            yield from cold_disk.epochs(title, workload, ours, bound, most_batches=steps)


def _preads(workload: Workload, steps: int) -> Callable[[], int]:
    """Returns a function that reads the same records as the Loader, and discards them."""
    info = workload.prepare()
    paths, ranges = datasets.shards(info), []
    for file, path in enumerate(paths):
        ends = np.cumsum([16 + len(payload) for payload in records.iterate(path)]).tolist()
        ranges += [(file, end - start, start) for start, end in zip([0, *ends], ends, strict=False)]
    order = itertools.islice(peers.shuffled(workload)(info), steps)
    wanted = [ranges[label] for batch in order for label in batch["label"].tolist()]

    def run() -> int:
        descriptors = [os.open(path, os.O_RDONLY) for path in paths]

        def read(thread: int) -> None:
            for file, size, start in wanted[thread::_PREAD_THREADS]:
                os.pread(descriptors[file], size, start)

        for descriptor in descriptors:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        core.in_threads(read, range(_PREAD_THREADS), _PREAD_THREADS)
        for descriptor in descriptors:
            os.close(descriptor)
        return len(wanted)

    return run


@contextlib.contextmanager
def _memory_left(size: int) -> Iterator[None]:
    size = max(size, 500_000_000)
    command = [sys.executable, "-c", _BALLOON, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as balloon:
        assert balloon.stdout
        balloon.stdout.readline()
        yield
        if balloon.poll() is not None or core.free_memory() > 2 * size:
            raise RuntimeError(
                "The page cache could not be limited. This part needs a machine without swap."
            )
