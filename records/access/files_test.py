"""Random access: the cache, and files that change or are very many."""

import concurrent.futures
import os
import pickle
import shutil

import numpy as np
import pytest

from feedline import core, records
from feedline.tools.testing import python
from feedline.tools.testing.record_files import flip_byte, write_examples

SCHEMA = {"id": records.Fixed("int64")}


def write(path, ids, padding=0):
    return write_examples(path, ({"id": i, "padding": bytes(padding)} for i in ids))


def read_all(patterns):
    source = records.ExampleSource(patterns, SCHEMA)
    return source.read(range(len(source)))["id"].tolist()


def entries(cache_dir, kind="*"):
    return sorted(cache_dir.rglob(f"*.{kind}"))


def test_a_source_spans_plain_empty_and_compressed_files(tmp_path):
    for name, ids in {"a": range(3), "b": [], "c.gz": range(3, 5), "d.zlib": range(5, 9)}.items():
        write(tmp_path / name, ids)
    source = pickle.loads(pickle.dumps(records.ExampleSource(tmp_path)))
    assert (len(source), source.shard_sizes) == (9, (3, 0, 2, 4))
    assert source.read([8, 0, 3, 3])["id"].tolist() == [8, 0, 3, 3]
    assert source.read([])["id"].shape == (0,)
    assert source[-1] == {"id": 8, "padding": b""}
    with pytest.raises(IndexError, match="Index 9"):
        source.read([9])


def test_the_fingerprint_follows_the_content_alone(tmp_path):
    paths = [
        write(tmp_path / "a", [1, 2]),
        write(tmp_path / "b.gz", [1, 2]),
        write(tmp_path / "c", [1, 3]),
    ]
    first, moved, other = (records.ExampleSource(path).fingerprint for path in paths)
    assert first == moved != other


def test_the_index_is_lazy_reused_and_kept_out_of_the_datas_folder(tmp_path, cache_dir):
    path = write(tmp_path / "f.gz", range(5))
    source = records.ExampleSource(path, SCHEMA)
    assert len(list(records.iterate(path))) == 5
    assert not entries(cache_dir)
    assert len(source) == 5
    made = [entry.stat().st_ino for entry in entries(cache_dir)]
    assert read_all(path) == [0, 1, 2, 3, 4]
    assert [entry.stat().st_ino for entry in entries(cache_dir)] == made
    assert (len(made), os.listdir(tmp_path)) == (2, ["f.gz"])


@pytest.mark.parametrize("name", ["f", "f.gz"])
def test_a_stale_entry_is_rebuilt_even_if_size_and_time_are_kept(tmp_path, name):
    path = write(tmp_path / name, [1, 2])
    before = path.stat()
    assert read_all(path) == [1, 2]
    write(path, [2, 1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_all(path) == [2, 1]


@pytest.mark.parametrize("kind", ["index", "copy"])
@pytest.mark.parametrize(
    "damage", [lambda path: flip_byte(path, 60), lambda path: os.truncate(path, 50), os.unlink]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, cache_dir, kind, damage):
    path = write(tmp_path / "f.gz", range(9))
    read_all(path)
    damage(*entries(cache_dir, kind))
    assert read_all(path) == list(range(9))


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    paths = [write(tmp_path / "a", [0]), write(tmp_path / "b.gz", [1])]
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(paths[0] / "under a file"))
    assert read_all(paths) == [0, 1]


def test_the_cache_keeps_to_its_limit(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "50kB")
    paths = [write(tmp_path / f"{i:02}.gz", [i], padding=10_000) for i in range(20)]
    assert read_all(paths) == list(range(20))
    assert 0 < sum(entry.stat().st_size for entry in entries(cache_dir)) <= 50_000
    with pytest.raises(core.StorageError, match="FEEDLINE_CACHE_LIMIT"):
        read_all(write(tmp_path / "large.gz", [0], padding=60_000))


@pytest.mark.parametrize("limit", ["1GB", "300kB"])
def test_several_processes_fill_one_cache(tmp_path, cache_dir, limit):
    for i in range(30):
        write(tmp_path / f"{i:02}.gz", range(10 * i, 10 * i + 10), padding=3000)
    code = """
        import sys
        from feedline import pipeline, records
        loader = pipeline.Loader(records.ExampleSource(sys.argv[1]), 7, shuffle=True, epochs=2)
        print(sum(batch["id"].sum() for batch in loader))
    """
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = list(
            pool.map(lambda _: python(code, tmp_path, FEEDLINE_CACHE_LIMIT=limit), range(4))
        )
    assert sums == [str(2 * sum(range(300)))] * 4
    assert not entries(cache_dir, "partial")


@pytest.mark.parametrize("padding", [100, 100_000], ids=["mapped", "not mapped"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
@pytest.mark.parametrize("verify", [True, False])
def test_a_file_that_shrinks_is_an_error(tmp_path, padding, kept, verify):
    path = write(tmp_path / "f", range(200), padding)
    source = records.ExampleSource(path, SCHEMA, verify=verify)
    source.read([0])
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(core.FileChangedError, match="record 199"):
        source.read([199])


def test_a_file_that_shrinks_under_iterate_is_an_error(tmp_path):
    path = write(tmp_path / "f", [1] * 100, 100_000)
    reader = records.iterate(path)
    next(reader)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(core.FileChangedError):
        list(reader)


@pytest.mark.parametrize("padding", [100, 100_000], ids=["mapped", "not mapped"])
def test_a_replaced_file_gives_the_old_rows_or_an_error(tmp_path, padding):
    path = write(tmp_path / "f", [1, 2], padding)
    source = records.ExampleSource(path, SCHEMA)
    source.read([0])
    copy = pickle.loads(pickle.dumps(source))
    write(path, [3, 4], padding)
    with pytest.raises(core.FileChangedError):
        copy.read([1])
    if padding == 100:
        assert source.read([1])["id"] == 2
    else:
        with pytest.raises(core.FileChangedError):
            source.read([1])


def test_ten_thousand_shards_under_256_descriptors(tmp_path, cache_dir):
    first = write(tmp_path / "s-00000-of-10000", [1, 2])
    for i in range(1, 10_000):
        shutil.copyfile(first, tmp_path / f"s-{i:05}-of-10000")
    code = """
        import resource, sys
        from feedline import pipeline, records
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        loader = pipeline.Loader(records.ExampleSource(sys.argv[1]), 512, shuffle=True, threads=8)
        print(sum(batch["id"].sum() for batch in loader), len(list(records.iterate(sys.argv[1]))))
    """
    assert python(code, tmp_path / "s@10000") == "30000 20000"


def test_threads_share_a_source(tmp_path):
    paths = [write(tmp_path / f"{i}.gz", range(50 * i, 50 * i + 50)) for i in range(8)]
    source = records.ExampleSource(paths)
    wanted = np.random.default_rng(0).integers(400, size=(200, 9))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(
            [batch["id"] for batch in pool.map(source.read, wanted)], wanted
        )
