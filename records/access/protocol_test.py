"""What stores and web servers really do: limits, signatures, encodings and hidden listings."""

import asyncio
import email.utils
import gzip
import http.server
import json
import os
import threading
import time
import types
import urllib.request

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from gcp_storage_emulator.handlers import objects

from feedline import core, records, storage
from feedline.tools.testing import servers
from feedline.tools.testing.record_files import write_records

pytestmark = pytest.mark.usefixtures("cache_dir")

ROWS = [bytes([n % 256]) * 1000 for n in range(2000)]
SCATTERED = list(range(7, 2000, 125))


def read(url, server=None):
    return storage.read_bytes(storage.as_path(url, server and server.options), 1 << 30)


def rows(source, indices):
    return source.read(indices).tolist()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that feedline would have waited."""
    found, sleep = [], asyncio.sleep
    clock = types.SimpleNamespace(sleep=found.append, time=time.time)
    monkeypatch.setattr("feedline.storage._stores.time", clock)
    monkeypatch.setattr(asyncio, "sleep", lambda *_: sleep(0))  # The drivers' own waits.
    return found


@pytest.fixture
def indexed(tmp_path):
    records.write_index(write_records(tmp_path / "data/shard", ROWS), schemas=False)
    return tmp_path


@pytest.fixture
def parts(tmp_path):
    for number in range(2):
        write_records(tmp_path / f"data/part-0000{number}-of-00002", [b"%d" % number])
    return tmp_path


def test_files_on_the_hub_cost_few_calls_of_its_api(tmp_path):
    for number in range(50):
        write_records(tmp_path / f"data/{number:02}", [b"%d" % number])
    with servers.hub_server(tmp_path) as server:
        for pattern in ("data", "d*/*", [f"data/{number:02}" for number in range(50)]):
            names = [pattern] if isinstance(pattern, str) else pattern
            source = records.RecordSource([f"{server.url}/{name}" for name in names])
            assert rows(source, range(50)) == [b"%d" % number for number in range(50)]
        assert sum("/api/" in request for request in server.requests) < 10
        assert storage.list_folder(server.url) == {"data": True}
        for missing in (f"{server.url}/other", "hf://datasets/me/none/file"):
            assert storage.kind(missing) is None
        write_records(tmp_path / "other/new", [b"new"])
        assert [*records.iterate(f"{server.url}/other")] == [b"new"]


def test_records_on_the_hub_are_fetched_alone(indexed, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1MB")  # Or the small shard is soon downloaded.
    with servers.hub_server(indexed) as server:
        source = records.RecordSource(f"{server.url}/data")
        assert rows(source, SCATTERED) == [ROWS[n] for n in SCATTERED]
        assert server.sent < 30_000


def test_the_hub_gets_the_users_token(indexed):
    with servers.hub_server(indexed) as server:
        server.credentials = "Bearer hf_test"
        source = records.RecordSource(f"{server.url}/data", storage_options={"token": "hf_test"})
        assert rows(source, [5]) == [ROWS[5]]


def test_a_driver_of_buffered_files_does_not_read_ahead(indexed, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1MB")
    fetched = []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(LocalFileSystem().cat_file(self.path, start, end))
            return fetched[-1]

    class Buffered(fsspec.AbstractFileSystem):
        protocol, ls = "buffered", LocalFileSystem().ls

        def _open(self, path, cache_type="readahead", **_):
            return File(self, path, cache_type=cache_type)

    fsspec.register_implementation("buffered", Buffered, clobber=True)
    source = records.RecordSource(f"buffered://{indexed}/data/shard")
    assert rows(source, SCATTERED) == [ROWS[n] for n in SCATTERED]
    assert sum(map(len, fetched)) < 30_000


def test_a_bucket_that_may_not_be_listed(parts):
    with servers.s3_server(parts) as server:
        server.listings = False
        assert rows(records.RecordSource(f"{server.url}/data/part@2"), [0, 1]) == [b"0", b"1"]
        with pytest.raises(core.NotFoundError):
            read(f"{server.url}/data/labels.txt")
        for pattern in ("data", "data/typo", "data/part-*", "data/part@*", "data/part@3"):
            with pytest.raises(PermissionError, match="access was refused"):
                len(records.RecordSource(f"{server.url}/{pattern}"))


def test_a_forbidden_file_in_a_listed_bucket_is_not_taken_for_a_missing_one(parts):
    with servers.s3_server(parts) as server:
        server.heads = False
        with pytest.raises(PermissionError) as caught:
            storage.kind(f"{server.url}/data/part-00000-of-00002")
        assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize(
    "serve", [servers.http_server, servers.hub_server, servers.s3_server, servers.gcs_server]
)
def test_requests_go_through_the_proxy(parts, serve):
    with serve(parts) as server, servers.proxy_to(server) as proxy:
        url = f"{server.url}/data/part-00001-of-00002"
        assert [*records.iterate(url, storage_options=server.options)] == [b"1"]
        # A request that the driver has given up may not have reached the server yet.
        assert 0 < server.downloads["part-00001-of-00002"] <= proxy.downloads["part-00001-of-00002"]


def test_no_proxy_exempts_a_host(parts):
    with servers.http_server(parts) as server, servers.proxy_to(server) as proxy:
        os.environ["no_proxy"] = "127.0.0.1"
        assert [*records.iterate(f"{server.url}/data")] == [b"0", b"1"]
        assert not proxy.requests


@pytest.mark.parametrize("form", ["seconds", "date", "RateLimit"])
def test_a_busy_server_gets_the_time_that_it_asks_for(indexed, waits, form):
    with servers.http_server(indexed, ranges=True) as server:
        source = records.RecordSource(f"{server.url}/data")
        rows(source, [0])
        later = email.utils.formatdate(time.time() + 300, usegmt=True)
        server.headers = {
            "seconds": {"Retry-After": "300"},
            "date": {"Retry-After": later},
            "RateLimit": {"RateLimit": '"resolvers";r=0;t=300'},
        }[form]
        server.faults["shard"] = [429]
        assert rows(source, [1]) == [ROWS[1]]
        server.faults["shard"] = [503]
        assert [*records.iterate(f"{server.url}/data")] == ROWS
        assert waits == [pytest.approx(300, abs=100)] * 2
        server.faults["shard"], server.headers = [429], {"Retry-After": "86400"}
        with pytest.raises(core.StorageError, match="try again in 86,400 seconds"):
            rows(source, [2])


@pytest.mark.parametrize("serve", [servers.http_server, servers.s3_server])
def test_a_store_that_stays_busy_is_given_a_minute(parts, waits, serve):
    name = "part-00000-of-00002"
    with serve(parts) as server:
        server.faults[name] = [503] * 999
        with pytest.raises(core.StorageError, match="7 tries failed"):
            read(f"{server.url}/data/{name}")
        assert sum(waits) > 60
        server.faults[name] = [503] * (server.downloads[name] // 2)
        assert [*records.iterate(f"{server.url}/data/{name}")] == [b"0"]


def test_a_server_that_stops_honouring_ranges_is_downloaded_from(indexed, cache_dir):
    with servers.http_server(indexed, ranges=True) as server:
        source = records.RecordSource(f"{server.url}/data")
        rows(source, [0])
        server.ranges = False
        assert rows(source, [999, 5]) == [ROWS[999], ROWS[5]]
        assert rows(source, [1]) == [ROWS[1]]
        assert [*cache_dir.rglob("*.copy")]
        server.credentials = "others"
        assert rows(source, range(2000)) == ROWS


def test_overlapping_ranges_come_from_one_download(tmp_path):
    (tmp_path / "file").write_bytes(content := os.urandom(10 << 20))
    spans = [(5, 9), (100, 5 << 20), (200, 6 << 20), (300, 400), (9 << 20, 10 << 20)]
    with servers.http_server(tmp_path) as server:
        ranges = [storage.Range(f"{server.url}/file", *span) for span in spans]
        found = storage.RangeReader().read(ranges)[0]
        assert [*map(bytes, found)] == [content[start:stop] for start, stop in spans]
        assert server.downloads["file"] == 2  # The first shows that ranges are ignored.


@pytest.mark.parametrize("name", ["signed", "redirected"])
def test_a_signature_for_get_arrives_as_it_was_given(indexed, name):
    with servers.http_server(indexed, ranges=True) as server:
        server.credentials = "/sh%61rd?X-Amz-Credential=a%2Fb%3A%7E&X-Amz-Signature=c%2Bd%3d"
        server.heads, server.redirects["moved"] = False, f"{server.url}/data{server.credentials}"
        url = server.redirects["moved"] if name == "signed" else f"{server.url}/moved"
        assert rows(records.RecordSource(url), [1999]) == ROWS[-1:]


@pytest.mark.parametrize("name", ["a b", "100%", "é[1]", "empty"])
def test_names_that_need_quoting(tmp_path, name):
    (tmp_path / name).write_bytes(content := b"" if name == "empty" else b"text")
    with servers.http_server(tmp_path, ranges=True) as server:
        server.heads = False
        (listed,) = storage.list_folder(server.url)
        assert read(f"{server.url}/{name}") == read(f"{server.url}/{listed}") == content


@pytest.mark.parametrize(
    "pattern", ["data", "data/", "data/part-*", "d*", "**", "**/*2", "data/part@2", "data/part@*"]
)
def test_a_folders_token_goes_with_every_file(parts, pattern):
    records.write_index(parts / "data")
    with servers.http_server(parts, ranges=True) as server:
        server.credentials = "?token=s3%2Fcret"
        source = records.RecordSource(f"{server.url}/{pattern}{server.credentials}")
        assert rows(source, range(len(source))) == [b"0", b"1"]
        assert server.downloads["feedline.index"]
        assert "cret" not in repr(source.paths)


@pytest.mark.parametrize(
    ("query", "downloads"),
    [
        ("X-Amz-Date={0}&X-Amz-Signature={0}&versionId=7", 1),
        ("X-Goog-Expires={0}&X-Goog-Signature={0}", 1),
        ("Expires={0}&Signature={0}&Key-Pair-Id=k", 1),
        ("sv=1&se={0}&sr=b&sig={0}", 1),
        ("X-Amz-Signature={0}&versionId={0}", 2),
        ("token={0}", 2),
    ],
)
def test_a_renewed_signature_keeps_the_copy(tmp_path, query, downloads):
    write_records(tmp_path / "shard.gz", [b"row"])
    with servers.http_server(tmp_path) as server:
        for turn in range(2):
            source = records.RecordSource(f"{server.url}/shard.gz?{query.format(turn)}")
            assert rows(source, [0]) == [b"row"]
        assert server.downloads["shard.gz"] == downloads


@pytest.mark.parametrize("store", ["web", "gcs"])
def test_a_content_encoding_is_undone_once(tmp_path, waits, store):
    text = os.urandom(1 << 20).hex().encode()
    once = gzip.compress(text, 1)
    shard = write_records(tmp_path / "shard", ROWS).read_bytes()
    stored = {"a.csv": once, "b.csv.gz": once, "c.csv.gz": gzip.compress(once, 1), "bad": text}
    stored["shard"] = gzip.compress(shard)
    for name, content in stored.items():
        (tmp_path / name).write_bytes(content)
    gcs = store == "gcs"
    with (
        servers.gcs_server(tmp_path, stored) if gcs else servers.http_server(tmp_path, ranges=True)
    ) as server:
        server.gzipped, server.faults["a.csv"] = stored, [] if gcs else ["cut"]
        found = [read(f"{server.url}/{name}", server) for name in ("a.csv", "b.csv.gz", "c.csv.gz")]
        assert found == [text, once, once]
        server.heads = gcs
        with pytest.raises(core.DataError, match="not valid gzip"):
            read(f"{server.url}/bad", server)
        url = storage.as_path(f"{server.url}/shard", server.options)
        records.write_index(url, tmp_path / "index", schemas=False)
        for index in (tmp_path / "index", None):
            assert rows(records.RecordSource(url, index=index), [1999]) == ROWS[-1:]


def test_a_server_that_unpacks_its_files_gives_the_same_content(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Transcoding(http.server.BaseHTTPRequestHandler):
        """Answers as Google Cloud does over HTTP."""

        def do_GET(self):
            packed = self.headers["Accept-Encoding"] == "gzip"
            self.send_response(200)
            self.send_header("x-goog-stored-content-encoding", "gzip")
            self.send_header("Content-Encoding", "gzip" if packed else "identity")
            self.end_headers()
            self.wfile.write(stored if packed else b"text")

    stored = gzip.compress(b"text")
    with servers.Server(Transcoding) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        assert [read(f"{server.url}/{name}") for name in ("a.csv", "a.csv.gz")] == [b"text", stored]
        server.shutdown()


def test_a_wrong_name_is_reported_as_such(parts):
    with servers.http_server(parts) as server:
        server.faults[""] = [403] * 9  # As nginx answers for a folder.
        with pytest.raises(FileNotFoundError, match="No file matches"):
            records.expand(f"{server.url}/data/typo")
    with pytest.raises(core.ArgumentError, match="not a valid URL"):
        records.expand("http://127.0.0.1:port/file")


def test_only_new_content_changes_an_object_on_gcs(parts, monkeypatch):
    # The emulator leaves out what Google's own server also changes.
    patched, also = objects._patch_object, {"etag": "new", "updated": "2031-01-01T00:00:00.000Z"}
    monkeypatch.setattr(objects, "_patch_object", lambda *given: patched(*given) | also)
    with servers.gcs_server(parts) as server:
        bucket, name = server.url.removeprefix("gs://"), "data%2Fpart-00000-of-00002"

        def send(method, target, body, kind):
            address = server.options["endpoint_url"] + target
            request = urllib.request.Request(address, body, {"Content-Type": kind}, method=method)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return json.load(reply)

        url = storage.as_path(f"{server.url}/data/part-00000-of-00002", server.options)
        (snapshot := storage.Snapshot([url])).check(url)
        labels = b'{"metadata": {"owner": "me"}}'
        changed = send("PATCH", f"/storage/v1/b/{bucket}/o/{name}", labels, "application/json")
        assert (changed["metageneration"], changed["etag"]) == ("2", "new")
        snapshot.check(url)
        upload = f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}"
        send("POST", upload, bytes(17), "application/octet-stream")
        with pytest.raises(core.FileChangedError):
            snapshot.check(url)


@pytest.mark.parametrize("place", ["disk", "listed", "unlisted"])
def test_braces_name_files_with_no_request_for_each(tmp_path, place):
    names = [f"{split}/s-{n:02}" for split in ("val", "train") for n in range(8, 12)]
    for name in names:
        write_records(tmp_path / name, [name.encode()])
    with servers.http_server(tmp_path) as server:
        root = str(tmp_path) if place == "disk" else server.url
        server.listings = place == "listed"
        found = records.expand(f"{root}/{{val,train}}/s-{{08..11}},{root}/val/s-08")
        assert found == [f"{root}/{name}" for name in [*names, names[0]]]
        assert len(server.requests) < 8
        with pytest.raises(FileNotFoundError, match="s-12"):
            len(records.RecordSource(f"{root}/val/s-{{10..12}}"))
        if place != "unlisted":
            assert records.expand(f"{root}/{{val,train}}") == found[:-1]
