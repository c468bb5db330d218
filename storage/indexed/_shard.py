"""Makes one file ready for random access: in place, by ranges, or through a copy in the cache."""

import collections
import contextlib
import dataclasses
import io
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from feedline import core, storage
from feedline.storage import Cache, Stamp, _native
from feedline.storage._eviction import COPY_SUFFIX
from feedline.storage.indexed import _index
from feedline.storage.indexed._index import Builder, Index, ignore
from feedline.storage.indexed._lookup import Indexes

# A system call for each record would dominate the cost of smaller ones, so they are read through
# a map. Larger ones are read faster without, above all from a cold or remote disk.
_LARGEST_MAPPED_RECORD = 32 << 10

_HEAD_SIZE = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Shard:
    """An open file. It holds no descriptor, unless it is a nameless copy that is not mapped.

    Attributes:
        path: The user's file.
        stamp: The stamp of the user's file when it was opened.
        index: Its records.
        handle: What native code reads through, or None if it is read by ranges.
        local: The path of the plain records on this machine, if there is one.
        copy: The cache entry that is read in its place, if there is one.
    """

    path: str
    stamp: Stamp
    index: Index
    handle: object = None
    local: str | None = None
    copy: str | None = None


class ShardOpener:
    """Opens and indexes files. Thread-safe."""

    def __init__(self, indexes: Indexes) -> None:
        self._indexes, self._container = indexes, indexes.container
        self._reading: object = None

    def needs_copy(self, path: str) -> bool:
        """Whether the file cannot be read in place."""
        if storage.is_url(path):
            return True
        with core.storage_errors("read", path):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                raise core.StorageError(
                    f"{path} is a pipe, which allows no random access. Save it to a file, or stream "
                    "it with records.iterate."
                )
            with open(path, "rb", buffering=0) as file:
                return self._container.is_packed(file.read(_HEAD_SIZE), path)

    def open_if_ready(self, path: str, stamp: Stamp, index: Index) -> Shard | None:
        """Opens a file whose index is known, unless it has to be copied first."""
        if storage.is_url(path) or index.summary.packed:
            if shard := self._existing_copy(path, stamp, index):
                return shard
            plain = not index.summary.packed and index.summary.records and stamp.size > 0
            return (
                Shard(path, stamp, index) if plain and self._indexes.ranges.is_exact(path) else None
            )
        with storage.opened(path) as (file, now):
            if now != stamp:
                raise _changed(path)
            return self._attach(path, stamp, index, file.fileno(), path)

    def scan(self, path: str, advance: core.Advance) -> tuple[Stamp, Index]:
        """Indexes a file, and keeps no copy of it. The caller may cache the index."""
        streamed = self.needs_copy(path)
        with storage.opened(path) as (file, stamp):
            builder = Builder()
            if streamed:
                collections.deque(self._content(builder, file, path, stamp, advance), 0)
            else:
                done = 0
                for _ in builder.follow(self._container.scan(file, path)):
                    advance((builder.end - done) / max(stamp.size, 1))
                    done = builder.end
            return stamp, builder.finish()

    def copy(
        self,
        path: str,
        advance: core.Advance,
        *,
        private: bool = False,
        spend: Callable[[int], object] = ignore,
    ) -> Shard:
        """Unpacks or downloads a file into the cache, unless another process has just done so.

        Args:
            path: The file.
            advance: A progress callback.
            private: Whether to use a nameless file, which nothing can evict.
            spend: Called with the size of each block before it is written.
        """
        cache = Cache.from_environment()
        shared = not private and cache.writable()
        with storage.opened(path) as (file, stamp), contextlib.ExitStack() as stack:
            stack.enter_context(core.storage_errors(f"copy {path} into", cache.folder))
            name, builder = self._copy_name(path, stamp), Builder()

            def blocks() -> Iterator[bytes | memoryview]:
                for block in self._content(builder, file, path, stamp, advance):
                    spend(len(block))
                    yield block

            if shared:
                stack.enter_context(cache.exclusive(name))
                index = self._indexes.cached(path, stamp)
                if index and (shard := self._existing_copy(path, stamp, index)):
                    return shard
                descriptor = cache.store(name, blocks(), path)
                stack.callback(os.close, descriptor)
            else:
                descriptor = stack.enter_context(cache.scratch_file(blocks(), path)).fileno()
            index = self._indexes.save(path, stamp, builder.finish())
            local = cache.path(name) if shared else None
            return self._attach(path, stamp, index, descriptor, local, name if shared else None)

    def discard(self, path: str, stamp: Stamp) -> None:
        """Removes a file's copy and index from the cache, since they may be at fault."""
        Cache.from_environment().discard(self._copy_name(path, stamp))
        self._indexes.discard(path)

    def _content(
        self, builder: Builder, file: BinaryIO, path: str, stamp: Stamp, advance: core.Advance
    ) -> Iterator[bytes | memoryview]:
        """Yields the file's whole records, plain, while `builder` indexes them."""
        with core.storage_errors("read", path):
            watched = io.BufferedReader(_ProgressReader(file, stamp.size, advance))
            builder.packed = self._container.is_packed(watched.peek()[:_HEAD_SIZE], path)
            yield from builder.follow(self._container.stream(cast(BinaryIO, watched), path))
            # A download checks this for itself.
            if not storage.is_url(path) and Stamp.of(file.fileno())[:2] != stamp[:2]:
                raise _changed(path)

    def _copy_name(self, path: str, stamp: Stamp) -> str:
        return f"{core.digest(storage.identity(path), stamp, self._container.name)}{COPY_SUFFIX}"

    def _existing_copy(self, path: str, stamp: Stamp, index: Index) -> Shard | None:
        cache, name = Cache.from_environment(), self._copy_name(path, stamp)
        with contextlib.suppress(OSError), open(cache.path(name), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == index.summary.end:
                cache.mark_used(name)
                return self._attach(path, stamp, index, file.fileno(), cache.path(name), name)
        return None

    def _attach(
        self,
        path: str,
        stamp: Stamp,
        index: Index,
        descriptor: int,
        local: str | None,
        copy: str | None = None,
    ) -> Shard:
        """Returns a shard that reads the open file `local`, which is nameless if that is None."""
        if copy:
            self._reading = Cache.from_environment().reading()
        index = index._replace(table=(table := self._indexes.whole_table(index)))
        size = stamp.size if local == path else index.summary.end
        small = index.summary.end < _LARGEST_MAPPED_RECORD * index.summary.records
        # A map shows a file's changes without notice, so a checksum must cover all that it gives.
        is_checked = self._container.framing.checked is None
        mapped = (small or not local) and is_checked and _index.maps_allowed()
        mapping = _native.map_file(descriptor, size) if mapped else None
        held = os.dup(descriptor) if mapping is None and not local else None
        name = os.fsencode(local or f"/dev/fd/{held}")
        handle = _native.new_shard(name, size, Stamp.of(descriptor).modified_ns, table, mapping)
        shard = Shard(path, stamp, index, handle, local, copy)
        if held is not None:
            weakref.finalize(shard, os.close, held)
        return shard


class _ProgressReader(io.RawIOBase):
    """Reports the share of a file that each read takes."""

    def __init__(self, file: BinaryIO, size: int, advance: core.Advance) -> None:
        self._file, self._size, self._advance = file, size, advance

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any) -> int:
        count = cast(io.BufferedReader, self._file).readinto(buffer)
        self._advance(count / self._size if self._size > 0 else 0)
        return count


def _changed(path: str) -> core.FileChangedError:
    return core.FileChangedError(
        f"{path} changed while it was being opened. Wait until it is completely written, and open "
        "it again."
    )
