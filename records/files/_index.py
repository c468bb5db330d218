"""The offset index of a TFRecord file, and its entry in the cache."""

import os
import struct
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files._framing import Place, Stop, stop_error
from feedline.storage import Cache, Stamp

# An entry is this header, the offsets as int64, the checksums as uint32, and then the CRC-32C of all
# that as uint32. The header holds the magic, the version, the three fields of a Stamp, and the digest.
_HEADER = struct.Struct("<4sIqqqQ")
_CHECKSUM_SIZE = 4
_MAGIC = b"FLIX"
_VERSION = 2

# Larger indexes are mapped, so that they cost no anonymous memory and processes share them.
_LARGEST_IN_MEMORY = 64 << 10


class Index(NamedTuple):
    """Where a file's records lie, once it is unpacked.

    Attributes:
        offsets: The start of each record, and then the end of the last.
        checksums: The stored checksum of each record.
        digest: Identifies the content.
    """

    offsets: npt.NDArray[np.int64]
    checksums: npt.NDArray[np.uint32]
    digest: int


def build(descriptor: int, size: int, path: str) -> Index:
    """Scans uncompressed records, which are those of `path` as far as messages go."""
    offsets, checksums, digest, stop = _files_native.scan(descriptor, size)
    if stop != Stop.NONE:
        raise stop_error(stop, Place(path, len(offsets) - 1, int(offsets[-1])))
    return Index(offsets, checksums, digest)


def load(cache: Cache, path: str, stamp: Stamp) -> Index | None:
    """Returns the cached index of `path`, unless it is absent, stale or damaged."""
    name = _entry_name(path)
    try:
        with open(cache.path(name), "rb", buffering=0) as file:
            index = _read(file.fileno(), stamp)
    except OSError:
        return None
    if index:
        cache.mark_used(name)
    return index


def save(cache: Cache, path: str, stamp: Stamp, index: Index) -> Index:
    """Caches `index` if that is possible, and returns the copy to keep."""
    body = (
        _HEADER.pack(_MAGIC, _VERSION, *stamp, index.digest)
        + index.offsets.tobytes()
        + index.checksums.tobytes()
    )
    checksum = (_files_native.crc32c(body) or 0).to_bytes(_CHECKSUM_SIZE, "little")
    try:
        descriptor = cache.store(_entry_name(path), [body, checksum], path)
    except OSError:
        return index  # A full or read-only cache costs only a scan next time.
    try:
        return _read(descriptor, stamp) or index
    finally:
        os.close(descriptor)


def discard(cache: Cache, path: str) -> None:
    """Forgets the index of `path`."""
    cache.discard(_entry_name(path))


def _entry_name(path: str) -> str:
    return f"{core.digest(storage.identity(path))}.index"


def _read(descriptor: int, stamp: Stamp) -> Index | None:
    size = os.fstat(descriptor).st_size
    count, rest = divmod(size - _HEADER.size - 8 - _CHECKSUM_SIZE, 8 + 4)
    header = os.pread(descriptor, _HEADER.size, 0)
    if count < 0 or rest or len(header) < _HEADER.size:
        return None
    *identity, digest = _HEADER.unpack(header)
    if identity != [_MAGIC, _VERSION, *stamp]:
        return None
    entry = _files_native.map_file(descriptor, size) if size > _LARGEST_IN_MEMORY else None
    if entry is None:
        entry = np.frombuffer(os.pread(descriptor, size, 0), np.uint8)
    checksum = os.pread(descriptor, _CHECKSUM_SIZE, size - _CHECKSUM_SIZE)
    if _files_native.crc32c(entry[:-_CHECKSUM_SIZE]) != int.from_bytes(checksum, "little"):
        return None
    offsets, checksums = np.split(entry[_HEADER.size : -_CHECKSUM_SIZE], [8 * (count + 1)])
    return Index(offsets.view(np.int64), checksums.view(np.uint32), digest)
