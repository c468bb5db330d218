"""Detects a file's format from its first bytes, and reads it once from start to end."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from feedline import core, storage
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats import _ascii, _csv, _fits
from feedline.wavenet_input.lightcurves.formats._table import Table

SUFFIXES = tuple(
    f".{kind}{packed}"
    for kind in ("fits", "fit", "csv", "tsv", "ecsv", "tbl", "ipac")
    for packed in ("", ".gz")
)

_LARGEST_READ_WHOLE = 1 << 30


def tables_in(path: str, options: ReadOptions) -> Iterator[Table]:
    """Yields the rows of a file, which may be compressed, a table at a time."""
    with storage.opened(path) as (file, _):
        yield from tables_of(path, file, options)


def tables_of(path: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    """Yields the rows of a binary stream, which may be compressed, a table at a time."""
    with storage.decompressed(path, file) as stream, stream:
        if stream.peek(9).startswith(b"SIMPLE  ="):
            content = _whole(path, iter(lambda: stream.read(1 << 20), b""))
            yield _fits.read_fits(path, content, options)
            return
        blocks = storage.text_blocks(path, stream, options.encoding)
        first = next(blocks, storage.Lines(1, b""))
        if form := _ascii.format_of(first.data):
            content = _whole(path, (block.data for block in itertools.chain([first], blocks)))
            yield _ascii.read_ascii(path, content.decode(), form)
        else:
            yield from _csv.read_csv(path, first, blocks, options)


def _whole(path: str, blocks: Iterable[bytes]) -> bytes:
    found, size = [], 0
    for block in blocks:
        found.append(block)
        if (size := size + len(block)) > _LARGEST_READ_WHOLE:
            limit = f"{_LARGEST_READ_WHOLE:,} bytes"
            raise core.DataError(f"{path} is larger than the limit of {limit} for its format.")
    return b"".join(found)
