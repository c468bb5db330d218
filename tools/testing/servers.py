"""Servers on loopback that fail on request."""

import collections
import contextlib
import functools
import http.client
import http.server
import importlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias
from unittest import mock

Fault: TypeAlias = Literal["cut", "reset"] | int
"""Half of the content and then silence, no answer at all, or this status."""


class Server(http.server.ThreadingHTTPServer):
    """What both servers offer to a test.

    Attributes:
        url: Where the folder's content is.
        downloads: The number of GET requests for each base name.
        faults: For each base name, what goes wrong with its next GET requests.
        sizes: Whether answers give their length.
        listings: Whether folders are listed.
    """

    daemon_threads = True

    def __init__(self, handler: Any) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads: collections.Counter[str] = collections.Counter()
        self.faults: dict[str, list[Fault]] = collections.defaultdict(list)
        self.sizes = self.listings = True

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stays quiet about clients that hang up."""


class _Files(http.server.SimpleHTTPRequestHandler):
    server: Server
    _cut = False

    def do_GET(self) -> None:
        name = self.path.rpartition("/")[2]
        self.server.downloads[name] += 1
        fault = self.server.faults[name].pop(0) if self.server.faults[name] else None
        self._cut = fault == "cut"
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "reset":
            self.answer()

    def answer(self) -> None:
        super().do_GET()

    def copyfile(self, source: Any, outputfile: Any) -> None:
        content = source.read()
        outputfile.write(content[: len(content) // 2] if self._cut else content)

    def send_header(self, keyword: str, value: str) -> None:
        if self.server.sizes or keyword != "Content-Length":
            super().send_header(keyword, value)

    def list_directory(self, path: Any) -> Any:
        return super().list_directory(path) if self.server.listings else self.send_error(404)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Relay(_Files):
    """Passes requests on to the S3 server, which has no faults of its own."""

    def __init__(self, port: int, *args: Any) -> None:
        self._port = port
        super().__init__(*args)

    def do_HEAD(self) -> None:
        self.answer()

    def answer(self) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            upstream.request(self.command, self.path, headers=dict(self.headers))
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.copyfile(response, self.wfile)


@contextlib.contextmanager
def _serving(handler: Any) -> Iterator[Server]:
    with Server(handler) as server, mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def http_server(folder: Path) -> contextlib.AbstractContextManager[Server]:
    """Serves a folder. Like Python's own server, it knows no ranges."""
    return _serving(functools.partial(_Files, directory=os.fspath(folder)))


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[Server]:
    """Serves a copy of a folder as an S3 bucket, through moto, and points fsspec at it."""
    fsspec = importlib.import_module("fsspec")
    moto = importlib.import_module("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    port, bucket = moto.get_host_and_port()[1], f"data-{os.urandom(4).hex()}"
    # With keys and an address given, the client asks no metadata service for them.
    options = {"key": "test", "secret": "test", "client_kwargs": {"region_name": "us-east-1"}}
    try:
        with _serving(functools.partial(_Relay, port)) as server:
            store = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{port}", **options)
            store.call_s3("create_bucket", Bucket=bucket)
            for path in filter(Path.is_file, folder.rglob("*")):
                store.pipe_file(f"{bucket}/{path.relative_to(folder)}", path.read_bytes())
            with mock.patch.dict(fsspec.config.conf, s3={"endpoint_url": server.url, **options}):
                server.url = f"s3://{bucket}"
                yield server
    finally:
        moto.stop()
