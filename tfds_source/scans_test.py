"""Scans of feedline's own readers: their lengths, and which options and changes make a new scan."""

import contextlib
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from feedline import core, records
from feedline.adapters import ArraySource
from feedline.pipeline import Loader, Packed, materialize
from feedline.tfds_source import DataSource, features, write_dataset
from feedline.tools.testing import assert_same, servers
from feedline.tools.testing.record_files import write_records

pytestmark = pytest.mark.usefixtures("cache_dir")

SIZES = [1 + n * 7 % 30 for n in range(600)]
FEATURES = {
    "id": features.Scalar("int64"),
    "tokens": features.Tensor((None,), "int64"),
    "image": features.Image(shape=(2, 2, 1)),
}


def written(folder, last=7):
    rows = [
        {"id": n, "tokens": [7] * size, "image": np.full((2, 2, 1), n % 256, np.uint8)}
        for n, size in enumerate(SIZES)
    ]
    rows[-1]["tokens"][-1] = last
    return write_dataset("d", {"train": rows}, FEATURES, folder, num_shards=3, overwrite=True)


def opened(kind, folder, last=7):
    info = written(folder, last)
    if kind == "ExampleSource":
        return records.ExampleSource(info.splits["train"].filepaths)
    source = DataSource("d", "train", folder)
    return source if kind == "DataSource" else ArraySource(source.read(range(len(source))))


readers = pytest.mark.parametrize("kind", ["DataSource", "ExampleSource", "ArraySource"])


@readers
def test_length_buckets_and_packing(kind, tmp_path):
    source = opened(kind, tmp_path)
    assert source.lengths([3, 0]).tolist() == [SIZES[3], SIZES[0]]
    found = list(Loader(source, 20, shuffle=True, length_buckets=[10, 20]))
    assert all(len({*(batch["tokens"].row_lengths() - 1) // 10}) == 1 for batch in found)
    assert sorted(n for batch in found for n in batch["id"].ravel()) == list(range(600))
    packed = Packed(source, 31)
    assert packed.read(range(len(packed)))["tokens"].sum() == 7 * sum(SIZES)


def test_with_no_sequence_there_are_no_lengths(tmp_path):
    written(tmp_path)
    source = DataSource("d", "train", tmp_path, features="id")
    assert source.lengths is None
    with pytest.raises(core.ArgumentError, match="Length buckets need"):
        Loader(source, 20, length_buckets=[10])


@readers
@pytest.mark.filterwarnings("ignore:.* has the same version")
def test_a_change_in_the_last_record_is_seen(kind, tmp_path):
    for last in (7, 8, 7):
        source = opened(kind, tmp_path, last)
        result = materialize(source, path=tmp_path / "kept", version=1)
        assert result.read([599])["tokens"].values[-1] == last
    assert len([*(tmp_path / "kept").iterdir()]) == 2


@pytest.mark.parametrize("kind", ["DataSource", "ExampleSource"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_stale_index_hides_no_change(kind, remote, tmp_path, monkeypatch):
    info = written(tmp_path)
    shard = Path(info.splits["train"].filepaths[0])
    with servers.http_server(Path(info.data_dir), ranges=True) as server:
        folder = server.url if remote else info.data_dir

        def last_token():
            if kind == "DataSource":
                source = DataSource("from_data_dir", "train", folder)
            else:
                source = records.ExampleSource(f"{folder}/d-train.tfrecord@3")
            return materialize(source, path=tmp_path / "kept", version=1)[1]["tokens"][-1]

        assert last_token() == 7
        payloads = [*records.iterate(shard)]
        payloads[1] = payloads[1].replace(bytes([7] * 8), bytes([8] * 8))
        write_records(shard, payloads)
        os.utime(shard, (1, 1))  # A web server's times are in whole seconds.
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "new host"))
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(core.FileChangedError):
            assert last_token() == 8
        with warnings.catch_warnings(action="ignore"):
            assert last_token() == 8


def test_a_copy_of_the_data_finds_the_result(tmp_path):
    shutil.copytree(written(tmp_path).data_dir, tmp_path / "copy", copy_function=shutil.copy)
    sources = (
        DataSource("d", "train", tmp_path),
        DataSource("from_data_dir", "train", tmp_path / "copy"),
    )
    assert len({materialize(each, path=tmp_path / "kept", version=1).path for each in sources}) == 1


def test_other_options_give_another_result(tmp_path):
    paths = written(tmp_path).splits["train"].filepaths
    sources = [
        DataSource("d", "train", tmp_path),
        DataSource("d", "train", tmp_path, skip_decode=()),
        DataSource("d", "train", tmp_path, features="id"),
        DataSource("d", "train", tmp_path, features="tokens"),
        DataSource("d", "train[:300]", tmp_path),
        DataSource("d", "train[300:]", tmp_path),
        records.ExampleSource(paths),
        records.ExampleSource(paths, {"id": records.Fixed("int64", ())}),
        records.ExampleSource(paths, {"id": records.Fixed("int64", (1,))}),
        records.ExampleSource(paths, {"id": records.Variable("int64")}),
        records.RecordSource(paths),
    ]
    for source in sources:
        assert_same(materialize(source).read(range(300)), source.read(range(300)))
