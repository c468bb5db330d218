"""The user's cache folder, which is bounded in size and shared by any number of processes.

It holds files (copies of shards, indexes and notes) and folders (the results of scans, among them
converted tables), which share one limit. A file is written under a temporary name, and does not change
until it is evicted. The readers of a copy detect that as they detect any file that shrinks.

The folder may be deleted at any moment. Only its owner can enter it, since it holds copies of data
that may be private.
"""

import contextlib
import dataclasses
import os
import pathlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeVar

from feedline import core
from feedline.storage import _eviction
from feedline.storage._locks import locked
from feedline.storage._mounts import lacks, partial_name

_T = TypeVar("_T")

_DEFAULT_LIMIT = "20GB"
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LOCK_FILES = 256
_LEDGER, _READERS = "usage", "readers"
_MOST_TRIES = 100

# A writer reserves up to this fraction of the limit at a time, before it writes.
_RESERVED_AT_ONCE = 1 / 128

_recounted: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Cache:
    """The cache.

    Attributes:
        folder: Holds the files, each named `<core.digest(...)>.<kind>`.
        results: Holds the folders, each named `<core.digest(...)>` or that with `-<number>`.
        limit: The most bytes in both together.
    """

    folder: str
    results: str
    limit: int

    @classmethod
    def from_environment(cls) -> "Cache":
        """Returns the cache that $FEEDLINE_CACHE_DIR and $FEEDLINE_CACHE_LIMIT describe."""
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        root = os.environ.get("FEEDLINE_CACHE_DIR") or os.path.join(home, "feedline")
        limit = _parse_size(os.environ.get("FEEDLINE_CACHE_LIMIT") or _DEFAULT_LIMIT)
        return cls(_own_folder(root, "records"), _own_folder(root, "scans"), limit)

    def path(self, name: str) -> str:
        """Returns the path of an entry, whether or not it exists."""
        return os.path.join(self.folder, name)

    def writable(self, folder: str | None = None) -> bool:
        """Whether `folder` or `results` can be written. It makes it, and closes it to other users."""
        folder = folder or self.folder
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            if (mode := os.stat(folder).st_mode) & 0o077:
                os.chmod(folder, mode & ~0o077)
        with contextlib.suppress(OSError):
            if lacks(folder):
                return False
        return os.access(folder, os.W_OK | os.X_OK) and os.path.isdir(folder)

    def reading(self) -> object:
        """Returns a token. While any process holds one, the copies that were just read are in use."""
        with contextlib.suppress(OSError):
            return self.writable() and _eviction.holding(self.path(_READERS))
        return None

    def make_room(self, size: int = 0) -> None:
        """Evicts entries until the rest, with `size` more bytes of a result, keep to the limit."""
        with contextlib.suppress(OSError), self._locked(_LEDGER) as ledger:
            self._account(ledger, size, is_result=True)

    def discard(self, name: str) -> None:
        """Removes an entry."""
        _eviction.discard(self.path(name))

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
            descriptor = stack.enter_context(self._locked(os.path.basename(partial)))
            file = stack.enter_context(open(descriptor, "r+b", closefd=False))
            stack.callback(pathlib.Path(partial).unlink, missing_ok=True)
            reserved = 0
            for block in self._within_limit(blocks, origin):
                if (needed := file.tell() + len(block) - reserved) > 0:
                    # The reservation grows with the entry, so a small entry reserves little.
                    needed += min(reserved, int(self.limit * _RESERVED_AT_ONCE))
                    with self._locked(_LEDGER) as ledger:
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

        with despite_cache_deletion(create, self.folder) as file:
            file.writelines(self._within_limit(blocks, origin))
            file.seek(0)
            yield file

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        def lock() -> int:
            # It makes the folder, if that is gone.
            if not self.writable() and lacks(self.folder):
                raise PermissionError(f"{self.folder} is on a mount that cannot hold the cache")
            return stack.enter_context(locked(self.path(name)))

        with contextlib.ExitStack() as stack:
            yield despite_cache_deletion(lock, self.folder)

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

    def _account(self, ledger: int, size: int, *, is_result: bool = False) -> None:
        """Adds bytes that are about to be written to the running total, which saves listing the folder."""
        total = int.from_bytes(os.pread(ledger, 8, 0), "little") + size
        # The total drifts when files are removed by hand, so each process counts once.
        if is_result or total > self.limit or self.folder not in _recounted:
            folders = self.folder, self.results
            total = _eviction.evict(
                folders, self.limit, size, is_result=is_result, has_readers=self._has_readers()
            )
            _recounted.add(self.folder)
        os.pwrite(ledger, total.to_bytes(8, "little"), 0)

    def _has_readers(self) -> bool:
        try:
            with locked(self.path(_READERS), wait=False):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)


def despite_cache_deletion(action: Callable[[], _T], folder: str) -> _T:
    """Returns `action()`, which starts again if this folder of the cache is deleted under it."""
    for _ in range(_MOST_TRIES):
        try:
            return action()
        except Exception as error:
            if not _misses_file_in(folder, error):
                raise
    return action()


def _misses_file_in(folder: str, error: BaseException | None) -> bool:
    if isinstance(error, FileNotFoundError | FileExistsError) and folder in str(error):
        return True
    return error is not None and _misses_file_in(folder, error.__cause__ or error.__context__)


def _own_folder(root: str, name: str) -> str:
    """Returns a folder of the cache, under another name if another user has that one."""
    if (root := os.path.expanduser(root)).split("/")[0] == "~":
        root = os.devnull  # There is no home folder, so the cache is one that cannot be written.
    folder = os.path.abspath(os.path.join(root, name))
    with contextlib.suppress(OSError):
        if os.stat(folder).st_uid != os.geteuid():
            return f"{folder}-{os.geteuid()}"
    return folder


def _parse_size(text: str) -> int:
    size = _SIZE.fullmatch(text)
    if not size:
        raise core.ArgumentError(
            f"FEEDLINE_CACHE_LIMIT must be a size such as 500MB or 20GiB, not {text!r}."
        )
    number, prefix, binary = size.groups("")
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)
