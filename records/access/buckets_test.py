"""Google Cloud Storage and S3, through their real drivers and against emulators."""

import asyncio
import json
import threading

import fsspec
import pytest

from feedline import core, records
from feedline.pipeline import Loader
from feedline.tools.testing import ids_of, python, servers
from feedline.tools.testing.record_files import write_examples

NAMES = ["s-00000-of-00002", "s-00001-of-00002"]


@pytest.fixture
def folder(tmp_path, cache_dir):
    for shard, name in enumerate(NAMES):
        write_examples(
            tmp_path / "data" / name, ({"id": i} for i in range(8 * shard, 8 * shard + 8))
        )
    return tmp_path


@pytest.fixture
def gcs(folder, monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(
        asyncio, "sleep", lambda *_: sleep(0)
    )  # gcsfs waits for half a minute in all.
    with servers.gcs_server(folder) as server:
        yield server


def ids(server, pattern="data", workers=0, **options):
    source = records.ExampleSource(
        f"{server.url}/{pattern}", storage_options=server.options, **options
    )
    return ids_of(Loader(source, 4, workers=workers))


@pytest.mark.parametrize(
    "pattern", ["data", "data/", "data/s-*", "data/s@2", "data/s@*", "d*", "**"]
)
def test_options_reach_every_form_of_pattern(gcs, pattern):
    assert ids(gcs, pattern) == list(range(16))


def test_options_reach_lists_streams_and_workers_and_never_print(gcs):
    joined = ",".join(f"{gcs.url}/data/{name}" for name in NAMES)
    assert len(list(records.iterate(joined, storage_options=gcs.options))) == 16
    paths = records.expand(joined, storage_options=gcs.options)
    assert (records.verify(paths[0]).records, [*records.infer_schema(paths)]) == (8, ["id"])
    assert "endpoint" not in repr(paths) + repr(records.RecordSource(paths))
    assert ids(gcs, workers=1) == list(range(16))
    with pytest.raises(FileNotFoundError, match="Did you mean 'data'"):
        ids(gcs, "date")
    with pytest.raises(core.ArgumentTypeError, match="storage_options is a dict"):
        records.expand(gcs.url, storage_options="anon")


def test_a_403_is_a_permission_error_at_once(gcs):
    source = records.RecordSource(f"{gcs.url}/data", storage_options=gcs.options)
    gcs.faults[NAMES[0]], gcs.faults["o"] = [403] * 99, [403] * 99  # "o" is the listing.
    gcs.downloads.clear()
    with pytest.raises(PermissionError, match=f"{NAMES[0]}: access was refused.*storage_options"):
        len(source)
    assert gcs.downloads[NAMES[0]] <= 2


def test_only_the_driver_retries_a_429(gcs):
    paths = records.expand(f"{gcs.url}/data", storage_options=gcs.options)
    gcs.faults[NAMES[0]] = [429] * 3
    assert records.verify(paths[0]).records == 8
    gcs.faults[NAMES[0]] = [429] * 99
    (problem,) = records.verify(paths[0]).problems
    assert "gcsfs gave up" in str(problem)
    assert 99 - len(gcs.faults[NAMES[0]]) <= 12  # Six tries at its size, and six at its content.


def test_a_forked_child_reads_after_its_parent_has(gcs):
    code = """
        import gc, json, multiprocessing, sys
        import gcsfs
        from feedline import records
        schema, options = {"id": records.Fixed("int64")}, json.loads(sys.argv[2])
        source = records.ExampleSource(sys.argv[1], schema, storage_options=options)
        source.read([0])
        # No emulator speaks gRPC, so this checks that the class which would is not in use.
        plain = gcsfs.core.GCSFileSystem
        print({kind is plain for kind in map(type, gc.get_objects()) if issubclass(kind, plain)})
        def read(index):
            return int(source[index]["id"])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(read, [3, 12]))
    """
    records.write_index(f"{gcs.url}/data", storage_options=gcs.options)
    assert python(code, f"{gcs.url}/data", json.dumps(gcs.options)) == "{True}\n[3, 12]"


@pytest.mark.parametrize("serve", [servers.s3_server, servers.gcs_server], ids=["s3", "gcs"])
def test_an_index_is_written_to_a_bucket(folder, cache_dir, monkeypatch, serve):
    with serve(folder) as server:
        index = f"{server.url}/indexes"
        written = records.write_index(f"{server.url}/data", index, storage_options=server.options)
        assert [*written] == [f"{index}/feedline.index"]
        for thread in threading.enumerate():
            if thread.name == "feedline-ahead":  # It would write into the new host's cache.
                thread.join()
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(cache_dir / "new host"))
        source = records.ExampleSource(
            f"{server.url}/data", index=index, storage_options=server.options
        )
        assert (len(source), [*source.schema]) == (16, ["id"])
        assert not [*cache_dir.glob("new host/records/*.*")]
        assert source.read([15])["id"] == 15


def test_a_public_s3_bucket_needs_no_keys(folder, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with servers.s3_server(folder) as server:
        settings = fsspec.config.conf.pop("s3")
        key = f"{server.url}/data/{NAMES[0]}"
        fsspec.filesystem("s3", **settings).chmod(key, "public-read")
        options = {"endpoint_url": settings["endpoint_url"], "anon": True}
        assert len(list(records.iterate(key, storage_options=options))) == 8
