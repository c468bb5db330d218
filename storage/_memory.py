"""Estimates how much memory is available for the page cache."""

import contextlib
from pathlib import Path, PurePosixPath

# For each version of control groups: where they are, a group's limit, and its anonymous memory.
_V1 = ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss")
_V2 = ("/sys/fs/cgroup", "memory.max", "anon")


def room_for_files() -> int:
    """Returns the bytes that the page cache can hold, within any container's limit. 0 if unknown."""
    try:
        room = 1024 * _field(Path("/proc/meminfo"), "MemAvailable:")
        groups = Path("/proc/self/cgroup").read_text().splitlines()
    except (OSError, ValueError):
        return 0
    for _, controllers, name in (line.split(":", 2) for line in groups):
        if controllers in ("", "memory"):
            root, limit, used = _V1 if controllers else _V2
            for group in (PurePosixPath(name), *PurePosixPath(name).parents):
                folder = Path(f"{root}{group}")
                with contextlib.suppress(OSError, ValueError):  # No such group here, or no limit.
                    most = int((folder / limit).read_text())
                    room = min(room, most - _field(folder / "memory.stat", used))
    return max(room, 0)


def _field(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
