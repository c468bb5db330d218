"""Tar shards give the samples that `webdataset` reads, in any order and from any place."""

import gzip
import io
import json
import os
import pickle
import shutil
import tarfile
import threading

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, formats
from feedline.adapters import TarSource
from feedline.core import batches, specs
from feedline.formats.tar import _container
from feedline.pipeline import Loader, Process, WindowShuffle, materialize
from feedline.tools.testing import assert_same, servers


def write(path, samples, **options):
    path.parent.mkdir(exist_ok=True)
    with webdataset.TarWriter(str(path), **options) as writer:
        for n, sample in enumerate(samples):
            writer.write({"__key__": f"{path.stem[0]}/{n:04}", **sample})
    return path


def pack(path, files, form=tarfile.PAX_FORMAT):
    """Writes pairs of a name and a content, which is None for a folder and text for a link."""
    with tarfile.open(path, "w", format=form) as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            if content is None:
                member.type = tarfile.DIRTYPE
            elif isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return path


def numbered(folder, shards=3, size=20):
    for shard in range(shards):
        numbers = range(shard * size, (shard + 1) * size)
        write(folder / f"{shard:02}.tar", [{"cls": n, "jpg": bytes([n]) * 3000} for n in numbers])
    return folder


def whole(source):
    return source.read(range(len(source)))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list):
        return [*map(plain, value)]
    return value.encode() if isinstance(value, str) else value


@pytest.mark.parametrize("compress", [False, "gz", "xz"])
@pytest.mark.parametrize("form", ["USTAR_FORMAT", "GNU_FORMAT", "PAX_FORMAT"])
def test_samples_equal_those_of_webdataset(tmp_path, monkeypatch, form, compress):
    monkeypatch.setattr(_container, "_BYTES_PER_READ", 3000)
    monkeypatch.setattr(_container, "_BYTES_PER_SCAN", 9000)
    rng = np.random.default_rng(0)
    samples = [
        {
            "__key__": f"{'é' * 15 * (n % 5)}.d/{n:080}",
            "JPG": rng.bytes(n * 512 + n % 2),
            "seg.png": rng.bytes(9),
            "cls": n - 3,
            "txt": f"naïve {n}",
            "json": {"size": {"w": n, "h": n / 3}, "ok": n > 4, "tags": ["ü"] * n, "q": '": {'},
            "npy": rng.random((2, 3), np.float32),
            "ids.npy": np.arange(n, dtype=">i2"),
        }
        for n in range(12)
    ]
    paths = [
        str(write(tmp_path / f"{n}.tar", samples[n::2], format=form, compress=compress))
        for n in range(2)
    ]
    theirs = webdataset.WebDataset(paths, shardshuffle=False).decode()
    expected = [
        {k: v for k, v in x.items() if k not in ("__url__", "__local_path__")} for x in theirs
    ]
    source = TarSource(tmp_path / "{0..1}.tar")
    assert len(expected) == 12
    assert [*map(plain, source)] == [*map(plain, expected)]
    assert plain(source.__getitems__([7, 2, 7])) == plain([expected[n] for n in (7, 2, 7)])
    assert specs.table(source.spec).split("\n") == [
        "__key__      bytes, text",
        "cls          int64, label",
        "ids.npy      ragged int16[?]",
        "jpg          bytes, image, upright",
        "json/ok      bool",
        "json/q       bytes, text",
        "json/size/h  float64, fill=nan",
        "json/size/w  int64",
        "json/tags    ragged bytes[?], text",
        "npy          float32[2, 3]",
        "seg.png      bytes, mask",
        "txt          bytes, text",
    ]
    assert specs.of_batch(source.read([])) == specs.of_batch(whole(source))


def test_a_field_that_one_sample_of_the_last_shard_has_is_empty_in_the_others(tmp_path):
    write(tmp_path / "a.tar", [{"jpg": b"j", "json": {"w": 1}}] * 300)
    rare = {"cls": 4, "txt": "t", "npy": np.ones((1, 2)), "2.npy": np.ones((1, 2)), "flac": b"f"}
    write(tmp_path / "b.tar", [rare | {"json": {"n": [2]}}, {"2.npy": np.ones((3, 4))}])
    source = TarSource(tmp_path)
    batch = source.read([0, 300])
    assert_same(batch["json"]["w"], np.array([1, np.nan]))
    assert [batch[name].tolist() for name in ("cls", "txt", "jpg", "flac")] == [
        *([-1, 4], [b"", b"t"], [b"j", b""], [b"", b"f"])
    ]
    assert (batch["npy"].to_list(), batch["json"]["n"].to_list()) == ([[], [[1, 1]]], [[], [2]])
    assert [each.shape for each in batch["2.npy"]] == [(0, 0), (1, 2)]
    assert source.spec["flac"] == core.Spec(object, meaning="audio", fill=b"")
    assert [*TarSource(tmp_path, ["txt"]).read([0])] == ["__key__", "txt"]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    SCALARS, lambda x: st.lists(x, max_size=3) | st.dictionaries(st.sampled_from('ab"/é'), x)
)


