"""Makes one TFRecord file ready for random access."""

import contextlib
import dataclasses
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files import _compression, _extract, _index, _iterate
from feedline.records.files._extract import Extract
from feedline.records.files._index import Index
from feedline.storage import Cache, Stamp

# A system call for each record would dominate the cost of smaller ones, so they are read through
# a map. Larger ones are read faster without, above all from a cold or remote disk.
_LARGEST_MAPPED_RECORD = 32 << 10


@dataclasses.dataclass(frozen=True)
class Shard:
    """An open file. It holds no descriptor.

    Attributes:
        handle: What native code reads through.
        index: Its records.
        stamp: That of the user's file when it was opened.
        copy: The cache entry that is read in its place, if there is one.
    """

    handle: object
    index: Index
    stamp: Stamp
    copy: str | None


def cached_index(cache: Cache, path: str) -> Index | None:
    """Returns the index of `path` if it is known without reading the file."""
    with core.storage_errors("read", path):
        return _index.load(cache, path, Stamp.of(path))


def open_shard(cache: Cache, path: str, extract: Extract | None) -> Shard:
    """Indexes `path`, or a plain local copy if it is not that, unless the cache has done so."""
    remote = storage.is_url(path)
    with core.storage_errors("read", path):
        if not remote and stat.S_ISFIFO(os.stat(path).st_mode):
            raise core.StorageError(f"{path} is a pipe, which only records.iterate can read.")
    with storage.opened(path) as (file, stamp):
        index = _index.load(cache, path, stamp)
        if extract:
            framed = map(_files_native.frame, _extract.payloads(file, path, extract))
            return _open_copy(cache, path, framed, stamp, index)
        if remote or _compression.detect(os.pread(file.fileno(), _compression.HEAD_SIZE, 0), path):
            return _open_copy(cache, path, _unpacked(file, path), stamp, index)
        index = index or _scan(cache, path, stamp, file.fileno())
        small = stamp.size < _LARGEST_MAPPED_RECORD * (len(index.offsets) - 1)
        return Shard(_handle(file.fileno(), path, index, mapped=small), index, stamp, None)


def discard(cache: Cache, path: str, shard: Shard) -> None:
    """Removes a shard's copy from the cache, since it may be at fault."""
    if shard.copy:
        cache.discard(shard.copy)
        _index.discard(cache, path)


def _scan(cache: Cache, path: str, stamp: Stamp, descriptor: int) -> Index:
    index = _index.build(descriptor, os.fstat(descriptor).st_size, path)
    return _index.save(cache, path, stamp, index)


def _handle(descriptor: int, path: str, index: Index, *, mapped: bool) -> object:
    size, modified_ns, _ = Stamp.of(descriptor)
    mapping = _files_native.map_file(descriptor, size) if mapped else None
    return _files_native.new_shard(
        os.fsencode(path), size, modified_ns, index.offsets, index.checksums, mapping
    )


def _open_copy(
    cache: Cache, path: str, content: Iterator[bytes], stamp: Stamp, index: Index | None
) -> Shard:
    name = f"{core.digest(storage.identity(path), stamp)}.tfrecord"

    def attach(descriptor: int, copy: str | None, known: Index | None) -> Shard:
        try:
            whole = known or _scan(cache, path, stamp, descriptor)
            # Always mapped, since a map outlives the entry's eviction.
            handle = _handle(descriptor, cache.path(name), whole, mapped=True)
            return Shard(handle, whole, stamp, copy)
        except core.DataError:
            cache.discard(name)
            raise
        finally:
            os.close(descriptor)

    writable = cache.writable()
    with (
        core.storage_errors(f"copy {path} into", cache.folder),
        cache.exclusive(name) if writable else contextlib.nullcontext(),
    ):
        # Whoever held the lock before may have made both.
        index = index or _index.load(cache, path, stamp)
        if (descriptor := _existing_copy(cache, name, index)) is not None:
            return attach(descriptor, name, index)
        if writable:
            return attach(cache.store(name, content, path), name, None)
        with cache.scratch_file(content, path) as file:
            return attach(os.dup(file.fileno()), None, None)


def _existing_copy(cache: Cache, name: str, index: Index | None) -> int | None:
    try:
        descriptor = os.open(cache.path(name), os.O_RDONLY)
    except OSError:
        return None
    # Without its index, nothing shows whether a copy is whole.
    if index is None or os.fstat(descriptor).st_size != index.offsets[-1]:
        os.close(descriptor)
        return None
    cache.mark_used(name)
    return descriptor


def _unpacked(file: BinaryIO, path: str) -> Iterator[bytes]:
    try:
        with core.storage_errors("read", path):
            yield from _compression.blocks(file, path)
    except _compression.BrokenStreamError as error:
        # Only a pass over the records can tell which of them the stream breaks in.
        for _ in _iterate.read_runs(path, verify=False, on_damage=None):
            pass
        raise core.FileChangedError(f"{path} changed while it was being unpacked.") from error
