"""Tells a TFRecord file from any other by its first bytes."""

import contextlib
import zlib

from feedline import storage
from feedline.records.files._compression import HEADER_SIZE, has_intact_header

# Enough for a gzip header with a long file name, and the first block's code tables.
_HEAD_SIZE = 4096
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def starts_with_record(path: str) -> bool:
    """Whether a file, plain or compressed, starts with a length that matches its checksum."""
    with storage.opened(path) as (file, _):
        heads = [file.read(_HEAD_SIZE)]
    with contextlib.suppress(zlib.error):
        heads.append(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(heads[0], HEADER_SIZE))
    return any(len(head) >= HEADER_SIZE and has_intact_header(head) for head in heads)
