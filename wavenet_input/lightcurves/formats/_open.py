"""Detects a file's format from its first bytes, and reads it once from start to end."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any, AnyStr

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
    """Yields the rows of a file, which may be gzipped, a table at a time."""
    with storage.opened(path) as (file, _):
        try:
            yield from tables_of(path, file, options)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise core.DataError(
                f"{path} is a damaged or truncated gzip file ({error})."
            ) from error


def tables_of(path: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    """Yields the rows of a binary stream, which may be gzipped, a table at a time."""
    with io.BufferedReader(file) as stream:
        if stream.peek().startswith(b"\x1f\x8b"):
            with io.BufferedReader(gzip.GzipFile(fileobj=stream)) as unpacked:
                yield from _tables(path, unpacked, options)
        else:
            yield from _tables(path, stream, options)


def _tables(path: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    if file.peek().startswith(b"SIMPLE  ="):
        yield _fits.read_fits(path, b"".join(_rest(path, file)), options)
        return
    with storage.as_text(path, file) as text:
        # The encoding is found from the start. A stray byte further on shows in its own cell.
        text.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
        blocks = _csv.blocks_of(path, text)
        start = next(blocks, "")
        if form := _ascii.format_of(start):
            yield _ascii.read_ascii(path, "".join([start, *_rest(path, text)]), form)
        else:
            yield from _csv.read_csv(path, start, blocks, options)


def _rest(path: str, file: IO[AnyStr]) -> Iterator[AnyStr]:
    size = 0
    while block := file.read(1 << 20):
        if (size := size + len(block)) > _LARGEST_READ_WHOLE:
            raise core.DataError(
                f"{path} is larger than the limit of {_LARGEST_READ_WHOLE:,} bytes for its format."
            )
        yield block
