"""Remote files, read with retries and a check that they arrive complete."""

import contextlib
import fnmatch
import glob as local_glob
import gzip
import io
import itertools
import zlib
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from feedline import core
from feedline.storage import _stores
from feedline.storage._stores import connect, retrying
from feedline.storage._urls import is_http, is_url, join, parent, with_credentials, without_query
from feedline.storage._web import Resource

_HEAD_SIZE = 4096
_STREAM_BLOCK = 1 << 20
_RANGE_BLOCK = 16 << 20

# Where each store puts what changes with a file's content. Google's `generation` changes with nothing
# else, so it is used alone.
_VERSION_KEYS = (
    *("ETag", "etag", "LastModified", "Last-Modified", "mtime", "created"),
    *("blob_id", "sha", "Content-MD5", "Digest", "modify", "modificationTime"),
)


class Entry(NamedTuple):
    """A store's metadata for a URL.

    Attributes:
        is_folder: Whether it is a folder.
        size: The bytes that are stored, or -1 if the store does not report them.
        version: What changes with the content, if the store reports that.
        is_gzipped: Whether it has `Content-Encoding: gzip`, so that its content may differ from those bytes.
    """

    is_folder: bool
    size: int
    version: str | None
    is_gzipped: bool


class AbsentOrRefusedError(core.NotFoundError, PermissionError):
    """A store that hides its listings gives the same answer for a missing and a forbidden file."""


def entry(url: str, *, may_be_folder: bool = False) -> Entry:
    """Asks the store about `url`."""

    def ask() -> Any:
        if resource := Resource.at(url):
            try:
                return retrying(url, resource.info)
            except FileNotFoundError:
                if is_http(url) or not may_be_folder:  # Only the Hub's API knows its folders.
                    raise
        store, path = connect(url)
        return retrying(url, lambda: store.info(path, **({"refresh": True} if resource else {})))

    try:
        found = ask()
    except _stores.ForbiddenError as error:
        if is_url(folder := parent(url)) and not _can_list(folder):
            raise AbsentOrRefusedError(
                f"Cannot read {url}: {error.strerror}. Check the name too, since a store that does "
                "not list its files may give this answer for a missing one."
            ) from None
        raise
    keys = ["generation"] if found.get("generation") else _VERSION_KEYS
    marks = [str(found[key]) for key in keys if found.get(key)]
    size, encoding = found.get("size"), found.get("contentEncoding") or "identity"
    is_gzipped = encoding in ("gzip", "x-gzip")
    if size is None or (is_http(url) and encoding != "identity" and not is_gzipped):
        size = -1  # aiohttp decodes the other encodings.
    return Entry(found["type"] == "directory", size, repr(marks) if marks else None, is_gzipped)


def _can_list(folder: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(list_sizes(folder))
    return False


def list_sizes(url: str) -> dict[str, int | None]:
    """Returns each name in a folder with its size, which is None for a folder and -1 if it is not listed."""
    if (resource := Resource.at(join(url, ""))) and is_http(url):
        return retrying(url, resource.links)
    store, path = connect(join(url, ""))
    return {
        found["name"].rstrip("/").rpartition("/")[2]: (
            None if found["type"] == "directory" else found.get("size") or -1
        )
        for found in retrying(url, lambda: store.ls(path, detail=True))
        if found["name"].strip("/") != path.strip("/")
    }


def glob(pattern: str) -> dict[str, bool]:
    """Returns the URLs that match, and whether each is a folder."""
    if is_http(pattern):
        root, parts = pattern, without_query(pattern).rstrip("/").split("/")[3:]
        for _ in without_query(pattern).split("/")[3:]:
            root = parent(root)
        return dict(_linked(root, parts))
    store, path = connect(pattern)
    found = retrying(pattern, lambda: store.glob(path, detail=True))
    prefix = real.removesuffix(path) if (real := with_credentials(pattern)).endswith(path) else None
    return {
        store.unstrip_protocol(name) if prefix is None else prefix + name: info["type"] != "file"
        for name, info in found.items()
    }


def _linked(folder: str, parts: list[str]) -> Iterator[tuple[str, bool]]:
    """Yields the matches on a web server of the parts of a glob that follow a folder."""
    first, *rest = parts or [""]
    if rest and (first == "**" or not local_glob.has_magic(first)):
        yield from _linked(folder if first == "**" else join(folder, first), rest)
        if first != "**":
            return
    with contextlib.suppress(FileNotFoundError):
        for name, size in list_sizes(folder).items():
            if fnmatch.fnmatchcase(name, first):
                if not rest:
                    yield join(folder, name), size is None
                if size is None and (rest or first == "**"):
                    yield from _linked(join(folder, name), parts if first == "**" else rest)


def open_stream(url: str, expected: Entry) -> BinaryIO:
    """Returns the content of `url`, which is fetched as it is read.

    The stream ends only after the last byte of the version that `expected` describes.
    """
    stored = _as_file(_whole(url, expected))
    return _as_file(_decoded(url, stored)) if expected.is_gzipped else stored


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
    """Non-empty blocks as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest, self._position = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._position += size
        return size

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._blocks = iter(())  # A generator that is dropped ends its request.
        super().close()


def _as_file(blocks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Stream(_with_head(blocks)))


def _with_head(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Joins the first blocks, so that one `peek` is enough to tell the kind of a file."""
    head = b""
    while len(head) < _HEAD_SIZE and (block := next(blocks, b"")):
        head += block
    yield from itertools.chain(filter(None, [head]), blocks)


def _decoded(url: str, stored: io.BufferedReader) -> Iterator[bytes]:
    """Undoes `Content-Encoding: gzip`, unless it only describes a file whose name says the same."""
    try:
        is_named = without_query(url).lower().endswith((".gz", ".tgz", ".gzip"))
        inside = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(stored.peek(), 2)
        with stored if is_named and inside != b"\x1f\x8b" else gzip.open(stored) as file:
            yield from iter(lambda: file.read(_STREAM_BLOCK), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise core.DataError(
            f"{url} has Content-Encoding: gzip, but is not valid gzip ({error}). Upload it again."
        ) from None


def _whole(url: str, expected: Entry) -> Generator[bytes, None, None]:
    """Yields the stored bytes in non-empty blocks, and resumes the download after a failure."""
    changed = core.FileChangedError(f"{url} changed while it was being downloaded. Try again.")

    def require_unchanged() -> None:
        if entry(url) != expected:
            raise changed

    done, checksum, waits = 0, 0, iter(_stores.RETRY_SECONDS)
    while True:
        # Without a version, only the bytes themselves show that a new request gets the same file.
        # Without a size, they may have been decoded, and cannot be asked for by their offset.
        at, again = done if expected.version and expected.size >= 0 else 0, 0
        try:
            for block in _blocks(url, at, expected):
                seen, new = block[: done - at], block[done - at :]
                at, again = at + len(block), zlib.crc32(seen, again)
                if seen and at >= done and again != checksum and not expected.version:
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


def _blocks(url: str, start: int, expected: Entry) -> Iterator[bytes]:
    if start != expected.size and (resource := Resource.at(url)):
        yield from resource.blocks(start, gzipped=expected.is_gzipped)
        return
    store, path = connect(url, as_stored=expected.is_gzipped)
    # The first request is small, since some callers read only the start of the file.
    length = _STREAM_BLOCK
    while start < expected.size:
        stop = min(start + length, expected.size)
        if not (block := store.cat_file(path, start=start, end=stop, **_stores.exactly(store))):
            return
        yield block
        start, length = start + len(block), _RANGE_BLOCK