def assert_kept(spec, found, value):
    if isinstance(spec, dict):
        assert {*(value or ())} <= {*spec}
        for key, inner in spec.items():
            assert_kept(inner, found[key], (value or {}).get(key))
    elif spec.meaning == "json":
        assert json.loads(found or "null") == value
    elif value is None:
        assert plain(found) in (b"", []) or np.isnan(found)
    else:
        assert plain(found) == plain(value)


@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_any_json_keeps_its_values(tmp_path_factory, values, indent):
    folder = tmp_path_factory.mktemp("json")
    for n, value in enumerate(values):
        text = json.dumps(value, indent=indent, ensure_ascii=bool(indent))
        pack(folder / f"{n}.tar", [("x.json", text.encode())])
    source = TarSource(folder)
    for row, value in zip(source, values, strict=True):
        assert_kept(source.spec["json"], row["json"], value)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(objects := io.BytesIO(), np.array([{}]))
    files = {"a.pkl": pickle.dumps(1), "a.pyd": pickle.dumps(2), "a.npy": objects.getvalue()}
    row = TarSource(pack(tmp_path / "a.tar", files.items()))[0]
    assert {f"a.{name}": row[name] for name in ("pkl", "pyd", "npy")} == files


def test_what_is_no_field_is_passed_over_and_archives_may_be_concatenated(tmp_path):
    files = [("d.e", None), ("__meta__/a.txt", b"x"), ("d.e/._1.txt", b"x"), ("d.e/1.txt", b"1")]
    files += [("README", b"x" * 3000), ("d.e/9", "l" * 200), ("d.e/1.cls", b"1\n")]
    one = pack(tmp_path / "1", files, tarfile.GNU_FORMAT).read_bytes()
    (path := tmp_path / "a.tar").write_bytes(one + one)
    assert plain([*TarSource(path)]) == [{"__key__": b"d.e/1", "cls": 1, "txt": b"1"}] * 2


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.jpg", "1.JPG"], "'1.JPG' twice"),
        (["1.jpg", "2.jpg", "1.txt", "2.txt"], "'1.txt' is not next to .*--sort=name"),
        ([f"frame.{n}.jpg" for n in range(300)], "over 256 fields"),
        (["README"], "no samples"),
    ],
)
def test_an_archive_in_another_layout_is_refused(tmp_path, names, message):
    with pytest.raises(core.DataError, match=message):
        TarSource(pack(tmp_path / "a.tar", [(name, b"x") for name in names]))


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_shard_whose_samples_are_far_apart_is_refused(tmp_path, monkeypatch, packed):
    monkeypatch.setattr(_container, "_BYTES_PER_READ", 3000)
    monkeypatch.setattr(_container, "_BYTES_PER_SCAN", 3000)
    files = [(f"{n}.{field}", b"x") for field in ("jpg", "txt") for n in range(30)]
    (path := tmp_path / "a.tar").write_bytes(packed(pack(path, files).read_bytes()))
    with pytest.raises(core.DataError, match=r"'\d+.txt' is not next to"):
        TarSource(path)
    (path := tmp_path / "b.tar").write_bytes(packed(pack(path, sorted(files)).read_bytes() * 2))
    assert len(TarSource(path)) == 60


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("size", [2048, 2100, 2560, 3072])
def test_a_cut_shard_is_an_error_even_between_two_files(tmp_path, packed, size):
    path = pack(tmp_path / "a.tar", [(f"{n}.txt", b"x") for n in range(3)])
    path.write_bytes(packed(path.read_bytes()[:size]))
    with pytest.raises(core.DamagedRecordError, match="a.tar.*ends before.*allow_cut"):
        TarSource(path)
    with pytest.warns(UserWarning, match="Only the first"):
        assert len(TarSource(path, allow_cut=True)) == 1 + (size == 3072)


def test_other_content_and_a_cut_stream_are_named(tmp_path):
    content = write(tmp_path / "a.tar.gz", [{"jpg": os.urandom(9000)}]).read_bytes()
    for bad, message in [(content[:-20], "truncated"), (b"<html>" * 200, "not a tar file")]:
        (tmp_path / "a.tar.gz").write_bytes(bad)
        with pytest.raises(core.DamagedRecordError, match=f"a.tar.gz.*{message}"):
            TarSource(tmp_path)


