"""The start of a job on a cold disk, and epochs of data that is larger than memory."""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure, records, storage
from feedline.tools.workloads import cold_disk, datasets, harness, peers
from feedline.tools.workloads.datasets import Workload

LARGE = (datasets.TEN_KB, datasets.HUNDRED_KB)

_FIRST_BATCHES = 10
_PREAD_THREADS = 32

# Allocates memory until only `argv[1]` bytes are free. If memory runs out, it is killed first.
_BALLOON = """
import pathlib, sys
from feedline import storage
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
held = []
while (extra := storage.room_for_files() - int(sys.argv[1])) > 1 << 24:
    held.append(b"x" * min(extra, 1 << 28))
print(flush=True)
sys.stdin.read()
"""


def _ours(workload: Workload) -> peers.Pipeline:
    return peers.shuffled(workload, datasets.source)


def _compare(
    title: str, workload: Workload, *bounds: measure.Contender, **options: Any
) -> harness.Results:
    theirs, info = peers.tf_data_variants(workload), workload.prepare()
    return cold_disk.epochs(title, _ours(workload), theirs, info, *bounds, **options)


def new_host() -> harness.Results:
    """Measures the first batches and the first epoch of data that has an index, and fits in memory."""
    for workload in (datasets.SMALL, *LARGE):
        yield from _first_batches(workload)
        yield from _first_epoch(workload)


def _first_batches(workload: Workload) -> harness.Results:
    info, title = workload.prepare(), f"First {_FIRST_BATCHES} batches of {workload.title}"
    limit = max(16, round(2.5e-3 * info.dataset_size / workload.size))
    yield from _compare(title, workload, most_batches=_FIRST_BATCHES, most_kilobytes=limit)
    cold_disk.evict(info.data_dir)
    before = cold_disk.disk_bytes()
    peers.count_rows(_ours(workload)(info), 1)
    share = 100 * (cold_disk.disk_bytes() - before) / info.dataset_size
    yield measure.Figure("  the first batch, as a share of the data", share, "%", limit=3)


def _first_epoch(workload: Workload) -> harness.Results:
    info = workload.prepare()

    def run() -> int:
        for path in info.splits["train"].filepaths:
            cold_disk.read_through(path)
        return peers.count_rows(_ours(workload)(info))

    bound = measure.Contender("bound: a sequential read, then an epoch", run, target=0.67)
    return _compare(f"First epoch of {workload.title}", workload, bound)


def beyond_memory() -> harness.Results:
    """Measures half an epoch, while another process leaves memory for only a third of the data."""
    peers.tf_data_variants(datasets.SMALL)  # Imports TensorFlow, so that its memory is counted.
    with _memory_left(min(workload.prepare().dataset_size for workload in LARGE) // 3):
        for workload in LARGE:
            steps = workload.size // workload.batch_size // 2
            name = f"bound: {_PREAD_THREADS} threads of pread"
            bound = measure.Contender(name, _preads(workload, steps), target=0.7)
            title = f"Larger than memory, {workload.title}"
            yield from _compare(title, workload, bound, most_batches=steps)


def _preads(workload: Workload, steps: int) -> Callable[[], int]:
    """Returns a function that reads the same records as the Loader, and discards them."""
    info = workload.prepare()
    paths, ranges = info.splits["train"].filepaths, []
    for file, path in enumerate(paths):
        ends = np.cumsum([16 + len(payload) for payload in records.iterate(path)]).tolist()
        ranges += [(file, end - start, start) for start, end in zip([0, *ends], ends, strict=False)]
    order = itertools.islice(_ours(workload)(info), steps)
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
        if balloon.poll() is not None or storage.room_for_files() > 2 * size:
            raise RuntimeError(
                "The page cache could not be limited. This part needs a machine without swap."
            )
