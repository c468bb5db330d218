"""Requests to web servers, which include the Hugging Face Hub.

They use fsspec's session and options, but not its requests, which hide the status and the headers, and
re-quote the URL.
"""

import contextlib
import html
import logging
import math
import re
import time
import urllib.parse
from collections.abc import Callable, Generator, Sequence
from typing import Any

from feedline import core
from feedline.storage import _stores
from feedline.storage._urls import is_http

_BLOCK = 1 << 20

# Last-Modified, and many an ETag, count whole seconds. So a file that was written in this very second
# can change again unnoticed, and is not read until the second is over.
_CLOCK_STEP = 1.02

_LINK = re.compile(r"""<a\s(?:[^>]*?\s)?href=["']([^"']+)""", re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(?:(\d+)|\*)", re.IGNORECASE)

_LOG = logging.getLogger("feedline.storage")

# The Hub's driver has an instance for each thread, and each would ask whether a repository exists.
_hubs: dict[tuple[str, object], Any] = {}
_hubs_lock = core.ForkSafeLock()


class Resource:
    """A file or a folder on a web server.

    Args:
        url: Its name, as `as_path` gives it.
        store: fsspec's file system for web servers.
        address: Where requests go, with any credentials.
        headers: Those to send beside the user's.
    """

    def __init__(self, url: str, store: Any, address: str, headers: dict[str, str]) -> None:
        self._url, self._store, self._address = url, store, _as_given(address)
        if not self._address:
            raise core.ArgumentError(f"{url} is not a valid URL. Check its host and its port.")
        self._headers = {**store.kwargs.get("headers", {}), **headers}

    @classmethod
    def at(cls, url: str) -> "Resource | None":
        """Returns what is at a URL, unless it must be read through another driver."""
        if is_http(url):
            return cls(url, *_stores.connect(url), {})
        if _stores.scheme(url) != "hf":
            return None
        # The driver's own reads use the Hub's API, which allows an anonymous user few calls.
        store, path = _stores.connect(url)
        with _hubs_lock:
            store = _hubs.setdefault((store.endpoint, store.token), store)
            try:
                found = _stores.retrying(url, lambda: store.resolve_path(path))
            except FileNotFoundError:
                store.invalidate_cache()  # The user may yet log in.
                raise
        if not getattr(found, "path_in_repo", None):
            return None
        hub: Any = core.require("huggingface_hub", f"Reading {url}")
        address = hub.hf_hub_url(
            found.repo_id,
            found.path_in_repo,
            repo_type=found.repo_type,
            revision=found.revision,
            endpoint=store.endpoint,
        )
        headers = hub.utils.build_hf_headers(token=store.token)
        return cls(url, _stores.connect(address)[0], address, headers)

    def info(self) -> dict[str, Any]:
        """Returns what fsspec's `info` would, with the `contentEncoding`."""
        response = self._run(self._describe)
        age = -_stores.seconds_until(response.headers.get("Last-Modified"))
        if 0 <= age < _CLOCK_STEP:
            time.sleep(_CLOCK_STEP - age)
            response = self._run(self._describe)
        marks = ("ETag", "Last-Modified", "Content-MD5", "Digest")
        # Google Cloud unpacks such a file for a client that has not asked for gzip.
        unpacked = response.headers.get("x-goog-stored-content-encoding") == "gzip"
        return {name: response.headers.get(name) for name in marks} | {
            "type": "directory" if response.url.path.endswith("/") else "file",
            "size": None if unpacked else _size(response),
            "contentEncoding": "gzip" if unpacked else _encoding(response),
        }

    def links(self) -> dict[str, int | None]:
        """Returns the names that a folder's page links to in it, with None for a folder and -1 for a file."""

        async def read() -> tuple[str, str]:
            async with await self._ask("GET", decode=True) as response:
                is_page = response.headers.get("Content-Type", "text/html").startswith("text/html")
                return str(response.url), await response.text(errors="ignore") if is_page else ""

        base, page = self._run(read)
        folder, names = urllib.parse.urlsplit(base), {}
        for link in _LINK.findall(page):
            with contextlib.suppress(ValueError):
                found = urllib.parse.urlsplit(urllib.parse.urljoin(base, html.unescape(link)))
                above, _, name = found.path.removesuffix("/").rpartition("/")
                inside = urllib.parse.unquote(f"{above}/") == urllib.parse.unquote(folder.path)
                if name and inside and found.hostname == folder.hostname:
                    names[name] = None if found.path.endswith("/") else -1
        return names

    def blocks(self, start: int, *, gzipped: bool) -> Generator[bytes, None, None]:
        """Yields the content from `start` on, whether or not the server honours a range.

        If the file is `gzipped`, that encoding is not undone.
        """
        span, accept = f"{start}-" if start else None, "gzip" if gzipped else "identity"
        response = self._run(lambda: self._ask("GET", span, accept=accept, decode=not gzipped))
        try:
            if response.status == 416:
                return
            if (unwanted := start - (_part(response) or [0])[0]) < 0:
                raise _stores.IncompleteError(f"the answer starts after byte {start:,}")
            while block := self._run(response.content.read, _BLOCK):
                if len(block) > unwanted:
                    yield block[unwanted:]
                unwanted = max(0, unwanted - len(block))
        finally:
            self._store.loop.call_soon_threadsafe(response.close)

    async def _range(self, start: int, stop: int) -> bytes | None:
        async with await self._ask("GET", f"{start}-{stop - 1}") as response:
            if response.status == 416:
                return b""
            size = _size(response)
            if _encoding(response) or _part(response) != (start, min(stop, size or math.inf)):
                return None  # The answer, which may be the whole file, is not read.
            return bytes(await response.read())

    async def _describe(self) -> Any:
        # A signature may be for GET alone, and some servers answer HEAD with an error or no size.
        try:
            async with await self._ask("HEAD") as response:
                if _size(response) is not None:
                    return response
        except Exception as error:
            if _stores.status_of(error) in (None, *_stores.BUSY):
                raise
        async with await self._ask("GET", "0-0") as response:
            if response.status != 416:
                return response
        async with await self._ask("GET") as response:  # The file is empty.
            return response

    async def _ask(
        self,
        method: str,
        span: str | None = None,
        *,
        accept: str = "identity",
        decode: bool = False,
    ) -> Any:
        _LOG.debug("%s %s %s", method, self._url, span or "")
        headers = self._headers | {"Accept-Encoding": accept}
        headers |= {"Range": f"bytes={span}"} if span else {}
        options = self._store.kwargs | {"headers": headers, "auto_decompress": decode}
        session = await self._store.set_session()
        response = await session.request(method, self._address, **options)
        if not (span and response.status == 416):
            response.raise_for_status()
        return response

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        sync = core.require("fsspec.asyn", "Reading a URL").sync
        return sync(self._store.loop, function, *arguments)


def read_ranges(parts: Sequence[tuple[Resource, int, int]]) -> list[bytes | Exception | None]:
    """Returns the bytes of each range or its error, or None where the server sends something else."""
    import asyncio  # Slow to import.

    async def read() -> Any:
        requests = (resource._range(start, stop) for resource, start, stop in parts)
        return await asyncio.gather(*requests, return_exceptions=True)

    return list(parts[0][0]._run(read))


def _as_given(address: str) -> Any:
    """Returns a URL whose escapes stay as they are, since a signature covers them. None if it is invalid."""
    yarl = core.require("yarl", "Reading a URL")  # It comes with aiohttp.
    with contextlib.suppress(ValueError):
        plain, (_, _, path, query, _) = yarl.URL(address), urllib.parse.urlsplit(address)
        rest = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", f"{path}?{query}" if query else path)
        rest = urllib.parse.quote(rest, safe="%/?:@!$&'()*+,;=")
        return yarl.URL(f"{plain.scheme}://{plain.raw_authority}{rest}", encoded=True)
    return None


def _part(response: Any) -> tuple[int, int] | None:
    """Returns the start and the stop of the part that an answer holds, if it holds only one."""
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2]) + 1) if found and response.status == 206 else None


def _size(response: Any) -> int | None:
    """Returns the size of the whole file."""
    if response.status != 206:
        return response.content_length  # type: ignore[no-any-return]
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    return int(found[3]) if found and found[3] else None


def _encoding(response: Any) -> str:
    return str(response.headers.get("Content-Encoding", "")).lower().replace("identity", "")
