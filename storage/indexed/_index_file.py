"""The stored form of indexes, in the cache and in `feedline.index`.

A file is a header, a table of contents in JSON, and then each shard's table in the order listed.
The header is "FLIX" and three uint32: the version, and the size and the CRC-32C of the contents.
"""

import collections
import json
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core, storage
from feedline.storage import _native
from feedline.storage.indexed._index import Block, Summary, maps_allowed

_HEADER = struct.Struct("<4sIII")
_MAGIC = b"FLIX"
_VERSION = 3

# The first read is large enough to include most tables of contents, which saves a request.
_FIRST_READ = 4096

# Larger files are mapped, so that they cost no anonymous memory and processes share them.
LARGEST_IN_MEMORY = 64 << 10


class Listing(NamedTuple):
    """The entry of one shard in an index file.

    Attributes:
        name: The shard's base name, and its container's name if that has one.
        folder: Distinguishes it from a shard of the same name in another folder, when the index is
            updated.
        size: The file's size.
        mark: A digest that changes when the file does.
        summary: A summary of its records.
    """

    name: str
    folder: str
    size: int
    mark: str
    summary: Summary


class IndexFile(NamedTuple):
    """What an index file holds: shards with their tables by name, and notes by key, such as schemas.

    Its `header` differs from that of any index of other records.
    """

    shards: Mapping[str, list[tuple[Listing, Block | storage.Range]]] = {}
    notes: Mapping[str, Any] = {}
    header: bytes = b""


def front(listings: Sequence[Listing], notes: Mapping[str, Any]) -> bytes:
    """Returns all that precedes the tables."""
    shards = [[*each[:-1], *each.summary[:-1], *each.summary.layouts] for each in listings]
    contents = json.dumps({"shards": shards, "notes": notes}, separators=(",", ":")).encode()
    return _HEADER.pack(_MAGIC, _VERSION, len(contents), _native.crc32c(contents)) + contents


def read(
    path: str, ranges: storage.RangeReader | None = None, *, lasting: bool = True
) -> IndexFile:
    """Opens an index file. Of a URL, which needs `ranges`, it fetches the contents and no table.

    Unless `lasting` is true, the tables of a local file stay readable if it is deleted.
    """
    with core.storage_errors("read", path):
        if ranges and storage.is_url(path):
            if (size := storage.Stamp.of(path).size) < 0:
                raise core.DataError(f"The server does not give the size of {path}")
            return _parse(path, size, lambda part: bytes(ranges.read([part])[0][0]), None)
        with open(path, "rb", buffering=0) as file:
            descriptor, size = file.fileno(), os.fstat(file.fileno()).st_size
            large = size > LARGEST_IN_MEMORY
            whole = _native.map_file(descriptor, size) if large and maps_allowed() else None
            if whole is None and not (large and lasting):
                size = len(whole := np.frombuffer(file.readall(), np.uint8))
            return _parse(
                path,
                size,
                lambda part: os.pread(descriptor, part.stop - part.start, part.start),
                whole,
            )


def _parse(
    path: str, size: int, read: Callable[[storage.Range], bytes], whole: Block | None
) -> IndexFile:
    """Raises DataError unless the file is whole, and of this version."""
    data = read(storage.Range(path, 0, min(size, _FIRST_READ))) if size >= _HEADER.size else b""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise core.DataError(f"{path} is not an index")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version != _VERSION:
        raise core.DataError(f"{path} has version {version}, and this feedline reads {_VERSION}")
    at = _HEADER.size + length
    if len(data) < at <= size:
        data += read(storage.Range(path, len(data), at))
    try:
        if _native.crc32c(contents := data[_HEADER.size : at]) != checksum:
            raise ValueError("the checksum differs")
        document, shards = json.loads(contents), collections.defaultdict(list)
        for row in document["shards"]:
            listing = _listing(*row)
            start, at = at, at + listing.summary.table_size
            table = storage.Range(path, start, at) if whole is None else whole[start:at]
            shards[listing.name].append((listing, table))
        if at != size:
            raise ValueError(f"it has {size:,} bytes, and should have {at:,}")
        return IndexFile(shards, dict(document["notes"]), data[: _HEADER.size])
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise core.DataError(f"{path} is damaged ({error})") from None


def _listing(name: str, folder: str, size: int, mark: str, *facts: Any) -> Listing:
    summary = Summary(*facts[:5])._replace(layouts=facts[5:])
    texts = {*map(type, (name, folder, mark, summary.loss or "", *summary.layouts))}
    kinds = [*texts, *map(type, (size, *summary[:4]))]
    if kinds != [str, int, int, int, int, bool] or not 0 <= summary.records <= summary.end < 2**62:
        raise ValueError(f"the entry of {name!r} is impossible")
    return Listing(name, folder, size, mark, summary)
