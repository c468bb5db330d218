"""Each file format, whole and faulty."""

import concurrent.futures
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader
from feedline.tfds_source import DataSource, Frames, dataset_info, verify_shards, write_dataset
from feedline.tools.testing import assert_same, ids_of, python, real_tfds
from feedline.tools.testing.record_files import flip_byte, write_records

FORMATS = pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])


def prepare(data_dir, file_format, size=30, num_shards=3):
    splits = {name: [{"id": n} for n in range(size)] for name in ("train", "test")}
    folder = real_tfds.prepare(
        data_dir, "d", {"id": np.int64}, splits, file_format=file_format, num_shards=num_shards
    )
    return dataset_info("from_data_dir", folder)


def edit_info(info, **changes):
    path = Path(info.data_dir, "dataset_info.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_all(data_dir, split="train", **options):
    return sorted(ids_of(Loader(DataSource("d", split, data_dir, **options), 7, shuffle=True)))


def problems(data_dir):
    return [
        str(p) for report in verify_shards(dataset_info("d", data_dir)) for p in report.problems
    ]


@FORMATS
def test_threads_and_copies_share_a_source(tmp_path, file_format):
    prepare(tmp_path, file_format)
    source = DataSource("d", "train", tmp_path)
    whole = source.read(range(30))["id"]
    wanted = np.random.default_rng(0).integers(30, size=(100, 5))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = [batch["id"] for batch in pool.map(pickle.loads(pickle.dumps(source)).read, wanted)]
    np.testing.assert_array_equal(found, whole[wanted])
    assert not problems(tmp_path)


@FORMATS
def test_frames_of_what_tfds_wrote(tmp_path, file_format):
    kinds = real_tfds.tfds.features
    depth = kinds.Tensor(shape=(80, 80), dtype=np.int32)
    steps = kinds.Dataset({"image": kinds.Image(shape=(4, 4, 3)), "depth": depth})
    rng = np.random.default_rng(0)
    rows = [
        {"steps": [{"image": np.uint8(x[:4, :4, :3]), "depth": x[..., 0]} for x in values]}
        for values in (rng.integers(-9, 999, (n, 80, 80, 3), np.int32) for n in (3, 1, 2))
    ]
    real_tfds.prepare(tmp_path, "d", {"steps": steps}, {"train": rows}, file_format=file_format)
    source = DataSource("d", "train", tmp_path)
    frames = pickle.loads(pickle.dumps(Frames(source))).read(range(6))
    for name, leaf in source.read(range(3))["steps"].items():
        assert_same(frames[name], leaf.values)


@FORMATS
def test_a_missing_shard_is_named_and_blocks_only_who_needs_it(tmp_path, file_format):
    shard = prepare(tmp_path, file_format).splits["train"].filepaths[2]
    os.unlink(shard)
    with pytest.raises(FileNotFoundError, match=shard):
        read_all(tmp_path)
    assert read_all(tmp_path, "test") == list(range(30))
    assert len(read_all(tmp_path, "train[:2shard]")) == 20
    assert [shard in problem for problem in problems(tmp_path)] == [True]


@FORMATS
@pytest.mark.parametrize("claimed", [9, 11])
def test_a_count_that_disagrees_is_named(tmp_path, file_format, claimed):
    info = prepare(tmp_path, file_format)
    edit_info(info, splits=[{"name": "train", "shardLengths": [10, claimed, 10]}])
    shard = info.splits["train"].filepaths[1]
    message = f"{shard} holds 10 records, but the dataset's metadata says {claimed}"
    with pytest.raises(core.DataError, match=message):
        read_all(tmp_path)
    assert message in problems(tmp_path)[0]


@FORMATS
def test_a_cut_shard_is_named(tmp_path, file_format):
    shard = prepare(tmp_path, file_format).splits["train"].filepaths[0]
    os.truncate(shard, os.path.getsize(shard) // 2 + 1)
    with pytest.raises(core.DataError, match=shard):
        read_all(tmp_path)


def test_a_damaged_array_record_is_named(tmp_path):
    shard = prepare(tmp_path, "array_record").splits["train"].filepaths[0]
    flip_byte(shard, 115)
    with pytest.raises(core.DamagedPayloadError, match=f"{shard}: record 0"):
        read_all(tmp_path)
    assert shard in problems(tmp_path)[0]


def test_many_array_records_under_few_descriptors(tmp_path):
    prepare(tmp_path, "array_record", size=300, num_shards=300)
    code = """
        import resource, sys
        from feedline import tfds_source
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        print(tfds_source.DataSource("d", "train", sys.argv[1]).read(range(300))["id"].sum())
    """
    assert python(code, tmp_path) == str(sum(range(300)))


def test_an_alternative_format_stands_in_for_riegeli(tmp_path):
    info = prepare(tmp_path, "array_record")
    edit_info(info, fileFormat="riegeli", alternativeFileFormats=["array_record"])
    with pytest.raises(core.DataError, match="Riegeli, which feedline does not read"):
        read_all(tmp_path)
    assert read_all(tmp_path, file_format="array_record") == list(range(30))


def test_other_templates(tmp_path):
    info = prepare(tmp_path, "tfrecord")
    os.mkdir(f"{info.data_dir}/train")
    for index, path in enumerate(info.splits["train"].filepaths):
        shutil.move(path, f"{info.data_dir}/train/{index:05}_00003.tfrecord")
    split = {
        "name": "train",
        "shardLengths": [10] * 3,
        "filepathTemplate": "{SPLIT}/{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}",
    }
    edit_info(info, splits=[split])
    found = [example["tfds_id"] for example in DataSource("d", "train", tmp_path).examples(True)]
    assert found == [example["tfds_id"] for example in real_tfds.examples(info.data_dir, "train")]


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_a_shard_that_is_copied_over_is_an_error(tmp_path, file_format):
    rows = {"train": [{"id": n} for n in range(20)]}
    real_tfds.prepare(tmp_path, "d", {"id": np.int64}, rows, file_format=file_format, num_shards=2)
    source = DataSource("d", "train", tmp_path)
    source.read([0])
    shutil.copyfile(*source.info.splits["train"].filepaths)
    with pytest.raises(core.FileChangedError):
        source.read([19])


def test_an_optional_text_that_is_absent_reads_as_in_tfds(tmp_path):
    theirs = real_tfds.tfds.features
    described = theirs.FeaturesDict({"t": theirs.Text(optional=True)})
    info = write_dataset("d", {"train": {"t": ["a", "b"]}}, data_dir=tmp_path)
    described.save_config(info.data_dir)
    payloads = [described.serialize_example({"t": text}) for text in ("a", None)]
    write_records(Path(*info.splits["train"].filepaths), payloads)
    Path(info.data_dir, "feedline.index").unlink()
    expected = [described.deserialize_example(each)["t"].numpy() for each in payloads]
    assert [each["t"] for each in DataSource("d", "train", tmp_path)] == expected == [b"a", b""]
