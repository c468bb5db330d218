"""The processors and the memory that this process may use, in a container and beside other ranks."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from feedline.core import callers

_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")

# Where launchers put the number of ranks on a host: torchrun, Open MPI, MPICH, and srun.
_RANKS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)


def ranks_on_host() -> int:
    """Returns how many processes of this job share the host, as far as their launcher says."""
    for name in _RANKS:
        if count := re.match(r"[1-9]\d*", os.environ.get(name, "")):  # srun's is like "4(x2),3".
            return int(count[0])
    trainer = callers.nearest("Trainer", "lightning.pytorch", "pytorch_lightning")
    return int(trainer.num_devices) if trainer else 1


def usable_cpus() -> int:
    """Returns this process's share of the processors, within its affinity and its container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return max(1, (os.cpu_count() or 1) // ranks_on_host())
    own = shared = os.sched_getaffinity(0)
    if (ranks := ranks_on_host()) > 1:
        # A launcher that binds each rank to some of its own processors has already divided them.
        with contextlib.suppress(OSError):
            shared = own | os.sched_getaffinity(os.getppid())
    return min(len(own), math.ceil(min(len(shared), _cpu_quota()) / ranks))


def free_memory() -> int:
    """Returns the bytes that no process holds, within any container's limit, or 0 if that is unknown.

    The page cache counts as free.
    """
    try:
        free = 1024 * _field(_PROC / "meminfo", "MemAvailable:")
    except (OSError, ValueError):
        return 0
    for folder, old in _control_groups("memory"):
        limit, used = ("memory.limit_in_bytes", "total_rss") if old else ("memory.max", "anon")
        with contextlib.suppress(OSError, ValueError):  # No such group here, or no limit.
            most = int((folder / limit).read_text())
            free = min(free, most - _field(folder / "memory.stat", used))
    return max(free, 0)


@functools.cache
def _cpu_quota() -> float:
    least = math.inf
    for folder, old in _control_groups("cpu"):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if old else ["cpu.max"]
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
            least = min(least, quota / period) if quota > 0 else least
    return least


def _control_groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """Yields the folders of this process's group and of those above it, and whether they are version 1."""
    with contextlib.suppress(OSError):
        for line in (_PROC / "self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, group = _GROUPS / controller if controllers else _GROUPS, PurePosixPath(name)
                for each in (group, *group.parents):
                    yield Path(f"{root}{each}"), bool(controllers)


def _field(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
