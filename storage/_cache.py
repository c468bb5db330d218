"""The user's cache folder, which is bounded in size and shared by any number of processes.

An entry is written under a temporary name, and does not change until it is evicted. An evicted copy
of a shard is truncated as well as unlinked, because a process that has it mapped would otherwise
keep its disk space in use. Its readers detect that as they detect any file that shrinks. Other
entries are only unlinked.

The folder may be deleted at any moment. Only its owner can enter it, since it holds copies of data
that may be private.
"""

import contextlib
import dataclasses
import os
import pathlib
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeVar

from feedline import core
from feedline.storage._atomic import PARTIAL_SUFFIX, partial_name
from feedline.storage._locks import locked

_T = TypeVar("_T")

_DEFAULT_LIMIT = "20GB"
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_ENTRY = re.compile(r"[0-9a-f]{32}\.\w+")
_LOCK_FILES = 256
_LEDGER = "usage"
_ABANDONED_AFTER_SECONDS = 3600
_MOST_TRIES = 100

# Eviction goes down to this share of the limit, so that it is rare.
_LOW_WATER = 0.9

# A writer reserves up to this fraction of the limit at a time, before it writes.
_RESERVED_AT_ONCE = 1 / 128

# An index is small, and rebuilding it means reading its shard, so copies of shards are evicted
# first. Other entries get that protection for up to this fraction of the limit.
_COPY_SUFFIX = ".copy"
_SHARE_KEPT_LONGER = 0.25