@pytest.mark.parametrize(
    ("name", "bad"), [("cls", b"cat"), ("cls", b""), ("json", b'{"a": 1'), ("json", b"")]
)
def test_a_field_that_does_not_decode_is_named_or_skipped(tmp_path, name, bad):
    good = {"cls": b"1", "json": b'{"a": 1}'}[name]
    source = TarSource(pack(tmp_path / "a.tar", [(f"1.{name}", good), (f"2.{name}", bad)]))
    with pytest.raises(core.DamagedDataError, match=f"a.tar: record 1.*'{name}' does not decode"):
        whole(source)
    assert source[0][name] in (1, {"a": 1})


def test_a_rewritten_label_changes_the_recipe_and_refuses_a_state(tmp_path):
    def source(label):
        return TarSource(pack(tmp_path / "a.tar", [("1.jpg", bytes(5000)), ("1.cls", label)]))

    state = Loader(first := source(b"1"), 1).state_dict(0)
    assert materialize(first)[0]["cls"] == 1
    os.utime(tmp_path / "a.tar", (0, 0))
    second = source(b"2")
    assert materialize(second)[0]["cls"] == 2
    with pytest.raises(core.ArgumentError, match="has changed"):
        Loader(second, 1).load_state_dict(state)


def test_shards_named_for_splits_are_not_merged(tmp_path):
    paths = [write(tmp_path / f"{split}-0.tar", [{"cls": 1}]) for split in ("train", "val")]
    with pytest.raises(core.ArgumentError, match="several splits: train, val"):
        TarSource(tmp_path)
    assert len(TarSource(paths)) == 2


def test_with_an_index_a_bucket_is_read_by_ranges(tmp_path, cache_dir):
    found = formats.Tar(formats.Input(numbered(tmp_path / "data", size=80)))
    expected = found.source().read([200, 3])
    assert [*found.write_index(found.files).values()] == [dict.fromkeys(found.files, 80)]
    shutil.rmtree(cache_dir)
    with servers.s3_server(tmp_path) as server:
        assert_same(TarSource(f"{server.url}/data").read([200, 3]), expected)
        assert server.sent < 30_000


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("shuffle", [True, WindowShuffle(2)])
def test_a_run_behind_a_slow_server_resumes_from_two_hosts_on_three(
    tmp_path, monkeypatch, indexed, shuffle
):
    found = formats.Tar(formats.Input(numbered(tmp_path / "data")))
    options = {"global_batch_size": 6, "shuffle": shuffle, "seed": 5}
    expected = [*Loader(found.source(), **options)]
    if indexed:
        found.write_index(found.files)

    def hosts(count):
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / f"cache of {count}"))
        sent = pickle.dumps(TarSource(f"{server.url}/data/{{00..02}}.tar"))
        return [
            Loader(pickle.loads(sent), process=Process(n, count), **options) for n in range(count)
        ]

    with servers.http_server(tmp_path, ranges=True) as server:
        answer = server.RequestHandlerClass.func.send_response
        monkeypatch.setattr(
            server.RequestHandlerClass.func,
            "send_response",
            lambda *arguments: threading.Event().wait(0.02) or answer(*arguments),
        )
        server.listings = False
        running = [*map(iter, before := hosts(2))]
        steps = [[*map(next, running)] for _ in range(4)]
        for host in (after := hosts(3)):
            host.load_state_dict(before[0].state_dict(4))
        steps += zip(*after, strict=True)
    assert_same([*map(batches.concatenate, steps)], expected)
    assert sorted(batches.concatenate(expected)["cls"]) == [*range(60)]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_is_refused_since_its_field_would_be_lost(tmp_path, link):
    (tmp_path / "1.cls").write_text("7")
    link(tmp_path / "1.cls", tmp_path / "2.cls")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("1.cls", "2.cls"):
            archive.add(tmp_path / name, name)
    with pytest.raises(core.DataError, match="'2.cls' is a link.*--hard-dereference"):
        TarSource(tmp_path / "a.tar")


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("stop", [500, 800])
def test_the_zeros_of_an_unfinished_download_lose_no_sample_unnoticed(tmp_path, packed, stop):
    path = pack(tmp_path / "a.tar", [(f"{n}.txt", b"x") for n in range(800)])
    content = bytearray(path.read_bytes())
    path.write_bytes(packed(content + bytes(200 << 10)))  # As with a large --blocking-factor.
    assert len(TarSource(path)) == 800
    content[100 << 10 : stop << 10] = bytes((stop - 100) << 10)
    path.write_bytes(packed(content))
    with pytest.raises(core.DamagedRecordError, match="record 100 .*zeros.*allow_cut"):
        TarSource(path)
