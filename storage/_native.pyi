"""Memory maps of files, and random access to their records."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

_Int64s: TypeAlias = npt.NDArray[np.int64]
_Checksums: TypeAlias = npt.NDArray[np.uint32]
_Block: TypeAlias = npt.NDArray[np.uint8]
_Memory: TypeAlias = bytes | bytearray | memoryview | _Block | _Int64s

def crc32c(data: _Memory, /) -> int:
    """Returns the CRC-32C."""

def digest(checksums: _Checksums, /) -> int:
    """Returns what identifies a file with these stored checksums."""

def plain_framing(checked: int, /) -> object:
    """Returns the handle of `Framing.plain`."""

def to_bytes(payloads: tuple[object, ...], /) -> npt.NDArray[np.object_]:
    """Returns an object array of the `bytes` of a `Payloads`."""

def map_file(descriptor: int, size: int, /) -> _Block | None:
    """Returns a map of the file, if one can be had. Only native code may read it safely."""

def new_shard(
    path: bytes, size: int, modified_ns: int, table: _Block, mapping: _Block | None, /
) -> object:
    """Returns a handle for `gather`."""

def copy_entries(table: _Block, numbers: _Int64s | list[int], /) -> _Block:
    """Returns these entries of an index's table, or zeros if it maps a file that has shrunk."""

def locate(
    starts: _Int64s, files: _Int64s, firsts: _Int64s, indices: _Int64s, /
) -> tuple[_Int64s, _Int64s]:
    """Returns each index's file and record, given each segment's start, file and first record."""

def advise(
    framing: object,
    shards: list[object],
    files: _Int64s,
    records: _Int64s,
    pieces: _Int64s | None,
    /,
) -> int:
    """Has the disk start on these records, and returns the bytes that the page cache lacked."""

def gather(
    framing: object,
    shards: list[object],
    files: _Int64s,
    records: _Int64s,
    pieces: _Int64s | None,
    verify: bool,
    visitor: object = None,
    /,
) -> tuple[_Block, _Int64s, _Int64s, int] | None:
    """Returns a block, its payloads' starts and sizes, and the bytes that the page cache lacked.

    With `pieces`, of shape `[rows, 3]`, it reads only those. It returns None if a needed shard is None.
    With a `visitor`, as in kernels/visitor.h, the payloads go to that, and the block has only the last.

    Raises:
        _payloads.ReadFault: for a record that cannot be read.
    """
