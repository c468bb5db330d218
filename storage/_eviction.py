"""Removes what is no longer wanted from the cache, and what killed processes left behind.

A lock shows that a folder or an unfinished file is in use, since a process loses its locks however it ends.
"""

import contextlib
import os
import re
import shutil
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from feedline.storage._locks import locked
from feedline.storage._mounts import PARTIAL_SUFFIX, remove, renamed

COPY_SUFFIX = ".copy"

# Eviction goes down to this share of the limit, so that it is rare.
_LOW_WATER = 0.9

# An index is small, and rebuilding it means reading its shard. So the files that are not copies go
# last, up to this share of the limit.
_SHARE_KEPT_LONGER = 0.25

# A source keeps every copy open, so a copy counts as in use only if it was read this recently.
_SECONDS_IN_USE = 10

_FILE = re.compile(r"[0-9a-f]{32}\.\w+")
_FOLDER = re.compile(r"[0-9a-f]{32}(-\d+)?")
_SCRATCH = re.compile(r"\.scratch-[0-9a-f]{32}")

_tokens: "weakref.WeakValueDictionary[str, contextlib.ExitStack]" = weakref.WeakValueDictionary()


class _Entry(NamedTuple):
    used: float
    path: str
    size: int
    is_folder: bool


def in_use(folder: str) -> contextlib.AbstractContextManager[int]:
    """Keeps a folder from being evicted. So does a lock on any file directly in it."""
    return locked(os.path.join(folder, ".in-use"), shared=True)


def holding(path: str) -> object:
    """Returns a token, and holds a shared lock on a file until this process has dropped every such token."""
    if (token := _tokens.get(path)) is None:
        token = contextlib.ExitStack()
        token.enter_context(locked(path, shared=True))
        _tokens[path] = token
    return token


@contextlib.contextmanager
def scratch_folder(parent: str | None) -> Iterator[str]:
    """Yields a private folder and then removes it. If the process is killed, the next call removes it.

    Args:
        parent: Where it is hidden. None means the system's folder, which may be in memory.
    """
    import tempfile  # Slow to import.

    parent = parent or tempfile.gettempdir()
    for name in filter(_SCRATCH.fullmatch, os.listdir(parent)):
        _remove_folder(os.path.join(parent, name))
    with contextlib.ExitStack() as stack:
        while True:
            os.mkdir(folder := _scratch_name(parent), 0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            # Until it is locked, another process can take it for a leftover.
            with contextlib.suppress(FileNotFoundError):
                stack.enter_context(in_use(folder))
                os.mkdir(inner := os.path.join(folder, "work"))
                break
        yield inner


def mark_used(path: str) -> None:
    """Moves a file to the back of the queue for eviction."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))


def discard(path: str) -> None:
    """Removes a file. A copy is emptied too, or a process that maps it would keep its disk space in use."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # Opened first, so that a new entry of this name is never the one that is emptied.
        with contextlib.suppress(OSError):
            if path.endswith(COPY_SUFFIX):
                stack.callback(stack.enter_context(open(path, "r+b")).truncate, 0)
        os.unlink(path)


def evict(
    folders: Iterable[str], limit: int, incoming: int, *, is_result: bool, has_readers: bool
) -> int:
    """Removes leftovers, and then the entries that were used longest ago until `incoming` bytes fit.

    Folders that are in use stay, even past the limit. Nor do they displace indexes or the copies that
    are being read, which go only if the files alone are too many.

    Args:
        folders: The cache's folders.
        limit: Their limit together.
        incoming: The bytes that are about to be written.
        is_result: Whether those are part of a folder.
        has_readers: Whether any process is reading copies.

    Returns:
        The total from which to count on. It leaves out any excess that is due to folders in use, so
        that the next write need not search again.
    """
    goal, entries = int(limit * _LOW_WATER), []
    total, in_files = incoming, 0 if is_result else incoming
    for entry, is_leftover in (each for folder in folders for each in _entries(folder)):
        if not (is_leftover and (_remove_folder if entry.is_folder else _remove_file)(entry.path)):
            total, in_files = total + entry.size, in_files + entry.size * (not entry.is_folder)
            entries += [] if is_leftover else [entry]
    allowance, queue = limit * _SHARE_KEPT_LONGER, []
    for entry in sorted(entries, reverse=True):
        is_small = not (entry.is_folder or entry.path.endswith(COPY_SUFFIX))
        queue.append((is_small and (allowance := allowance - entry.size) >= 0, entry))
    for kept_longer, (used, path, size, is_folder) in sorted(queue):
        if total <= goal:
            break
        is_read = has_readers and time.time() - used < _SECONDS_IN_USE
        if is_folder:
            total -= size * _remove_folder(path)
        elif in_files > goal or not (kept_longer or is_read):
            discard(path)
            total, in_files = total - size, in_files - size
    return total if total <= limit else max(in_files, goal)


def _entries(folder: str) -> Iterator[tuple[_Entry, bool]]:
    """Yields each of feedline's files and folders, and whether it is a temporary one."""
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for each in listing:
            with contextlib.suppress(OSError):
                status = each.stat()
                if (partial := each.name.endswith(PARTIAL_SUFFIX)) or _FILE.fullmatch(each.name):
                    yield _Entry(status.st_atime, each.path, status.st_size, False), partial
                elif (scratch := bool(_SCRATCH.fullmatch(each.name))) or _FOLDER.fullmatch(
                    each.name
                ):
                    yield _Entry(status.st_mtime, each.path, _size_of(each.path), True), scratch


def _size_of(folder: str) -> int:
    size = 0
    for inner, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(inner, name)).st_size
    return size


def _remove_file(path: str) -> bool:
    with contextlib.suppress(OSError), locked(path, wait=False):
        os.unlink(path)
        return True
    return False


def _remove_folder(folder: str) -> bool:
    """Removes a folder of this user's, unless it is in use. Returns whether it did."""
    with contextlib.suppress(OSError):
        if os.lstat(folder).st_uid != os.geteuid():
            return False
        with locked(os.path.join(folder, ".in-use"), wait=False):
            for name in {*next(os.walk(folder), ("", [], []))[2]} - {".in-use"}:
                with locked(os.path.join(folder, name), wait=False):
                    pass
            # In one step, so that nobody finds half a result.
            if not renamed(folder, doomed := _scratch_name(os.path.dirname(folder))):
                remove(folder)
        shutil.rmtree(doomed, ignore_errors=True)
        return True
    return False


def _scratch_name(parent: str) -> str:
    return os.path.join(parent, f".scratch-{os.urandom(16).hex()}")
