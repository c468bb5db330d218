"""Remote files, read through fsspec with retries and a check that they arrive complete."""

import contextlib
import io
import math
import time
import zlib
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from feedline import core
from feedline.storage import _stores
from feedline.storage._stores import connect, retrying
from feedline.storage._urls import is_http, join, with_credentials

_STREAM_BLOCK = 1 << 20
_RANGE_BLOCK = 16 << 20

# Last-Modified, and many an ETag, count whole seconds. So a file that was written in this very second
# can change again unnoticed, and is not read until the second is over.
_CLOCK_STEP = 1.02

# Where each store puts what changes with a file's content.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "created"),
    *("blob_id", "sha", "Content-MD5", "Digest", "modify", "modificationTime"),
)


class Entry(NamedTuple):
    """A store's metadata for a URL. If the store does not report them, `size` is -1 and `version` is None."""

    is_folder: bool
    size: int
    version: str | None


def entry(url: str) -> Entry:
    """Asks the store about `url`."""
    store, path = connect(url)
    found = retrying(url, lambda: store.info(path))
    if 0 <= (age := _age(found.get("Last-Modified"))) < _CLOCK_STEP:
        time.sleep(_CLOCK_STEP - age)
        found = retrying(url, lambda: store.info(path))
    size = found.get("size")
    is_folder = found["type"] == "directory" or (
        is_http(url) and found.get("url", url).endswith("/")
    )
    marks = [str(found[key]) for key in _VERSION_KEYS if found.get(key)]
    return Entry(is_folder, -1 if size is None else size, repr(marks) if marks else None)


def _age(modified: str | None) -> float:
    """Returns the seconds since the time in a web server's header."""
    import email.utils  # Slow to import.

    parts = email.utils.parsedate_tz(modified)
    return time.time() - email.utils.mktime_tz(parts) if parts else math.inf


def list_sizes(url: str) -> dict[str, int | None]:
    """Returns each name in a folder with its size, which is None for a folder and -1 if it is not listed."""
    store, path = connect(join(url, ""))
    entries = retrying(url, lambda: store.ls(path, detail=True))
    inside = [found for found in entries if found["name"].strip("/") != path.strip("/")]
    return {
        found["name"].rstrip("/").rpartition("/")[2]: (
            None if found["type"] == "directory" else found.get("size") or -1
        )
        for found in inside
        if "?" not in found["name"] or not is_http(url)  # Skip the sort links of an HTML listing.
    }


def glob(pattern: str) -> dict[str, bool]:
    """Returns the URLs that match, and whether each is a folder."""
    store, path = connect(pattern)
    found = retrying(pattern, lambda: store.glob(path, detail=True))
    prefix = real.removesuffix(path) if (real := with_credentials(pattern)).endswith(path) else None
    return {
        store.unstrip_protocol(name) if prefix is None else prefix + name: info["type"] != "file"
        for name, info in found.items()
    }


def open_stream(url: str, expected: Entry) -> BinaryIO:
    """Returns the content of `url`, which is fetched as it is read.

    The stream ends only after the last byte of the version that `expected` describes.
    """
    return io.BufferedReader(_Stream(_whole(url, expected)))


def read_from_stream(url: str, start: int, stop: int) -> bytes:
    """Returns a range from a web server that sends only whole files."""

    def read() -> bytes:
        content = bytearray()
        with contextlib.closing(_streamed(url, start, -1)) as blocks:
            while len(content) < stop - start and (block := next(blocks, b"")):
                content += block
        return bytes(content[: stop - start])

    return retrying(url, read)


def serves_ranges(url: str) -> bool:
    """Whether a web server sends a part of this file when it is asked for one."""
    store, path = connect(url)
    headers = plain_headers(store) | {"Range": "bytes=0-0"}

    def ask() -> bool:
        with store.open(path, block_size=0, size=-1, headers=headers) as response:
            return bool(response.r.status == 206)

    return retrying(url, ask)


def plain_headers(store: Any) -> dict[str, str]:
    """Returns the user's headers for a web server, and one that asks for the bytes as they are."""
    return {**store.kwargs.get("headers", {}), "Accept-Encoding": "identity"}


@contextlib.contextmanager
def uploaded(url: str) -> Iterator[BinaryIO]:
    """Opens a temporary file, which is uploaded if the block ends without an error."""
    import tempfile  # Slow to import, and seldom needed.

    if is_http(url):
        raise core.ArgumentError(f"Cannot write to {url}: write to a local folder, and upload it.")
    store, path = connect(url)
    with tempfile.NamedTemporaryFile() as file:
        yield cast(BinaryIO, file)
        file.flush()
        retrying(url, lambda: store.put_file(file.name, path))


class _Stream(io.RawIOBase):
    def __init__(self, blocks: Generator[bytes, None, None]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._blocks.close()
        super().close()


def _whole(url: str, expected: Entry) -> Generator[bytes, None, None]:
    """Yields the file's content in non-empty blocks, and resumes the download after a failure."""
    changed = core.FileChangedError(f"{url} changed while it was being downloaded. Try again.")

    def require_unchanged() -> None:
        if entry(url) != expected:
            raise changed

    done, checksum, waits = 0, 0, iter(_stores.RETRY_SECONDS)
    while True:
        # Without a version, only the bytes themselves show that a new request gets the same file.
        at, again = done if expected.version else 0, 0
        try:
            for block in (_streamed if is_http(url) else _ranges)(url, at, expected.size):
                seen, new = block[: done - at], block[done - at :]
                at, again = at + len(block), zlib.crc32(seen, again)
                if seen and at >= done and again != checksum:
                    raise changed
                if new:
                    checksum = 0 if expected.version else zlib.crc32(new, checksum)
                    done, waits = at, iter(_stores.RETRY_SECONDS)
                    yield new
            if at < done or expected.size not in (-1, at):
                raise _stores.IncompleteError(f"{at:,} bytes arrived, not {expected.size:,}")
            break
        except Exception as error:
            _stores.wait_or_raise(url, error, waits)
        require_unchanged()
    require_unchanged()


def _ranges(url: str, start: int, size: int) -> Iterator[bytes]:
    store, path = connect(url)
    # The first request is small, since some callers read only the start of the file.
    length = _STREAM_BLOCK
    while start < size:
        block = store.cat_file(path, start=start, end=min(start + length, size))
        if not block:
            return
        yield block
        start, length = start + len(block), _RANGE_BLOCK


def _streamed(url: str, start: int, size: int) -> Generator[bytes, None, None]:
    if start == size:
        return
    store, path = connect(url)
    headers = plain_headers(store)
    if start:
        headers["Range"] = f"bytes={start}-"
    with store.open(path, block_size=0, size=size, headers=headers) as response:
        # A server without range requests sends the file from its beginning.
        unwanted = 0 if response.r.status == 206 else start
        while block := response.read(_STREAM_BLOCK):
            if len(block) > unwanted:
                yield block[unwanted:]
            unwanted = max(0, unwanted - len(block))
