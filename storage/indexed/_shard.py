"""Makes one file ready for random access: in place, by ranges, or through a copy in the cache."""

import contextlib
import dataclasses
import io
import os
import pathlib
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

from feedline import core, storage
from feedline.storage import Cache, Stamp, _native
from feedline.storage._eviction import COPY_SUFFIX, mark_used
from feedline.storage.indexed import _index
from feedline.storage.indexed._container import Container
from feedline.storage.indexed._index import Builder, Index, ignore
from feedline.storage.indexed._lookup import Indexes

# A system call for each record would dominate the cost of smaller ones, so they are read through
# a map. Larger ones are read faster without, above all from a cold or remote disk.
_LARGEST_MAPPED_RECORD = 32 << 10

_HEAD_SIZE = 512


@dataclasses.dataclass(eq=False)
class Shard:
    """An open file. It holds no descriptor, unless it is a nameless copy that is not mapped.

    Attributes:
        path: The user's file.
        stamp: The stamp of the user's file when it was opened.
        index: Its records.
        local: The path of the plain records on this machine, if there is one.
        handle: What native code reads through, or None if it is read by ranges.
    """

    path: str
    stamp: Stamp
    index: Index
    local: str | None = None
    handle: object = None

    @property
    def copy(self) -> str | None:
        """The file in the cache that is read in its place, if there is one."""
        return None if self.local == self.path else self.local

    def attach(self, indexes: Indexes, descriptor: int) -> "Shard":
        """Makes it read this open file, which is `local`, or nameless if that is None."""
        self._reading = self.copy and Cache.from_environment().reading()
        self.index = self.index._replace(table=(table := indexes.whole_table(self.index)))
        summary = self.index.summary
        size = self.stamp.size if self.local == self.path else summary.end
        small = summary.end < _LARGEST_MAPPED_RECORD * summary.records
        # A map shows a file's changes without notice, so a checksum must cover all that it gives.
        is_checked = indexes.container.framing.checked is None
        mapped = (small or not self.local) and is_checked and _index.maps_allowed()
        mapping = _native.map_file(descriptor, size) if mapped else None
        if mapping is None and not self.local:
            weakref.finalize(self, os.close, descriptor := os.dup(descriptor))
        name = os.fsencode(self.local or f"/dev/fd/{descriptor}")
        self.handle = _native.new_shard(
            name, size, Stamp.of(descriptor).modified_ns, table, mapping
        )
        return self


def needs_copy(container: Container, path: str) -> bool:
    """Whether the file cannot be read in place."""
    if storage.is_url(path):
        return True
    with core.storage_errors("read", path):
        if pathlib.Path(path).is_fifo():
            raise core.StorageError(
                f"{path} is a pipe, which allows no random access. Save it to a file, or stream "
                "it with records.iterate."
            )
        with open(path, "rb", buffering=0) as file:
            return container.is_packed(file.read(_HEAD_SIZE), path)


def open_if_ready(indexes: Indexes, path: str, stamp: Stamp, index: Index) -> Shard | None:
    """Opens a file whose index is known, unless it has to be copied first."""
    if storage.is_url(path) or index.summary.packed:
        if shard := _existing_copy(indexes, path, stamp, index):
            return shard
        plain = not index.summary.packed and index.summary.records and stamp.size > 0
        return Shard(path, stamp, index) if plain and indexes.ranges.is_exact(path) else None
    with storage.opened(path) as (file, now):
        if now[:2] != stamp[:2]:
            raise _changed(path)
        return Shard(path, stamp, index, path).attach(indexes, file.fileno())


def scan(container: Container, path: str, advance: core.Advance) -> tuple[Stamp, Index]:
    """Indexes a file, and keeps no copy of it. The caller may cache the index."""
    builder, in_place = Builder(), not needs_copy(container, path)
    with storage.opened(path) as (file, stamp):
        for _ in _content(container, builder, file, path, stamp, advance, skip=in_place):
            pass
    return stamp, builder.finish()


def copy(
    indexes: Indexes,
    path: str,
    advance: core.Advance,
    *,
    private: bool = False,
    spend: Callable[[int], object] = ignore,
) -> Shard:
    """Unpacks or downloads a file into the cache, unless another process has just done so.

    A `private` copy is a nameless file, which nothing can evict. `spend` is told each block's size first.
    """

    def paid_for(block: bytes | memoryview) -> bytes | memoryview:
        spend(len(block))
        return block

    cache, builder = Cache.from_environment(), Builder()
    with storage.opened(path) as (file, stamp), contextlib.ExitStack() as stack:
        stack.enter_context(core.storage_errors(f"copy {path} into", cache.folder))
        content = _content(indexes.container, builder, file, path, stamp, advance)
        blocks = map(paid_for, content)
        name = None if private or not cache.writable() else _copy_name(indexes, path, stamp)
        if name:
            stack.enter_context(cache.exclusive(name))
            index = indexes.cached(path, stamp)
            if index and (shard := _existing_copy(indexes, path, stamp, index)):
                return shard
            stack.callback(os.close, descriptor := cache.store(name, blocks, path))
        else:
            descriptor = stack.enter_context(cache.scratch_file(blocks, path)).fileno()
        index = indexes.save(path, stamp, builder.finish())
        return Shard(path, stamp, index, name and cache.path(name)).attach(indexes, descriptor)


def discard(indexes: Indexes, path: str, stamp: Stamp) -> None:
    """Removes a file's copy and index from the cache, since they may be at fault."""
    for name in (_copy_name(indexes, path, stamp), indexes.entry_name(path)):
        Cache.from_environment().discard(name)


def _content(
    container: Container,
    builder: Builder,
    file: BinaryIO,
    path: str,
    stamp: Stamp,
    advance: core.Advance,
    skip: bool = False,
) -> Iterator[bytes | memoryview]:
    """Yields the file's whole records, plain, while `builder` indexes them. `skip` only indexes them."""
    with core.storage_errors("read", path):
        if not skip:
            head = cast(io.BufferedReader, file).peek()[:_HEAD_SIZE]
            builder.packed = container.is_packed(head, path)
        done = 0
        for block in builder.follow((container.scan if skip else container.stream)(file, path)):
            before, done = done, builder.end if skip else file.tell()
            advance((done - before) / stamp.size if stamp.size > 0 else 0)
            yield block
        # A download checks this for itself, and a file that is read in place when it is opened.
        if not (skip or storage.is_url(path)) and Stamp.of(file.fileno())[:2] != stamp[:2]:
            raise _changed(path)


def _copy_name(indexes: Indexes, path: str, stamp: Stamp) -> str:
    return f"{core.digest(storage.identity(path), stamp, indexes.container.name)}{COPY_SUFFIX}"


def _existing_copy(indexes: Indexes, path: str, stamp: Stamp, index: Index) -> Shard | None:
    local = Cache.from_environment().path(_copy_name(indexes, path, stamp))
    with contextlib.suppress(OSError), open(local, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size == index.summary.end:
            mark_used(local)
            return Shard(path, stamp, index, local).attach(indexes, file.fileno())
    return None


def _changed(path: str) -> core.FileChangedError:
    return core.FileChangedError(
        f"{path} changed while it was being opened. Wait until it is completely written, and open "
        "it again."
    )
