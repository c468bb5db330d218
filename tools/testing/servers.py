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
from collections.abc import Collection, Iterator, Mapping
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
        listings: Whether folders are listed. If not, S3 also answers 403 for a missing file.
        heads: Whether HEAD requests are allowed, which they are not by a signature for GET.
        headers: Further headers of a fault's answer, such as `Retry-After`.
        redirects: For a base name, the `Location` to which it has moved.
        gzipped: The base names that are sent with `Content-Encoding: gzip`.
        requests: The method and the target of each request so far.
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
        self.sizes = self.listings = self.heads = True
        self.headers: dict[str, str] = {}
        self.redirects: dict[str, str] = {}
        self.gzipped: Collection[str] = ()
        self.requests: list[str] = []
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

    @property
    def _name(self) -> str:
        return urllib.parse.unquote(self.path.partition("?")[0]).rpartition("/")[2]

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        self.server.requests.append(f"{self.command} {self.path}")
        known = self.server.credentials in f"{self.path} {self.headers['Authorization']}"
        if location := self.server.redirects.get(self._name):
            self.answer_with(302, {"Location": location})
        elif not known or not (self.server.heads or self.command != "HEAD"):
            self.answer_with(403)
        else:
            return True
        return False

    def do_GET(self) -> None:
        self.server.downloads[self._name] += 1
        fault = faults.pop(0) if (faults := self.server.faults[self._name]) else None
        self._cut = fault == "cut"
        if isinstance(fault, int):
            self.answer_with(fault, self.server.headers)
        elif fault != "reset":
            self.answer()

    def answer_with(self, status: int, headers: Mapping[str, str] = {}, body: bytes = b"") -> None:
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(body))}.items():
            super().send_header(*header)
        super().end_headers()
        self.wfile.write(body)

    def end_headers(self) -> None:
        # Google's JSON API has the metadata under the same name.
        if self._name in self.server.gzipped and not self.path.startswith("/storage/"):
            super().send_header("Content-Encoding", "gzip")
        super().end_headers()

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
        self.send_header("Last-Modified", self.date_time_string(int(path.stat().st_mtime)))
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
    """Passes requests on to one port: a bucket's emulator, which has no faults of its own, or an origin."""

    def __init__(self, port: int, *args: Any) -> None:
        self._port = port
        super().__init__(*args)

    def do_HEAD(self) -> None:
        self.answer()

    do_POST = do_PUT = do_PATCH = do_HEAD  # noqa: N815
    send_header = http.server.BaseHTTPRequestHandler.send_header

    def answer(self) -> None:
        if self.headers.get("Expect"):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            del self.headers["Expect"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            target = re.sub("^http://[^/]*", "", self.path)  # A proxy is sent the whole URL.
            upstream.request(self.command, target, body, dict(self.headers))
            response = upstream.getresponse()
            if not self.server.listings and (response.status == 404 or "list-type=" in target):
                self.answer_with(403)
                return
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.copyfile(response, self.wfile)


class _Hub(_Files):
    """The few calls with which Hugging Face's client lists and reads the repository `me/data`."""

    def translate_path(self, path: str) -> str:
        return super().translate_path(re.sub(".*?/(resolve|tree)/main", "/", path))

    def send_head(self) -> Any:
        is_folder = os.path.isdir(self.translate_path(self.path))
        return self.send_error(404) if is_folder else super().send_head()

    def do_POST(self) -> None:
        form = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._describe(filter(Path.exists, (Path(self.directory, name) for name in form["paths"])))

    def answer(self) -> None:
        if not self.path.startswith("/api/"):
            super().answer()
        elif not self.path.startswith("/api/datasets/me/data"):
            self.answer_with(404, {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" not in self.path:
            self.answer_with(200, body=b'{"id": "me/data"}')
        elif (folder := Path(self.translate_path(self.path))).is_dir():
            self._describe(folder.glob("**/*" if "recursive=true" in self.path.lower() else "*"))
        else:
            self.answer_with(404, {"X-Error-Code": "EntryNotFound"})

    def _describe(self, paths: Iterator[Path]) -> None:
        found = [
            {
                "type": "file" if path.is_file() else "directory",
                "path": os.path.relpath(path, self.directory),
                "size": path.stat().st_size,
                "oid": hashlib.sha1(path.read_bytes() if path.is_file() else b"").hexdigest(),
            }
            for path in paths
        ]
        self.answer_with(200, body=json.dumps(found).encode())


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
def proxy_to(origin: Server) -> Iterator[Server]:
    """Sets `http_proxy` to a proxy that reaches only this server."""
    with _serving(functools.partial(_Relay, origin.server_port)) as proxy:
        os.environ.update(http_proxy=proxy.url, no_proxy="", NO_PROXY="")
        yield proxy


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
def gcs_server(folder: Path, gzipped: Collection[str] = ()) -> Iterator[Server]:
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
        for name in gzipped:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as patch:
                body, kind = b'{"contentEncoding": "gzip"}', {"Content-Type": "application/json"}
                patch.request("PATCH", f"/storage/v1/b/{bucket}/o/{name}", body, kind)
                assert patch.getresponse().status == 200
        server.gzipped = gzipped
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
