"""feedline.index: it travels with the data, and a wrong one never gives a wrong row."""

import os
import pickle
import shutil
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, records
from feedline.records import _files_native
from feedline.tools.testing.record_files import flip_byte, write_examples, write_records

PAYLOADS = [b"%d" % n * (n % 7) for n in range(40)]


@pytest.fixture
def new_host(cache_dir, monkeypatch):
    """Empties the cache, and returns a spy on the scans from then on."""

    def move():
        shutil.rmtree(cache_dir, ignore_errors=True)
        monkeypatch.setattr(_files_native, "scan", spy := mock.Mock(wraps=scan))
        return spy

    scan = _files_native.scan
    return move


def everything(patterns, **options):
    source = records.RecordSource(patterns, **options)
    return source.read(range(len(source))).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("maps", ["0", "1"])
def test_a_copied_index_saves_every_scan(tmp_path, cache_dir, new_host, monkeypatch, maps):
    monkeypatch.setenv("FEEDLINE_MMAP", maps)
    for name, ids in {"a": range(9000), "b": [], "c.gz": range(9000, 9005)}.items():
        write_examples(tmp_path / "data" / name, ({"id": i} for i in ids))
    fingerprint = records.ExampleSource(tmp_path / "data").fingerprint
    (counts,) = records.write_index(tmp_path / "data").values()
    assert [*counts.values()] == [9000, 0, 5]
    shutil.copytree(tmp_path / "data", tmp_path / "copy", copy_function=shutil.copyfile)
    scans = new_host()
    source = records.ExampleSource(tmp_path / "copy" / "*")
    assert (source.shard_sizes, source.fingerprint) == ((9000, 0, 5), fingerprint)
    assert source.schema == {"id": records.Fixed("int64")}
    assert not cache_dir.exists()
    assert pickle.loads(pickle.dumps(source)).read([9004, 8999, 0])["id"].tolist() == [
        9004,
        8999,
        0,
    ]
    assert not scans.called


def test_an_index_elsewhere_tells_shards_of_one_name_apart(tmp_path, new_host):
    for folder, payloads in {"train": [b"a", b"bcd"], "test": [b"efg", b"h"]}.items():
        write_records(tmp_path / folder / "part-0", payloads)
        records.write_index(tmp_path / folder, tmp_path / "indexes")
    assert os.listdir(tmp_path / "train") == ["part-0"]
    scans = new_host()
    found = everything([tmp_path / "test", tmp_path / "train"], index=tmp_path / "indexes")
    assert (found, scans.called) == ([b"efg", b"h", b"a", b"bcd"], False)
    assert everything(tmp_path / "test", index=tmp_path / "indexes/feedline.index") == found[:2]
    with pytest.raises(FileNotFoundError, match=r"typo/feedline\.index"):
        everything(tmp_path / "test", index=tmp_path / "typo")


def test_an_update_keeps_the_other_shards_and_gives_the_same_file(tmp_path):
    paths = [write_records(tmp_path / name, PAYLOADS) for name in "ab"]
    records.write_index(paths, schemas=False)
    whole = (tmp_path / "feedline.index").read_bytes()
    for payloads in (PAYLOADS[:3], PAYLOADS):
        records.write_index(write_records(paths[0], payloads), schemas=False)
    assert (tmp_path / "feedline.index").read_bytes() == whole


def test_shards_that_are_scanned_elsewhere_give_the_same_file(tmp_path):
    def elsewhere(function, paths):
        for path in paths:
            yield pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))(path)))

    for name in ("a", "b.gz"):
        write_examples(tmp_path / "data" / name, ({"id": i} for i in range(9)))
    records.write_index(tmp_path / "data", tmp_path / "here")
    records.write_index(tmp_path / "data", tmp_path / "there", map_files=elsewhere)
    here, there = (path.read_bytes() for path in tmp_path.glob("*/feedline.index"))
    assert here == there


def test_each_set_of_shards_has_its_schema(tmp_path, new_host, monkeypatch):
    for shard in range(2):
        with records.Writer(tmp_path / f"train-{shard}") as writer:
            writer.write_sequence_example({"x": [1.0, 2.0], "s": b"a"}, {"x": [[1], [2, 3]]})
        write_examples(tmp_path / f"test-{shard}", [{"x": [1.0] * (shard + 1)}])
    patterns = [tmp_path / "train-*", tmp_path / "test-*", tmp_path]
    expected = [records.infer_schema(pattern) for pattern in patterns]
    records.write_index(tmp_path)
    new_host()
    monkeypatch.delattr("feedline.storage._native.gather")
    assert [records.ExampleSource(pattern).schema for pattern in patterns] == expected


