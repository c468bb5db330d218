"""Files behind URLs, through fsspec, with retries and with a check that they arrive whole."""

import errno
import io
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO, NamedTuple, TypeVar

from feedline import core

_T = TypeVar("_T")

# The waits between tries. A try that brings new bytes starts them again.
RETRY_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)

_SILENCE_SECONDS = 60
_STREAM_BLOCK = 1 << 20
_RANGE_BLOCK = 16 << 20

# Where each store puts what changes with a file's content.
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "created")
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}


class Entry(NamedTuple):
    """What a store says of a URL. `size` is -1 if it does not say."""

    is_folder: bool
    size: int
    version: str


def is_http(url: str) -> bool:
    """Whether `url` is on a plain web server, which may not list its folders."""
    return url.lower().startswith(("http://", "https://"))


def entry(url: str) -> Entry:
    """Asks the store about `url`."""
    store, path = _connect(url)
    found = _retrying(lambda: store.info(path))
    size = found.get("size")
    is_folder = found["type"] == "directory" or (
        is_http(url) and found.get("url", url).endswith("/")
    )
    version = repr([str(found[key]) for key in _VERSION_KEYS if key in found])
    return Entry(is_folder, -1 if size is None else size, version)


def list_folder(url: str) -> dict[str, bool]:
    """Returns the names in a folder, and whether each is a folder."""
    store, path = _connect(url.rstrip("/") + "/")
    entries = _retrying(lambda: store.ls(path, detail=True))
    inside = [found for found in entries if found["name"].strip("/") != path.strip("/")]
    return {
        found["name"].rstrip("/").rpartition("/")[2]: found["type"] == "directory"
        for found in inside
        if "?" not in found["name"] or not is_http(url)  # A listing's links that sort it.
    }


def glob(pattern: str) -> dict[str, bool]:
    """Returns the URLs that match, and whether each is a folder."""
    store, path = _connect(pattern)
    found = _retrying(lambda: store.glob(path, detail=True))
    prefix = pattern.removesuffix(path) if pattern.endswith(path) else None
    return {
        store.unstrip_protocol(name) if prefix is None else prefix + name: info["type"] != "file"
        for name, info in found.items()
    }


def open_stream(url: str, expected: Entry) -> BinaryIO:
    """Returns the content of `url`, which is fetched as it is read.

    The stream ends only after the last byte of the version that `expected` describes.
    """
    return io.BufferedReader(_Stream(_whole(url, expected)))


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
    """Yields blocks that are never empty, and after a failure goes on from where it was."""

    def require_unchanged() -> None:
        if entry(url) != expected:
            raise core.FileChangedError(f"{url} changed while it was being downloaded. Try again.")

    done, waits = 0, iter(RETRY_SECONDS)
    while True:
        try:
            for block in (_streamed if is_http(url) else _ranges)(url, done, expected.size):
                done, waits = done + len(block), iter(RETRY_SECONDS)
                yield block
            if expected.size not in (-1, done):
                raise ConnectionError(f"{done:,} bytes arrived, not {expected.size:,}")
            break
        except Exception as error:
            _wait_or_raise(error, waits)
            require_unchanged()
    require_unchanged()


def _ranges(url: str, start: int, size: int) -> Iterator[bytes]:
    store, path = _connect(url)
    # The first is small, for those who only look at the start.
    length = _STREAM_BLOCK
    while start < size:
        block = store.cat_file(path, start=start, end=min(start + length, size))
        if not block:
            return
        yield block
        start, length = start + len(block), _RANGE_BLOCK


def _streamed(url: str, start: int, size: int) -> Iterator[bytes]:
    if start == size:
        return
    store, path = _connect(url)
    headers = {**store.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with store.open(path, block_size=0, size=size, headers=headers) as response:
        # A server that knows no ranges starts at the beginning again.
        unwanted = 0 if response.r.status == 206 else start
        while block := response.read(_STREAM_BLOCK):
            if len(block) > unwanted:
                yield block[unwanted:]
            unwanted = max(0, unwanted - len(block))


def _connect(url: str) -> tuple[Any, str]:
    """Returns fsspec's file system for `url`, and the path within it."""
    fsspec = core.require("fsspec", f"Reading {url}")
    scheme = url.partition("://")[0].lower()
    if driver := _DRIVERS.get(scheme):
        core.require(driver, f"Reading {url}")
    options = _http_options(fsspec, url) if is_http(url) else {}
    try:
        store, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        raise core.MissingDependencyError(f"Cannot read {url}: {error}") from error
    except ValueError as error:
        raise core.ArgumentError(f"Cannot read {url}: {error}.") from error
    store.invalidate_cache()  # A remembered listing would hide a changed file.
    return store, path


def _http_options(fsspec: Any, url: str) -> dict[str, Any]:
    """Lets a transfer take as long as it makes progress, where aiohttp would stop it at 5 minutes."""
    aiohttp = core.require("aiohttp", f"Reading {url}")
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    options = {"timeout": timeout}
    for scheme in ("http", "https"):  # The user's own settings win.
        options |= fsspec.config.conf.get(scheme, {}).get("client_kwargs", {})
    return {"client_kwargs": options}


def _retrying(request: Callable[[], _T]) -> _T:
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            return request()
        except Exception as error:
            _wait_or_raise(error, waits)


def _wait_or_raise(error: Exception, waits: Iterator[float]) -> None:
    """Waits if another try may help, and otherwise raises the OSError that fits."""
    if isinstance(error, core.FeedlineError):
        raise error
    # fsspec reports any failure of a web server as a missing file.
    hidden = isinstance(error, FileNotFoundError) and is_http(str(error)) and error.__cause__
    cause = hidden or error
    status = getattr(cause, "status", None) or getattr(cause, "code", None)
    if isinstance(cause, FileNotFoundError) or status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory") from error
    name = type(cause).__name__
    if isinstance(cause, PermissionError) or status in (401, 403) or "Credentials" in name:
        raise PermissionError(errno.EACCES, f"access was refused ({cause})") from error
    if (seconds := next(waits, None)) is None:
        tries = len(RETRY_SECONDS) + 1
        raise OSError(f"{tries} tries failed, the last with {name}: {cause}") from error
    time.sleep(seconds)
