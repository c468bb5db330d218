"""Times reading with a cold page cache, whether or not the data would fit in it."""

import concurrent.futures
import contextlib
import dataclasses
import gc
import itertools
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from feedline import measure, records, storage
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo, DataSource
from feedline.tools.workloads import datasets, peers
from feedline.tools.workloads.datasets import Workload

_MOST_ROUNDS = 3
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


def disk_bytes() -> int:
    """Returns how many bytes this process has read from disks."""
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def evict(*folders: str) -> None:
    """Empties feedline's cache, and removes the files in these folders from the page cache."""
    datasets.empty_cache()
    for folder in folders:
        _wait_until_unmapped(folder)
    time.sleep(0.2)  # Pages that an earlier contender has asked for may still be arriving.
    for folder in folders:
        for path in filter(pathlib.Path.is_file, pathlib.Path(folder).rglob("*")):
            with open(path, "rb") as file:
                os.fsync(file.fileno())  # Pages that are not written yet would stay.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _wait_until_unmapped(folder: str) -> None:
    """Waits for the threads of an abandoned Loader, which keep its source open until their reads end."""
    for _ in range(50):
        gc.collect()
        if os.path.realpath(folder) + "/" not in pathlib.Path("/proc/self/maps").read_text():
            return
        time.sleep(0.1)
    raise RuntimeError(
        f"A source still has a file of {folder} memory-mapped, so it cannot be evicted."
    )


def compare(
    title: str,
    contenders: Sequence[measure.Contender],
    folders: Sequence[str],
    *,
    rounds: int,
    unit: str = "examples",
    most_kilobytes: float | None = None,
) -> Iterator[measure.Comparison | measure.Figure]:
    """Does what `measure.compare` does, but evicts `folders` before every turn.

    Each contender's `run` must open its files itself, and no other source on them may be open. The
    contenders' outputs are not compared here, because the warm comparisons do that.

    Yields:
        The comparison, whose title ends in ", cold", and then the bytes that each contender read from
        the disk for an item. Those do not include worker processes' reads. `most_kilobytes` is the
        limit for the first contender.
    """
    kilobytes: dict[str, list[float]] = {each.name: [] for each in contenders}

    def cold(contender: measure.Contender) -> measure.Contender:
        def run() -> int:
            before, items = disk_bytes(), contender.run()
            kilobytes[contender.name].append((disk_bytes() - before) / items / 1e3)
            return items

        return dataclasses.replace(contender, run=run, output=None, prepare=lambda: evict(*folders))

    title, rounds = f"{title}, cold", min(rounds, _MOST_ROUNDS)
    yield measure.compare(title, [*map(cold, contenders)], unit=unit, rounds=rounds)
    for name, found in kilobytes.items():
        limit = most_kilobytes if name == contenders[0].name else None
        yield measure.Figure(
            f"{title}: read per item by {name}", statistics.median(found), "kB", limit
        )


def _loader(workload: Workload, info: DatasetInfo) -> Loader:
    source = DataSource("from_data_dir", "train", info.data_dir)
    return Loader(source, workload.batch_size, shuffle=True)


def contenders(
    ours: peers.Pipeline,
    theirs: dict[str, peers.Pipeline],
    info: DatasetInfo,
    most_batches: int | None = None,
) -> list[measure.Contender]:
    """Returns contenders for `compare`.

    feedline's source is opened in each turn, which is timed. A tf.data pipeline opens its files in
    each pass anyway, so it is built only once, and the tracing of its functions is not timed.
    """
    return [
        measure.Contender("feedline", lambda: peers.count_rows(ours(info), most_batches)),
        *(
            peers.contender(name, each, info, most_batches=most_batches)
            for name, each in theirs.items()
        ),
    ]


def _contenders(
    workload: Workload, info: DatasetInfo, most_batches: int | None
) -> list[measure.Contender]:
    theirs = peers.tf_data_variants(workload)
    return contenders(lambda info: _loader(workload, info), theirs, info, most_batches)


def first_batches(
    workload: Workload, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures the start of a job on a new host, with an index."""
    info = workload.prepare(data_dir, workload.size)
    yield from compare(
        f"First {_FIRST_BATCHES} batches of {workload.title}",
        _contenders(workload, info, _FIRST_BATCHES),
        [info.data_dir],
        rounds=rounds,
        most_kilobytes=max(16, round(2.5e-3 * info.dataset_size / workload.size)),
    )
    evict(info.data_dir)
    before = disk_bytes()
    peers.count_rows(_loader(workload, info), 1)
    share = 100 * (disk_bytes() - before) / info.dataset_size
    yield measure.Figure("  the first batch, as a share of the data", share, "%", limit=3)


def first_epoch(
    workload: Workload, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures an epoch of data that fits in memory, and is not there yet."""
    info = workload.prepare(data_dir, workload.size)

    def read_then_warm_epoch() -> int:
        for path in info.splits["train"].filepaths:
            read_through(path)
        return peers.count_rows(_loader(workload, info))

    bound = measure.Contender(
        "bound: a sequential read, then an epoch", read_then_warm_epoch, target=0.67
    )
    everyone = [*_contenders(workload, info, None), bound]
    yield from compare(f"First epoch of {workload.title}", everyone, [info.data_dir], rounds=rounds)


def read_through(path: str) -> None:
    """Reads a file from start to end into one reused buffer."""
    buffer = bytearray(512 << 10)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def beyond_memory(
    workloads: Iterable[Workload], data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Measures half an epoch, while another process leaves memory for only a third of the data."""
    prepared = {workload.prepare(data_dir, workload.size): workload for workload in workloads}
    peers.tf_data_variants(datasets.SMALL)  # Imports TensorFlow, so that its memory is counted.
    with _memory_left(min(info.dataset_size for info in prepared) // 3):
        for info, workload in prepared.items():
            steps = workload.size // workload.batch_size // 2
            name = f"bound: {_PREAD_THREADS} threads of pread"
            bound = measure.Contender(name, _preads(info, workload, steps), target=0.7)
            everyone = [*_contenders(workload, info, steps), bound]
            title = f"Larger than memory, {workload.title}"
            yield from compare(title, everyone, [info.data_dir], rounds=rounds)


def _preads(info: DatasetInfo, workload: Workload, steps: int) -> Callable[[], int]:
    """Returns a function that reads the same records as the Loader, and discards them."""
    paths = info.splits["train"].filepaths
    ranges = []
    for file, path in enumerate(paths):
        ends = np.cumsum([16 + len(payload) for payload in records.iterate(path)]).tolist()
        ranges += [(file, end - start, start) for start, end in zip([0, *ends], ends, strict=False)]
    order = itertools.islice(_loader(workload, info), steps)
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
            raise RuntimeError(
                "The page cache could not be limited. This part needs a machine without swap."
            )
