"""Datasets on an HTTP server and on S3."""

import os
import time

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Process, WindowShuffle
from feedline.tfds_source import DataSource, write_dataset
from feedline.tools.testing import assert_same, ids_of, real_tfds, servers
from feedline.tools.testing.real_tfds import tfds

SERVERS = pytest.mark.parametrize(
    "serve", [servers.http_server, servers.s3_server], ids=["http", "s3"]
)
SHARD_BYTES = 100_000


@pytest.fixture(autouse=True)
def _an_empty_cache_and_no_waiting(cache_dir, monkeypatch):
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0, 0, 0))


@pytest.fixture
def shards(tmp_path):
    examples = [{"id": i, "padding": bytes(SHARD_BYTES // 20)} for i in range(32 * 20)]
    return (
        write_dataset("d", {"train": examples}, data_dir=tmp_path, num_shards=32)
        .splits["train"]
        .filenames
    )


@SERVERS
@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_a_remote_dataset_equals_the_local_one(tmp_path, serve, file_format):
    features = {"label": tfds.features.ClassLabel(names=["a", "b"])}
    splits = {"train": [{"label": n % 2} for n in range(20)]}
    real_tfds.prepare(tmp_path, "d", features, splits, file_format=file_format, config="small")
    local = DataSource("d", "train[3:]", tmp_path)
    with serve(tmp_path) as server:
        server.faults["features.json"] = [503]
        server.faults[local.info.splits["train"].filenames[1]] = ["reset", "cut"]
        remote = DataSource("d", "train[3:]", server.url)
        assert_same(list(remote.examples(ordered=True)), list(local.examples(ordered=True)))
        assert remote.fingerprint == local.fingerprint
        assert remote.info.features["label"].names == ["a", "b"]
        with pytest.raises(FileNotFoundError, match="Available: small"):
            DataSource("d/large", "train", server.url)


@SERVERS
def test_a_missing_shard_is_named(tmp_path, shards, serve):
    (tmp_path / "d/1.0.0" / shards[5]).unlink()
    with serve(tmp_path) as server, pytest.raises(FileNotFoundError, match=shards[5]):
        list(DataSource("d", "train", server.url).examples())


def test_four_hosts_download_a_quarter_each(tmp_path, shards, monkeypatch):
    seen = []
    with servers.http_server(tmp_path) as server:
        for host in range(4):
            monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / f"cache{host}"))
            server.downloads.clear()
            source = DataSource("d", "train", server.url)
            seen += ids_of(
                Loader(source, 4, shuffle=WindowShuffle(2, 4), epochs=2, process=Process(host, 4))
            )
            assert sum(server.downloads[name] for name in shards) == 8
    assert np.bincount(seen).tolist() == [2] * 640


def test_data_larger_than_the_cache_streams_through_it(tmp_path, shards, cache_dir, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", str(10 * SHARD_BYTES))
    with servers.http_server(tmp_path) as server:
        seen = ids_of(
            Loader(DataSource("d", "train", server.url), 8, shuffle=WindowShuffle(2), prefetch=2)
        )
        assert sorted(seen) == list(range(640))
        assert sum(server.downloads[name] for name in shards) <= 40
    assert sum(path.stat().st_size for path in cache_dir.rglob("*.copy")) <= 10 * SHARD_BYTES


def test_shards_arrive_ahead_of_need(tmp_path, shards):
    with servers.http_server(tmp_path) as server:
        Loader(DataSource("d", "train", server.url), 4).batch_at(0)
        for _ in range(3000):
            if server.downloads[shards[1]] and server.downloads[shards[2]]:
                break
            time.sleep(0.01)
        assert [server.downloads[name] for name in shards[:4]] == [1, 1, 1, 0]


def test_a_cut_that_only_the_count_reveals_is_not_kept(tmp_path, shards):
    with servers.http_server(tmp_path) as server:
        server.sizes = server.listings = False
        server.faults[shards[0]] = ["cut"] * 9
        source = DataSource("d:1.0.0", "train", server.url)
        with pytest.raises(core.DataError, match=f"{shards[0]} holds 10 records"):
            source.read([0])
        server.faults.clear()
        assert source.read([19])["id"] == 19


def test_a_remote_shard_that_changes_before_it_is_fetched_is_an_error(tmp_path, shards):
    with servers.http_server(tmp_path) as server:
        source = DataSource("d", "train", server.url)
        source.read([0])
        folder = tmp_path / "d/1.0.0"
        (folder / shards[20]).write_bytes((folder / shards[21]).read_bytes())
        os.utime(folder / shards[20], (10**9, 10**9))  # HTTP gives whole seconds.
        with pytest.raises(core.FileChangedError, match=shards[20]):
            source.read([400])


def test_a_written_dataset_is_shuffled_straight_from_a_bucket(tmp_path, shards, cache_dir):
    with servers.gcs_server(tmp_path) as server:
        source = DataSource("d", "train[5:]", server.url, storage_options=server.options)
        found, sent = Loader(source, 4, shuffle=True).batch_at(99), server.sent
        assert sent < 0.03 * 32 * SHARD_BYTES
        assert not list(cache_dir.iterdir())
        local = DataSource("d", "train[5:]", tmp_path)
        assert_same(found, Loader(local, 4, shuffle=True).batch_at(99))
        assert source.fingerprint == local.fingerprint
