"""Times reading with a cold page cache, whether or not the data would fit in it."""

import dataclasses
import gc
import os
import pathlib
import resource
import statistics
import time
from collections.abc import Sequence
from typing import Any

from feedline import measure
from feedline.tools.workloads import harness, peers
from feedline.tools.workloads.datasets import Workload

_MOST_ROUNDS = 3


def disk_bytes() -> int:
    """Returns how many bytes this process has read from disks."""
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def evict(*folders: str) -> None:
    """Empties feedline's cache, and removes the files in these folders from the page cache."""
    harness.empty_cache()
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
    unit: str = "examples",
    most_kilobytes: float | None = None,
) -> harness.Results:
    """Does what `measure.compare` does, but evicts `folders` before every turn.

    Each contender's `run` must open its files itself, and no other source on them may be open. The
    contenders' outputs are not compared here, because the warm comparisons do that.

    Yields:
        The comparison, whose title ends in ", cold", and then the bytes that the first contender read
        from the disk for an item. `most_kilobytes` is the limit for those.
    """
    kilobytes = []

    def counted() -> int:
        before, items = disk_bytes(), contenders[0].run()
        kilobytes.append((disk_bytes() - before) / items / 1e3)
        return items

    cold = [
        dataclasses.replace(x, output=None, prepare=lambda: evict(*folders)) for x in contenders
    ]
    cold[0] = dataclasses.replace(cold[0], run=counted)
    yield harness.compare(f"{title}, cold", cold, unit, min(harness.ROUNDS.value, _MOST_ROUNDS))
    read = statistics.median(kilobytes)
    yield measure.Figure(f"{title}, cold: read for an item", read, "kB", most_kilobytes)


def epochs(
    title: str,
    workload: Workload,
    ours: peers.Pipeline,
    *bounds: measure.Contender,
    parser: Any = None,
    most_batches: int | None = None,
    most_kilobytes: float | None = None,
) -> harness.Results:
    """Returns what `compare` does for an epoch, or its first `most_batches`, of feedline and tf.data.

    feedline's source is opened in each turn, which is timed. A tf.data pipeline opens its files in
    each pass anyway, so it is built only once, and the tracing of its functions is not timed.
    """
    info, theirs = workload.prepare(), peers.tf_data_variants(workload, parser)
    contenders = [
        measure.Contender("feedline", lambda: peers.count_rows(ours(info), most_batches)),
        *(peers.contender(*each, info, most_batches=most_batches) for each in theirs.items()),
    ]
    return compare(title, [*contenders, *bounds], [info.data_dir], most_kilobytes=most_kilobytes)


def read_through(path: str) -> None:
    """Reads a file from start to end into one reused buffer."""
    buffer = bytearray(512 << 10)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
