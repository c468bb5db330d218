"""Single records from servers that know ranges."""

import functools
import itertools
import os
import pickle
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, records, storage
from feedline.pipeline import Loader, Mixture, Process, WindowShuffle
from feedline.tools.testing import ids_of, servers
from feedline.tools.testing.record_files import flip_byte, write_examples, write_records

SIZE, ROWS, SHARDS = 10_000, 100, 16
DATA_BYTES = SIZE * ROWS * SHARDS
ranged_server = functools.partial(servers.http_server, ranges=True)


def write_shard(folder, shard, first):
    rows = ({"id": first + i + 1000, "padding": bytes(SIZE)} for i in range(ROWS))
    return write_examples(folder / "data" / f"s{shard:02}", rows)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Indexed shards, and an empty cache that holds a quarter of them."""
    for shard in range(SHARDS):
        write_shard(tmp_path, shard, ROWS * shard)
    records.write_index(tmp_path / "data")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", str(DATA_BYTES // 4))
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0, 0, 0))
    return tmp_path


def opened(server, **options):
    return records.ExampleSource(f"{server.url}/data", storage_options=server.options, **options)


def count_anew(server):
    """Waits for the answers to what an earlier Loader has asked for ahead."""
    while server.sent:
        server.sent = 0
        time.sleep(1)


def copies(folder):
    return len([*folder.glob("cache/*/*.copy")])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "serve", [ranged_server, servers.s3_server, servers.gcs_server], ids=["http", "s3", "gcs"]
)
def test_a_full_shuffle_fetches_only_its_records(folder, serve):
    options = {"batch_size": 8, "shuffle": True, "process": Process(1, 8)}
    expected = ids_of(Loader(records.ExampleSource(folder / "data"), **options))
    with serve(folder) as server:
        source = pickle.loads(pickle.dumps(opened(server)))
        Loader(source, **options).batch_at(7)
        assert server.sent < 0.03 * DATA_BYTES
        server.sent = 0
        assert ids_of(Loader(source, **options)) == expected
        assert server.sent < 1.2 * SIZE * len(expected)
    assert not copies(folder)


def test_neighbours_share_a_request_and_hinted_rows_are_fetched_once(folder):
    with ranged_server(folder) as server:
        source = opened(server)
        source.read([0])
        server.downloads.clear()
        assert source.prefetch_rows([*range(30, 0, -1), 150]) > 32
        assert source.read([150, 7, 7, 8])["id"].tolist() == [1150, 1007, 1007, 1008]
        assert (server.downloads["s00"], server.downloads["s01"]) == (1, 1)


def test_data_that_fits_is_downloaded_once_requests_have_cost_as_much(folder, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1GB")
    with ranged_server(folder) as server:
        loader = Loader(opened(server), 8, shuffle=True)
        loader.batch_at(0)
        assert not copies(folder)
        assert sorted(ids_of(loader)) == list(range(1000, 2600))
        assert any(copies(folder) == SHARDS or time.sleep(0.01) for _ in range(3000))
        assert server.sent < 2.2 * DATA_BYTES
        count_anew(server)
        assert len(ids_of(Loader(opened(server), 8, shuffle=True))) == 1600
        assert server.sent < (folder / "data/feedline.index").stat().st_size + 10_000


@pytest.mark.parametrize("ranges", [True, False])
def test_a_restart_with_no_stored_index_fetches_only_what_it_reads(folder, ranges):
    (folder / "data/feedline.index").unlink()
    with servers.http_server(folder, ranges=ranges) as server:
        assert len(ids_of(Loader(opened(server), 20, shuffle=WindowShuffle(1)))) == 1600
        count_anew(server)
        Loader(opened(server), 20, shuffle=WindowShuffle(1)).batch_at(40)
        assert server.sent < 0.3 * DATA_BYTES


def test_a_server_with_no_ranges_gives_whole_shards_and_the_index_still_counts_them(folder):
    with servers.http_server(folder) as server:
        source = opened(server)
        assert (len(source), copies(folder)) == (1600, 0)
        assert source.read([201, 250])["id"].tolist() == [1201, 1250]
        assert copies(folder) == 1


@pytest.mark.parametrize("faults", [["cut"], ["reset", 503], [429, "cut", "cut"]])
def test_a_failed_range_is_asked_for_again(folder, faults):
    with ranged_server(folder) as server:
        source = opened(server)
        len(source)
        server.faults["s01"], server.faults["feedline.index"] = [*faults], [*faults]
        assert source.read([1, 101, 150])["id"].tolist() == [1001, 1101, 1150]
        server.faults["s01"] = [403]
        with pytest.raises(PermissionError, match="s01"):
            source.read([101])


def test_damage_is_found_in_a_range_and_costs_no_download(folder):
    flip_byte(folder / "data/s01", 5000)
    with ranged_server(folder) as server:
        source = opened(server)
        with pytest.raises(core.DamagedPayloadError, match="s01: record 0 at offset 0"):
            source.read([99, 100, 101])
        assert server.sent < SIZE * ROWS
        batch = Loader(source, 4, skip_damaged=True).batch_at(25)
        assert batch["id"].tolist() == [0, 1101, 1102, 1103]


def test_a_stale_or_damaged_remote_index_gives_the_right_rows(folder):
    path, index = folder / "data/s01", folder / "data/feedline.index"
    payloads = list(records.iterate(path))
    write_records(path, [payloads[1], payloads[0], *payloads[2:]])
    index.write_bytes(index.read_bytes()[:-600] + b"\xff" * 600)
    with ranged_server(folder) as server, pytest.warns(UserWarning, match="out of date"):
        assert opened(server).read([100, 101, 1599])["id"].tolist() == [1101, 1100, 2599]


@pytest.mark.parametrize("change", ["rewritten", "cut"])
def test_a_shard_that_changes_between_ranges_is_an_error(folder, change):
    with ranged_server(folder) as server:
        source = opened(server)
        source.read([100])
        path = write_shard(folder, 1, 500)
        os.truncate(path, 50 if change == "cut" else path.stat().st_size)
        os.utime(path, (10**9, 10**9))  # HTTP gives whole seconds.
        with pytest.raises(core.FileChangedError, match="s01"):
            source.read([150])


def test_local_data_takes_its_index_from_a_url_and_the_other_way_round(folder):
    os.renames(folder / "data/feedline.index", folder / "elsewhere/feedline.index")
    with ranged_server(folder) as server:
        local = records.ExampleSource(folder / "data", index=f"{server.url}/elsewhere")
        for source in (local, opened(server, index=folder / "elsewhere")):
            assert source.read([1599, 3])["id"].tolist() == [2599, 1003]
        assert server.sent < 0.03 * DATA_BYTES
    assert not [*folder.glob("cache/*/*.index")]


def test_the_hosts_of_a_mixture_with_lanes_fetch_their_own_shards(folder, monkeypatch):
    fetched = []
    with servers.http_server(folder) as server:
        for host in range(2):
            monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder / f"cache{host}"))
            monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1GB")
            halves = {"a": f"{server.url}/data/s0[0-7]", "b": f"{server.url}/data/s1[0-5]"}
            schema = {"id": records.Fixed("int64")}
            mixture = Mixture(
                {name: records.ExampleSource(url, schema) for name, url in halves.items()}
            )
            loader = Loader(
                mixture, 10, shuffle=WindowShuffle(2, 2), epochs=None, process=Process(host, 2)
            )
            ids_of(itertools.islice(loader, 200))
            fetched.append(len([*folder.glob(f"cache{host}/*/*.copy")]))
    assert fetched == [7, 7]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 900), st.integers(0, 99)), max_size=30)
)
def test_joined_ranges_give_each_its_own_bytes(tmp_path_factory, wanted):
    folder = tmp_path_factory.mktemp("case")
    content = {name: np.random.default_rng(ord(name)).bytes(1000) for name in "ab"}
    for name, data in content.items():
        (folder / name).write_bytes(data)
    ranges = [
        storage.Range(str(folder / name), start, start + size) for name, start, size in wanted
    ]
    views, requests = storage.RangeReader().read(ranges)
    assert [*map(bytes, views)] == [content[name][at : at + size] for name, at, size in wanted]
    assert requests <= len(set(wanted))
