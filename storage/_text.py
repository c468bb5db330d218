"""Reads text files: decompresses them, decodes them, and cuts them into blocks of whole lines."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core

LONGEST_ROW = 64 << 20

_BYTES_PER_BLOCK = 4 << 20


class Lines(NamedTuple):
    """Lines as UTF-8, each with a line feed at its end but a file's last. `first` counts from 1."""

    first: int
    data: bytes


def as_encoding(encoding: Any) -> str:
    """Returns Python's own name for the user's `encoding`. None is UTF-8."""
    try:
        "\n".encode(name := "utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise core.ArgumentError(
            f"There is no encoding {encoding!r}. Use a name that Python knows, such as 'cp1252'."
        ) from None
    return codecs.lookup(name).name


def decode_text(path: str, content: bytes, encoding: str | None = None, option: str = "") -> str:
    """Returns the text of a file, less its byte order mark. `option` is how users give `encoding`."""
    try:
        return content.decode(as_encoding(encoding)).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(path, 1, error, as_encoding(encoding), option) from None


@contextlib.contextmanager
def decompressed(path: str, file: Any) -> Iterator[Any]:
    """Gives the content of a binary stream that may be compressed with gzip, bzip2, xz or Zstandard."""
    stream: Any = file if hasattr(file, "peek") else io.BufferedReader(file)
    start = stream.peek(10)
    if start.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=stream)
    elif re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
        stream = bz2.BZ2File(stream)
    elif start.startswith(b"\xfd7zXZ\0"):
        stream = lzma.LZMAFile(stream)  # noqa: SIM115 (The caller closes the file.)
    elif re.match(rb"\(\xb5/\xfd|[P-_]\*M\x18", start):
        arrow = core.require("pyarrow", "Reading Zstandard files")
        stream = io.BufferedReader(arrow.CompressedInputStream(stream, "zstd"))
    else:
        yield stream
        return
    try:
        yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, core.FeedlineError) or getattr(error, "errno", None):
            raise  # The system failed, and not the decompressor.
        raise core.DamagedDataError(f"{path} is damaged or truncated: {error}.") from error


def text_blocks(
    path: str, file: Any, encoding: str | None = None, *, whole_lines: bool = True
) -> Iterator[Lines]:
    """Yields the text of a binary stream of any size, which may be compressed, some megabytes at a time.

    Without `whole_lines`, a block may end inside a line, and lines may have any length.
    """
    name, line, rest, started = as_encoding(encoding), 1, b"", False
    decoder = codecs.getincrementaldecoder(name)()
    with decompressed(path, file) as stream:
        while True:
            # Reading to the end of the line saves copying the block twice.
            data = raw = stream.read(_BYTES_PER_BLOCK) + stream.readline(_BYTES_PER_BLOCK >> 6)
            more = bool(stream.peek(1))
            if not started and name == "utf-8" and raw.startswith(b"PK\3\4"):
                raise core.DataError(f"{path} is a spreadsheet or a zip archive. Save it as CSV.")
            try:
                if name != "utf-8" or not raw.isascii() or decoder.getstate()[0]:
                    text = decoder.decode(raw, final=not more)
                    data = (text if started else text.removeprefix("\ufeff")).encode()
                if not started and 8 * data[:1000].count(0) > len(
                    data[:1000]
                ):  # As in UTF-16 without its mark.
                    raise UnicodeError
            except UnicodeError as error:
                raise _undecodable(path, line, error, name, "encoding=") from None
            data, held, started = rest + data, b"", True
            if b"\r" in data:
                held = b"\r" * (more and data.endswith(b"\r"))  # A line feed may follow.
                data = data.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1 if whole_lines and more else len(data)
            data, rest = data[:end], data[end:] + held
            check_length(path, line, max(len(rest), data.find(b"\n")))
            if data:
                yield Lines(line, data)
                line += count_lines(data)
            if not more:
                return


def count_lines(data: bytes) -> int:
    """Returns the number of line feeds, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def check_length(path: str, line: int, size: int) -> None:
    """Refuses a row of more than `LONGEST_ROW` bytes, before it fills the memory."""
    if size > LONGEST_ROW:
        raise core.DataError(
            f"{path}, line {line} starts a row that is longer than the limit of "
            f"{LONGEST_ROW >> 20} MiB. Look for an open quote, or save the table as Parquet."
        )


def _undecodable(path: str, line: int, error: Exception, name: str, option: str) -> Exception:
    if isinstance(error, UnicodeDecodeError):
        line += len(re.findall(r"\r\n?|\n", error.object[: error.start].decode(name, "replace")))
    other = f", or pass {option} with its encoding. Excel saves 'cp1252' or 'utf-16'" * bool(option)
    return core.DataError(
        f"{path}, line {line} is not {name.upper()} text. Save it as UTF-8{other}."
    )