@pytest.mark.filterwarnings("ignore:.*feedline.index")
@pytest.mark.parametrize("verify", [True, False])
def test_every_damaged_byte_and_every_cut_of_an_index_gives_the_right_rows(
    tmp_path, new_host, verify
):
    path, index = write_records(tmp_path / "f", PAYLOADS[:6]), tmp_path / "feedline.index"
    records.write_index(path)
    whole = index.read_bytes()
    for offset in range(len(whole)):
        for damage in (flip_byte, os.truncate):
            index.write_bytes(whole)
            damage(index, offset)
            new_host()
            assert everything(path, verify=verify) == PAYLOADS[:6]


def test_entries_that_have_moved_give_the_right_rows(tmp_path, new_host):
    path, index = write_records(tmp_path / "f", PAYLOADS), tmp_path / "feedline.index"
    records.write_index(path)
    whole = index.read_bytes()
    index.write_bytes(whole[:-120] + whole[-240:-120])
    new_host()
    with pytest.warns(UserWarning, match="out of date or damaged"):
        assert records.RecordSource(path).read([35]).tolist() == [PAYLOADS[35]]


def test_an_index_that_shrinks_while_it_is_mapped_gives_the_right_rows(tmp_path, new_host):
    path = write_records(tmp_path / "f", PAYLOADS * 300)
    records.write_index(path)
    new_host()
    source = records.RecordSource(path)
    source.read([0])
    os.truncate(tmp_path / "feedline.index", 0)
    with pytest.warns(UserWarning, match="out of date or damaged"):
        assert source.read([11_999]).tolist() == PAYLOADS[-1:]


@given(seed=st.integers(0, 2**32), same_end=st.booleans(), name=st.sampled_from(["f", "f.gz"]))
def test_a_stale_index_gives_the_new_rows(tmp_path_factory, seed, same_end, name):
    path = write_records(tmp_path_factory.mktemp("case") / name, PAYLOADS)
    records.write_index(path, schemas=False)
    count = len(PAYLOADS) - 3 * same_end
    changed = [PAYLOADS[i] for i in np.random.default_rng(seed).permutation(count)] + PAYLOADS[
        count:
    ]
    write_records(path, changed)
    with pytest.warns(UserWarning, match="out of date"):
        assert everything(path) == changed


def test_a_stale_count_or_fingerprint_is_an_error_once(tmp_path, new_host):
    path = write_records(tmp_path / "f", [b"a", b"b", bytes(99)])
    records.write_index(path)
    for changed in ([b"c", b"d", bytes(99)], [b"e" * 18, bytes(99)]):
        write_records(path, changed)
        new_host()
        source = records.RecordSource(path)
        stale = source.fingerprint
        with warnings.catch_warnings(action="ignore"):
            with pytest.raises(core.FileChangedError, match=r"feedline\.index is out of date"):
                source.read([0])
            assert everything(path) == changed
            assert records.RecordSource(path).fingerprint != stale


def test_a_file_that_changes_under_a_source_is_not_taken_for_a_stale_index(tmp_path, new_host):
    path = write_records(tmp_path / "f", [b"a", b"b"])
    records.write_index(path)
    new_host()
    source = records.RecordSource(path)
    assert len(source) == 2
    write_records(path, [b"c", b"d"])
    with warnings.catch_warnings(action="ignore"), pytest.raises(core.FileChangedError):
        source.read([0])


def test_a_damaged_payload_is_not_blamed_on_the_index(tmp_path, new_host):
    path = write_records(tmp_path / "f", [b"first", b"second", bytes(99)])
    records.write_index(path)
    flip_byte(path, 35)
    scans = new_host()
    with pytest.raises(core.DamagedPayloadError, match="record 1 at offset 21"):
        everything(path)
    assert not scans.called


def test_a_later_version_is_passed_over(tmp_path, new_host):
    path = write_records(tmp_path / "f", PAYLOADS)
    records.write_index(path)
    flip_byte(tmp_path / "feedline.index", 4)
    new_host()
    with pytest.warns(UserWarning, match="has version 252"):
        assert everything(path) == PAYLOADS
