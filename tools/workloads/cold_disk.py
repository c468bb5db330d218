"""Reading data that is not in the page cache, whether or not it would fit there."""

import concurrent.futures
import contextlib
import itertools
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import measure, records, storage
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo, DataSource
from feedline.tools.workloads import datasets, peers
from feedline.tools.workloads.datasets import Workload

_FIRST_BATCHES = 10
_PREAD_THREADS = 32

# It takes memory until only `argv[1]` bytes are left, and is the first to be killed if that runs out.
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


def disk_bytes() -> int:
    """Returns how many bytes this process has read from disks."""
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def new_host(info: DatasetInfo) -> None:
    """Empties feedline's cache, and has the system forget the dataset's files."""
    shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)
    time.sleep(0.2)  # Pages that an earlier contender has asked for may still be arriving.
    for name in os.listdir(info.data_dir):
        with open(os.path.join(info.data_dir, name), "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _ours(workload: Workload) -> peers.Pipeline:
    return lambda info: Loader(
        DataSource("from_data_dir", "train", info.data_dir), workload.batch_size, shuffle=True
    )


def _pipelines(workload: Workload) -> dict[str, peers.Pipeline]:
    pipelines = {"feedline": _ours(workload)}
    if measure.installed("tensorflow"):
        variants = peers.tf_data_variants(workload)
        pipelines["tf.data, with a shuffle buffer"] = variants["tf.data, parallel files"]
        pipelines["tf.data, only files shuffled"] = variants["tf.data, only files shuffled"]
    return pipelines


def count_rows(batches: Iterable[Any], most_batches: int | None = None) -> int:
    """Takes batches, and returns their number of rows."""
    return sum(batch["label"].shape[0] for batch in itertools.islice(batches, most_batches))


class _Cold:
    """Makes contenders that start on a new host, and keeps the bytes that each read for a row."""

    def __init__(self, info: DatasetInfo) -> None:
        self.bytes_per_row: dict[str, list[float]] = {}
        self._info = info

    def contender(
        self, name: str, run: Callable[[], int], target: float | None = None
    ) -> measure.Contender:
        def counted() -> int:
            before, rows = disk_bytes(), run()
            self.bytes_per_row.setdefault(name, []).append((disk_bytes() - before) / rows)
            return rows

        return measure.Contender(name, counted, target=target, prepare=lambda: new_host(self._info))

    def pipelines(self, workload: Workload, most_batches: int | None) -> list[measure.Contender]:
        def run(pipeline: peers.Pipeline) -> Callable[[], int]:
            return lambda: count_rows(pipeline(self._info), most_batches)

        return [self.contender(name, run(each)) for name, each in _pipelines(workload).items()]

    def figures(self, title: str, limit: float | None = None) -> Iterator[measure.Figure]:
        """Yields the bytes that each contender read for a row. `limit` is the first one's."""
        for name, found in self.bytes_per_row.items():
            yield measure.Figure(
                f"{title}: read for a row by {name}", float(np.median(found)) / 1e3, "kB", limit
            )
            limit = None


def first_batches(
    workload: Workload, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures the start of a job on a new host, with an index."""
    info = workload.prepare(data_dir, workload.size)
    cold, title = _Cold(info), f"First {_FIRST_BATCHES} batches, cold, {workload.title}"
    yield measure.compare(title, cold.pipelines(workload, _FIRST_BATCHES), rounds=rounds)
    yield from cold.figures(title, max(16, round(2.5e-3 * info.dataset_size / workload.size)))
    new_host(info)
    before = disk_bytes()
    count_rows(_ours(workload)(info), 1)
    share = 100 * (disk_bytes() - before) / info.dataset_size
    yield measure.Figure("  the first batch, as a share of the data", share, "%", limit=3)


def first_epoch(
    workload: Workload, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures an epoch of data that fits in memory, and is not there yet."""
    info = workload.prepare(data_dir, workload.size)
    cold, title = _Cold(info), f"First epoch, cold, {workload.title}"

    def read_then_warm_epoch() -> int:
        buffer = bytearray(1 << 20)
        for path in info.splits["train"].filepaths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return count_rows(_ours(workload)(info))

    bound = cold.contender("a sequential read, then an epoch", read_then_warm_epoch, 0.67)
    yield measure.compare(title, [*cold.pipelines(workload, None), bound], rounds=rounds)
    yield from cold.figures(title)


def beyond_memory(
    workloads: Iterable[Workload], data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures half an epoch, while another process leaves memory for only a third of the data."""
    prepared = {workload.prepare(data_dir, workload.size): workload for workload in workloads}
    if measure.installed("tensorflow"):
        _pipelines(datasets.SMALL)  # Loads it, so that its own memory is counted.
    with _memory_left(min(info.dataset_size for info in prepared) // 3):
        for info, workload in prepared.items():
            cold, title = _Cold(info), f"Larger than memory, {workload.title}"
            steps = workload.size // workload.batch_size // 2
            bound = cold.contender(
                f"{_PREAD_THREADS} threads of pread", _preads(info, workload, steps), 0.7
            )
            yield measure.compare(title, [*cold.pipelines(workload, steps), bound], rounds=rounds)
            yield from cold.figures(title)


def _preads(info: DatasetInfo, workload: Workload, steps: int) -> Callable[[], int]:
    """Returns what reads the bytes of the same records as the Loader, and does nothing with them."""
    paths = info.splits["train"].filepaths
    ranges = []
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
        with concurrent.futures.ThreadPoolExecutor(_PREAD_THREADS) as pool:
            list(pool.map(read, range(_PREAD_THREADS)))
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
            raise RuntimeError("The memory could not be held, as happens where there is swap.")
