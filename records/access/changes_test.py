"""A remote file that changes and keeps its size, and a cache that is deleted under a job."""

import os
import shutil
import sys

import pytest

from feedline import core, records, storage
from feedline.tools.testing import servers
from feedline.tools.testing.record_files import write_examples

pytestmark = pytest.mark.usefixtures("cache_dir")

SCHEMA = {"id": records.Fixed("int64")}


def write(path, ids, padding=0):
    write_examples(path, ({"id": i, "padding": bytes(padding)} for i in ids))


def ids(source):
    return source.read(range(len(source)))["id"].tolist()


@pytest.fixture(params=["hub", "Last-Modified", None])
def server(request, tmp_path):
    with (servers.hub_server if request.param == "hub" else servers.http_server)(tmp_path) as each:
        if request.param != "hub":
            each.validator = request.param
        yield each


def test_a_change_of_the_same_size_is_read(server, tmp_path):
    url = f"{server.url}/shard"
    write(tmp_path / "shard", [1, 2, 3])
    old = records.ExampleSource(url, SCHEMA)
    assert ids(old) == [1, 2, 3]
    recipe, revision = old.recipe, storage.Snapshot([url]).revision(url)
    write(tmp_path / "shard", [1, 7, 3])
    new = records.ExampleSource(old.paths, SCHEMA)
    assert ids(new) == [1, 7, 3]
    assert new.recipe != recipe
    assert storage.Snapshot([url]).revision(url) != revision


def test_an_unchanged_file_keeps_its_revision(server, tmp_path):
    write(tmp_path / "shard", [1, 2, 3])
    first, second = (records.ExampleSource(f"{server.url}/shard", SCHEMA) for _ in range(2))
    assert first.recipe == second.recipe
    assert len({storage.Snapshot(s.paths).revision(s.paths[0]) for s in (first, second)}) == 1


def test_a_file_on_the_hub_is_downloaded_once(tmp_path):
    write(tmp_path / "shard", [1, 2, 3])
    with servers.hub_server(tmp_path) as server:
        for _ in range(2):
            assert ids(records.ExampleSource(f"{server.url}/shard", SCHEMA)) == [1, 2, 3]
        assert server.downloads["shard"] == 1
        server.faults["shard"] = [403] * 9
        with pytest.raises(PermissionError, match="Pass credentials"):
            list(records.iterate(f"{server.url}/shard"))


@pytest.mark.parametrize("changed", [False, True])
def test_a_resumed_download_with_no_validator_is_of_one_version(tmp_path, monkeypatch, changed):
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0, 0))
    (path := tmp_path / "file").write_bytes(content := os.urandom(8 << 20))
    with servers.http_server(tmp_path, ranges=True) as server:
        server.validator, server.faults["file"] = None, ["cut"]
        with storage.opened(f"{server.url}/file") as (file, _):
            start = file.read(10)
            if changed:
                path.write_bytes(content[::-1])
                with pytest.raises(core.FileChangedError):
                    file.read()
            else:
                assert start + file.read() == content


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("validator", ["ETag", None])
def test_rows_of_a_replaced_shard_and_index_do_not_pass_for_the_old_ones(tmp_path, validator):
    def publish(first):
        write(tmp_path / "shard", range(first, first + 2000), 500)
        records.write_index(tmp_path, schemas=False)

    publish(1000)
    with servers.http_server(tmp_path, ranges=True) as server:
        server.validator = validator
        source = records.ExampleSource(f"{server.url}/shard", SCHEMA)
        assert source[0]["id"] == 1000
        publish(5000)
        with pytest.raises(core.FileChangedError):
            source[1500]


@pytest.fixture(scope="module")
def before_file_calls():
    """Functions that are called before each operation on a file. An audit hook cannot be removed."""
    hooks = []
    events = {"open", "os.rename", "os.mkdir", "os.scandir", "fcntl.flock"}
    sys.addaudithook(lambda event, _: hooks and event in events and hooks[0]())
    return hooks


@pytest.mark.parametrize("padding", [0, 40_000], ids=["mapped", "unmapped"])
def test_the_cache_can_be_deleted_at_any_moment(tmp_path, cache_dir, before_file_calls, padding):
    write(tmp_path / "shard.gz", range(3), padding)
    left = 0

    def delete():
        nonlocal left
        if (left := left - 1) == -1:
            shutil.rmtree(cache_dir, ignore_errors=True)

    for moment in range(1000):
        shutil.rmtree(cache_dir, ignore_errors=True)
        left = moment
        before_file_calls.append(delete)
        try:
            source = records.ExampleSource(tmp_path / "shard.gz")
            assert ids(source) == ids(source) == [0, 1, 2]
        finally:
            before_file_calls.clear()
        assert all(folder.stat().st_mode & 0o077 == 0 for folder in cache_dir.glob("*"))
        if left >= 0:
            break
    assert 10 < moment < 999