_recounted: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Cache:
    """A folder of entries, each named `<core.digest(...)>.<kind>`."""

    folder: str
    limit: int

    @classmethod
    def from_environment(cls, part: str = "records") -> "Cache":
        """Returns one folder of the cache that $FEEDLINE_CACHE_DIR and $FEEDLINE_CACHE_LIMIT describe."""
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        root = os.environ.get("FEEDLINE_CACHE_DIR") or os.path.join(home, "feedline")
        limit = _parse_size(os.environ.get("FEEDLINE_CACHE_LIMIT") or _DEFAULT_LIMIT)
        folder = os.path.abspath(os.path.join(os.path.expanduser(root), part))
        with contextlib.suppress(OSError):
            if os.stat(folder).st_uid != os.geteuid():
                folder += f"-{os.geteuid()}"
        return cls(folder, limit)

    def path(self, name: str) -> str:
        """Returns the path of an entry, whether or not it exists."""
        return os.path.join(self.folder, name)

    def writable(self) -> bool:
        """Whether entries can be stored. It makes the folder if need be, and closes it to other users."""
        with contextlib.suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            if (mode := os.stat(self.folder).st_mode) & 0o077:
                os.chmod(self.folder, mode & ~0o077)
        return os.access(self.folder, os.W_OK | os.X_OK) and os.path.isdir(self.folder)

    def mark_used(self, name: str) -> None:
        """Moves an entry to the back of the queue for eviction."""
        with contextlib.suppress(OSError):
            modified = os.stat(self.path(name)).st_mtime_ns
            os.utime(self.path(name), ns=(time.time_ns(), modified))

    def discard(self, name: str) -> None:
        """Removes an entry."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            # Opened first, so that a new entry of this name is never the one that is emptied.
            with contextlib.suppress(OSError):
                if name.endswith(_COPY_SUFFIX):
                    stack.callback(stack.enter_context(open(self.path(name), "r+b")).truncate, 0)
            os.unlink(self.path(name))

    def exclusive(self, name: str) -> contextlib.AbstractContextManager[int]:
        """Keeps other threads and processes from making the same entry at the same time."""
        return self._locked(f"lock-{zlib.crc32(name.encode()) % _LOCK_FILES}")

    def store(self, name: str, blocks: Iterable[bytes | memoryview], origin: str) -> int:
        """Makes an entry of `blocks`, which come from `origin`, and evicts others to make room.

        Returns:
            A descriptor for the caller to close. It can be read even if the entry is gone at once.
        """
        partial = partial_name(self.path(name))
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self._retried(lambda: open(partial, "x+b")))  # noqa: SIM115
            stack.callback(pathlib.Path(partial).unlink, missing_ok=True)
            reserved = 0
            for block in self._within_limit(blocks, origin):
                if (needed := file.tell() + len(block) - reserved) > 0:
                    # The reservation grows with the entry, so a small entry reserves little.
                    needed += min(reserved, int(self.limit * _RESERVED_AT_ONCE))
                    with self._locked(_LEDGER) as ledger:
                        with contextlib.suppress(FileNotFoundError):
                            self._account(ledger, needed)
                        # Extend the file, since other writers recount from the file sizes.
                        file.truncate(reserved := reserved + needed)
                file.write(block)
            file.truncate()
            # A recount could miss a file that is being renamed.
            with self._locked(_LEDGER), contextlib.suppress(FileNotFoundError):
                os.replace(partial, self.path(name))
            return os.dup(file.fileno())

    @contextlib.contextmanager
    def scratch_file(self, blocks: Iterable[bytes | memoryview], origin: str) -> Iterator[BinaryIO]:
        """Writes `blocks` to an unnamed temporary file, in the system's folder if the cache is read-only."""
        import tempfile  # Slow to import, and seldom needed.

        def create() -> BinaryIO:
            return tempfile.TemporaryFile(dir=self.folder if self.writable() else None)

        with self._retried(create) as file:
            file.writelines(self._within_limit(blocks, origin))
            file.seek(0)
            yield file

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            yield self._retried(lambda: stack.enter_context(locked(self.path(name))))

    def _retried(self, create: Callable[[], _T]) -> _T:
        """Returns `create()`, which makes a file in the folder. If the folder is gone, it is made again."""
        for _ in range(_MOST_TRIES):
            self.writable()
            with contextlib.suppress(FileNotFoundError):
                return create()
        return create()

    def _within_limit(
        self, blocks: Iterable[bytes | memoryview], origin: str
    ) -> Iterator[bytes | memoryview]:
        """Yields `blocks`, and raises an error once their total size exceeds the cache's limit."""
        size = 0
        for block in blocks:
            size += len(block)
            if size > self.limit:
                raise core.StorageError(
                    f"Random access to {origin} needs more than the cache's limit of "
                    f"{self.limit:,} bytes. Raise FEEDLINE_CACHE_LIMIT, or stream the file "
                    "with records.iterate."
                )
            yield block

    def _account(self, ledger: int, size: int) -> None:
        """Adds bytes that are about to be written to the running total, which saves listing the folder."""
        total = int.from_bytes(os.pread(ledger, 8, 0), "little") + size
        # The total drifts when files are removed by hand, so each process counts once.
        if total > self.limit or self.folder not in _recounted:
            total = self._evict(size)
            _recounted.add(self.folder)
        os.pwrite(ledger, total.to_bytes(8, "little"), 0)

    def _evict(self, incoming: int) -> int:
        """Removes the entries that were used longest ago, as needed, and returns the new total."""
        total, entries = incoming, []
        with os.scandir(self.folder) as listing:
            for file in listing:
                with contextlib.suppress(OSError):
                    status = file.stat()
                    if _ENTRY.fullmatch(file.name):
                        entries.append((status.st_atime_ns, file.name, status.st_size))
                        total += status.st_size
                    elif file.name.endswith(PARTIAL_SUFFIX):
                        if time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
                            os.unlink(file.path)
                        else:
                            total += status.st_size
        if total > self.limit * _LOW_WATER:
            allowance = self.limit * _SHARE_KEPT_LONGER
            first: list[tuple[str, int]] = []
            last: list[tuple[str, int]] = []
            for _, name, size in sorted(entries, reverse=True):
                kept = not name.endswith(_COPY_SUFFIX) and (allowance := allowance - size) >= 0
                (last if kept else first).append((name, size))
            for name, size in reversed(last + first):
                if total <= self.limit * _LOW_WATER:
                    break
                self.discard(name)
                total -= size
        return total


def _parse_size(text: str) -> int:
    size = _SIZE.fullmatch(text)
    if not size:
        raise core.ArgumentError(
            f"FEEDLINE_CACHE_LIMIT must be a size such as 500MB or 20GiB, not {text!r}."
        )
    number, prefix, binary = size.groups("")
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
