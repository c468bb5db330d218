"""Servers on loopback that fail on request."""

import collections
import contextlib
import functools
import hashlib
import http.client
import http.server
import importlib
import io
import json
import os
import re
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias
from unittest import mock

from feedline.tools.testing._network import free_addresses

Fault: TypeAlias = Literal["cut", "reset"] | int
"""How a request fails: "cut" sends half of the content, "reset" sends nothing, and an int is a status."""


class Server(http.server.ThreadingHTTPServer):
    """A server whose attributes let a test inject faults and count requests.

    Attributes:
        url: Where the folder's content is.
        downloads: The number of GET requests for each base name.
        faults: For each base name, what goes wrong with its next GET requests.
        sizes: Whether answers give their length.
        listings: Whether folders are listed.
        ranges: Whether the web server sends parts of files. The others always do.
        validator: The header by which the web server tells a file's versions apart, if any.
        credentials: If set, text that a request must have in its query or its Authorization header.
        sent: The bytes of content in all answers so far.
        options: The `storage_options` that reach it.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler: Any) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads: collections.Counter[str] = collections.Counter()
        self.faults: dict[str, list[Fault]] = collections.defaultdict(list)
        self.sizes = self.listings = True
        self.ranges = False
        self.validator: Literal["ETag", "Last-Modified"] | None = "ETag"
        self.credentials = ""
        self.sent = 0
        self.options: dict[str, Any] = {}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stays quiet about clients that hang up."""


class _Files(http.server.SimpleHTTPRequestHandler):
    server: Server
    _cut = False

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        if parsed and self.server.credentials not in f"{self.path} {self.headers['Authorization']}":
            self.send_error(403)
            return False
        return parsed

    def do_GET(self) -> None:
        name = urllib.parse.unquote(self.path.partition("?")[0]).rpartition("/")[2]
        self.server.downloads[name] += 1
        fault = self.server.faults[name].pop(0) if self.server.faults[name] else None
        self._cut = fault == "cut"
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "reset":
            self.answer()

    def answer(self) -> None:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        path = Path(self.translate_path(self.path))
        if not (self.server.ranges and wanted and path.is_file()):
            super().do_GET()
            return
        size = path.stat().st_size
        start, stop = int(wanted[1]), min(int(wanted[2] or size) + 1, size)
        if start >= size:
            self.send_error(416)
            return
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with path.open("rb") as file:
            self.copyfile(io.BytesIO(os.pread(file.fileno(), stop - start, start)), self.wfile)

    def copyfile(self, source: Any, outputfile: Any) -> None:
        content = source.read()
        self.server.sent += len(content)
        outputfile.write(content[: len(content) // 2] if self._cut else content)

    def send_header(self, keyword: str, value: str) -> None:
        if keyword == "Last-Modified" and self.server.validator == "ETag":
            keyword, value = "ETag", f'"{os.stat(self.translate_path(self.path)).st_ctime_ns}"'
        wanted = {"Content-Length": self.server.sizes, "Last-Modified": self.server.validator}
        if wanted.get(keyword, True):
            super().send_header(keyword, value)

    def list_directory(self, path: Any) -> Any:
        return super().list_directory(path) if self.server.listings else self.send_error(404)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Relay(_Files):
    """Passes requests on to a bucket's emulator, which has no faults of its own."""

    def __init__(self, port: int, *args: Any) -> None:
        self._port = port
        super().__init__(*args)

    def do_HEAD(self) -> None:
        self.answer()

    do_POST = do_PUT = do_HEAD  # noqa: N815
    send_header = http.server.BaseHTTPRequestHandler.send_header

    def answer(self) -> None:
        if self.headers.get("Expect"):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            del self.headers["Expect"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.copyfile(response, self.wfile)


class _Hub(_Files):
    """The few calls with which Hugging Face's client lists and reads the repository `me/data`."""

    def translate_path(self, path: str) -> str:
        return super().translate_path(re.sub(".*?/(resolve|tree)/main", "/", path))

    def answer(self) -> None:
        if not self.path.startswith("/api/"):
            super().answer()
            return
        found: Any = {"id": "me/data"}
        if "/tree/" in self.path:
            found = [
                {
                    "type": "file" if path.is_file() else "directory",
                    "path": os.path.relpath(path, self.directory),
                    "size": path.stat().st_size,
                    "oid": hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest(),
                }
                for path in Path(self.translate_path(self.path)).iterdir()
            ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(found).encode())


@contextlib.contextmanager
def _serving(handler: Any) -> Iterator[Server]:
    with Server(handler) as server, mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def http_server(folder: Path, *, ranges: bool = False) -> Iterator[Server]:
    """Serves a folder. Like Python's own server, it ignores range requests by default."""
    with _serving(functools.partial(_Files, directory=os.fspath(folder))) as server:
        server.ranges = ranges
        yield server


@contextlib.contextmanager
def hub_server(folder: Path) -> Iterator[Server]:
    """Serves a folder as a dataset on the Hugging Face Hub, and points fsspec at it."""
    fsspec, hub = map(importlib.import_module, ["fsspec", "huggingface_hub"])
    client = type(hub.get_session())
    with _serving(functools.partial(_Hub, directory=os.fspath(folder))) as server:
        endpoint, send = server.url, client.send

        def send_here(self: Any, request: Any, **options: Any) -> Any:
            assert str(request.url).startswith(f"{endpoint}/"), f"{request.url} is not the stand-in"
            return send(self, request, **options)

        server.ranges, server.url = True, "hf://datasets/me/data"
        with (
            mock.patch.dict(fsspec.config.conf, hf={"endpoint": endpoint, "token": False}),
            # With telemetry, or by any mistake, the client would ask the real Hub.
            mock.patch.object(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True),
            mock.patch.object(client, "send", send_here),
        ):
            yield server


@contextlib.contextmanager
def gcs_server(folder: Path) -> Iterator[Server]:
    """Serves a copy of a folder as a Google Cloud Storage bucket, which only `options` reach."""
    port, bucket = int(free_addresses(1)[0].partition(":")[2]), f"data-{os.urandom(4).hex()}"
    emulator = importlib.import_module("gcp_storage_emulator.server")
    nowhere = f"http://{free_addresses(1)[0]}"
    with (
        emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket),
        _serving(functools.partial(_Relay, port)) as server,
        # Without `options`, a client then fails on loopback and never contacts a metadata service.
        mock.patch.dict(os.environ, NO_GCE_CHECK="true", STORAGE_EMULATOR_HOST=nowhere),
    ):
        for path in filter(Path.is_file, folder.rglob("*")):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as upload:
                target = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={path.relative_to(folder)}"
                upload.request(
                    "POST", target, path.read_bytes(), {"Content-Type": "application/octet-stream"}
                )
                assert upload.getresponse().status == 200
        server.options, server.url = {"anon": True, "endpoint_url": server.url}, f"gs://{bucket}"
        yield server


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
