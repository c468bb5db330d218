"""Shards behind URLs, on real servers that fail on request."""

import numpy as np
import pytest

from feedline import core, records
from feedline.tools.testing import servers
from feedline.tools.testing.record_files import write_examples

NAMES = ["s-00000-of-00002", "s-00001-of-00002"]


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for shard, name in enumerate(NAMES):
        rows = ({"id": i, "noise": rng.bytes(200_000)} for i in range(8 * shard, 8 * shard + 8))
        write_examples(tmp_path / "data" / name, rows)
    write_examples(tmp_path / "packed.gz", [{"id": 99}])
    return tmp_path


@pytest.fixture(params=[servers.http_server, servers.s3_server], ids=["http", "s3"])
def server(request, folder, cache_dir, monkeypatch):
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0, 0, 0))
    with request.param(folder) as running:
        yield running


def ids(patterns):
    source = records.ExampleSource(patterns, {"id": records.Fixed("int64")})
    return source.read(range(len(source)))["id"].tolist()


def test_every_form_of_pattern(server):
    url = server.url
    for pattern in (
        "data",
        "data/",
        "data/s-*",
        "data/s@2",
        f"data/{NAMES[0]},{url}/data/{NAMES[1]}",
    ):
        assert records.expand(f"{url}/{pattern}") == [f"{url}/data/{name}" for name in NAMES]
    assert ids([f"{url}/data", f"{url}/packed.gz"]) == [*range(16), 99]
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'packed\.gz'"):
        records.expand(f"{url}/packd.gz")


def test_iterate_streams_and_a_source_downloads_once(server, folder, cache_dir):
    assert list(records.iterate(f"{server.url}/data")) == list(records.iterate(folder / "data"))
    assert not list(cache_dir.iterdir())
    assert ids(f"{server.url}/data") == list(range(16))
    before = [server.downloads[name] for name in NAMES]
    assert ids(f"{server.url}/data") == list(range(16))
    assert [server.downloads[name] for name in NAMES] == before


@pytest.mark.parametrize("faults", [["cut"], ["reset", 503], [500, "cut", "cut"]])
def test_failures_are_retried(server, faults):
    server.faults[NAMES[1]] = list(faults)
    assert ids(f"{server.url}/data") == list(range(16))
    assert not server.faults[NAMES[1]]


def test_refused_access_is_not_retried(server):
    server.faults[NAMES[0]] = [403] * 9
    with pytest.raises(PermissionError, match=NAMES[0]):
        ids(f"{server.url}/data")
    assert server.downloads[NAMES[0]] == 1


def test_a_cut_download_is_never_used(folder, cache_dir, monkeypatch):
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0, 0))
    with servers.http_server(folder) as server:
        url = f"{server.url}/data/{NAMES[0]}"
        server.faults[NAMES[0]] = ["cut"] * 99  # Between two records, where no checksum shows it.
        with pytest.raises(core.StorageError, match=f"{url}: 3 tries failed"):
            ids(url)
        assert not [*cache_dir.rglob("*.copy"), *cache_dir.rglob("*.partial")]
        server.faults.clear()
        assert ids(url) == list(range(8))


def test_a_changed_file_is_downloaded_again(folder):
    with servers.http_server(folder) as server:
        assert ids(f"{server.url}/packed.gz") == [99]
        write_examples(folder / "packed.gz", [{"id": 1}, {"id": 2}])
        assert ids(f"{server.url}/packed.gz") == [1, 2]


def test_a_server_with_no_listings_and_no_sizes(folder):
    with servers.http_server(folder) as server:
        server.listings = server.sizes = False
        assert ids(f"{server.url}/data/s@2") == list(range(16))


def test_an_unknown_scheme_is_named():
    with pytest.raises(core.ArgumentError, match="nonesuch"):
        records.expand("nonesuch://bucket/file")
