"""Tells plain, gzip and zlib files apart by content, and unpacks them as a stream."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import BinaryIO, Literal, TypeAlias

from feedline import core, storage
from feedline.records import _files_native
from feedline.storage.indexed import Stop

Compression: TypeAlias = Literal["gzip", "zlib"]

WINDOW_BITS: dict[Compression, int] = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
BLOCK_SIZE = 256 << 10
HEAD_SIZE = 64

# The bytes before a payload, and those before and after it together. kernels/framing.h has the layout.
HEADER_SIZE, FRAMING_SIZE = 12, 16

# What else people hand to a TFRecord reader, by its first bytes.
_FOREIGN = {
    b"PAR1": "a Parquet file",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "an ArrayRecord or Riegeli file",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh": "compressed with bzip2; unpack it first",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}


class BrokenStreamError(Exception):
    """The compressed stream is cut or corrupt. The reader adds which record it had reached."""


def detect(head: bytes, path: str) -> Compression | None:
    """Returns the compression of a file that starts with `head`, or None if it is plain."""
    # A record's length can look like a compressor's magic bytes, so its checksum is tested first.
    if _has_intact_header(head):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    if _has_zlib_header(head):
        return "zlib"
    for mark, what in _FOREIGN.items():
        if head.startswith(mark):
            raise core.DataError(f"{path} is not a TFRecord file: it is {what}.")
    if len(head) >= HEADER_SIZE and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in head):
        raise core.DataError(
            f"{path} is not a TFRecord file: it is text, which begins with {head[:32]!r}."
        )
    if len(head) >= HEADER_SIZE:
        raise core.DamagedRecordError(
            path,
            0,
            0,
            "the length does not match its checksum. Either the start of the file is damaged, "
            f"or it is not a TFRecord file: it begins with {head[:16]!r}.",
        )
    return None


def starts_with_record(path: str) -> bool:
    """Whether a file, plain or compressed, starts with a length that matches its checksum."""
    with storage.opened(path) as (file, _), contextlib.suppress(zlib.error):
        # Enough for a long name in gzip's header, and the first code tables.
        head = file.read(4096)
        inflate = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress  # Either gzip or zlib.
        return _has_intact_header(head) or _has_intact_header(inflate(head, HEADER_SIZE))
    return False


def _has_intact_header(head: bytes) -> bool:
    *_, stop = _files_native.split(head[:HEADER_SIZE], False)
    return len(head) >= HEADER_SIZE and stop != Stop.BAD_LENGTH


def _has_zlib_header(head: bytes) -> bool:
    """Whether it starts as RFC 1950 says: deflate, a valid window, and a multiple of 31."""
    return len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


def blocks(file: BinaryIO, path: str) -> Iterator[bytes]:
    """Yields the plain content of `file`, in blocks of bounded size."""
    pending = file.read(BLOCK_SIZE)
    compression = detect(pending[:HEAD_SIZE], path)
    if compression:
        yield from _inflate(file, pending, compression)
        return
    while pending:
        yield pending
        pending = file.read(BLOCK_SIZE)


def _inflate(file: BinaryIO, pending: bytes, compression: Compression) -> Iterator[bytes]:
    # Joined gzip files make one gzip file, so there may be several streams.
    while pending:
        inflater = zlib.decompressobj(WINDOW_BITS[compression])
        while not inflater.eof:
            pending = pending or file.read(BLOCK_SIZE)
            before = inflater.copy()
            try:
                block = inflater.decompress(pending, BLOCK_SIZE)
            except zlib.error as error:
                yield _salvage(before, pending)
                raise BrokenStreamError(f"the {compression} stream is corrupt ({error})") from None
            if not block and not pending and not inflater.eof:
                raise BrokenStreamError(f"the {compression} stream is cut short")
            pending = inflater.unconsumed_tail
            yield block
        # Tapes and some uploaders pad the end with zeros.
        pending = inflater.unused_data.lstrip(b"\0")
        while not pending and (more := file.read(BLOCK_SIZE)):
            pending = more.lstrip(b"\0")


def _salvage(inflater: "zlib._Decompress", data: bytes) -> bytes:
    """Returns what precedes the damage in `data`, which zlib drops along with its error."""
    pieces = []
    for start in range(len(data)):
        try:
            pieces.append(inflater.decompress(data[start : start + 1]))
        except zlib.error:
            break
    return b"".join(pieces)
