"""TFDS opens what write_dataset writes, and both read back what was given."""

import subprocess
import sys

import numpy as np
import pytest

from feedline import core
from feedline.tfds_source import DataSource, dataset_info, find_datasets, write_dataset
from feedline.tfds_source import features as f
from feedline.tools.testing import assert_same, python, real_tfds
from feedline.tools.testing.real_tfds import tfds

FEATURES = {
    "tensor": f.Tensor((2, None), "int16", encoding="zlib"),
    "grid": f.Tensor((None, None), "float64", encoding="bytes"),
    "big": f.Scalar("uint64"),
    "text": f.Text(),
    "label": f.ClassLabel(names=["a", "bé", "c"]),
    "image": f.Image(),
    "depth": f.Image(shape=(2, 2, 1), dtype="float32"),
    "inner": {"flag": bool, "vector": f.Tensor((None,), "float32")},
    "objects": f.Sequence({"label": f.ClassLabel(names=["x", "y"]), "box": f.BBoxFeature()}),
    "pair": f.Sequence(f.Image(shape=(1, 1, 3)), length=2),
    "words": f.Sequence(f.Sequence(f.Text())),
    "steps": f.Dataset({"reward": f.Scalar("float32")}),
}


def example(n):
    rng = np.random.default_rng(n)
    return {
        "tensor": rng.integers(99, size=(2, n + 1), dtype=np.int16),
        "grid": rng.random((n, 2)),
        "big": np.uint64(2**64 - 1 - n),
        "text": "é\0".encode() * n,
        "label": np.int64(n % 3),
        "image": rng.integers(255, size=(n + 1, 3, 3), dtype=np.uint8),
        "depth": rng.random((2, 2, 1), np.float32),
        "inner": {"flag": np.bool_(n % 2), "vector": rng.random(n, np.float32)},
        "objects": {"label": np.arange(n) % 2, "box": rng.random((n, 4), np.float32)},
        "pair": rng.integers(255, size=(2, 1, 1, 3), dtype=np.uint8),
        "words": core.Ragged.from_row_lengths(core.object_array([b"w"] * n), [n, 0]),
        "steps": {"reward": rng.random(n, np.float32)},
    }


def without_ids(examples):
    return [
        {key: value for key, value in each.items() if not key.endswith("_id")} for each in examples
    ]


def test_both_read_back_what_was_written(tmp_path):
    examples = [example(n) for n in range(7)]
    splits = {"train": examples, "test": examples[:1]}
    info = write_dataset(
        "made/small:2.1.0",
        splits,
        FEATURES,
        tmp_path,
        num_shards=3,
        supervised_keys=("image", "label"),
    )
    assert info.splits["train"].shard_lengths == [3, 2, 2]
    found = list(DataSource("made", "train", tmp_path, skip_decode=()))
    assert_same(without_ids(found), examples)
    assert_same(found, real_tfds.examples(info.data_dir, "train"))
    theirs = tfds.builder("made", data_dir=tmp_path).info
    assert (theirs.full_name, theirs.supervised_keys) == ("made/small/2.1.0", ("image", "label"))
    assert theirs.features["objects"]["label"].names == ["x", "y"]

    write_dataset("copy", {"train": DataSource("made", "train", tmp_path)}, info.features, tmp_path)
    assert_same(without_ids(DataSource("copy", "train", tmp_path, skip_decode=())), examples)


def test_features_are_inferred_without_loss(tmp_path):
    columns = {
        "x": np.random.default_rng(0).random((4, 3)),
        "meta": {"name": list("abcd"), "n": range(4)},
    }
    info = write_dataset("inferred", {"train": columns}, data_dir=tmp_path)
    found = real_tfds.examples(info.data_dir, "train")[3]
    assert_same(
        without_ids([found]), [{"x": columns["x"][3], "meta": {"name": b"d", "n": np.int64(3)}}]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "d"}, "There is no class 'd'"),
        ({"label": 3}, "not one of its 3 classes"),
        ({"label": 0.5}, "does not fit int64"),
        ({"big": -1}, "feature 'big'"),
        ({"tensor": [[40_000], [1]]}, "feature 'tensor'"),
        ({"tensor": [1, 2]}, r"shape is \(2,\)"),
        ({"text": 5}, "must hold strings"),
        ({"text": None}, "not optional"),
        ({"image": b"not an image"}, "in no format"),
        ({"image": np.full((2, 2, 3), 0.5)}, "does not fit uint8"),
        ({"txet": ""}, "Did you mean 'text'"),
        ({"inner": {"flag": True}}, "'inner/vector' is missing"),
        ({"objects": {"label": [0], "box": []}}, "differ in length"),
        ({"pair": []}, "0 steps, not 2"),
    ],
)
def test_a_bad_example_is_named_and_nothing_is_left(tmp_path, change, message):
    with pytest.raises(core.ArgumentError, match=f"Example 1 of 'train': .*{message}"):
        write_dataset("made", {"train": [example(1), example(1) | change]}, FEATURES, tmp_path)
    assert not list(tmp_path.iterdir())


def test_steps_of_an_open_size_must_be_alike_since_only_their_total_is_stored(tmp_path):
    features = {"x": f.Sequence(f.Tensor((None,), "int32"), length=2)}
    rows = [{"x": [[1], [2]]}, {"x": [[1, 2], [3, 4]]}]
    write_dataset("even", {"train": rows}, features, tmp_path)
    assert [{"x": row["x"].tolist()} for row in DataSource("even", "train", tmp_path)] == rows
    with pytest.raises(core.ArgumentError, match="Example 2.*steps differ in size"):
        write_dataset("uneven", {"train": [*rows, {"x": [[1], [2, 3, 4]]}]}, features, tmp_path)


def test_overwriting_is_asked_for_and_a_failure_keeps_the_old(tmp_path):
    def write(*values, **options):
        write_dataset("d", {"train": [{"n": n} for n in values]}, data_dir=tmp_path, **options)

    write(1)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(2)
    with pytest.raises(core.ArgumentError):
        write(2, "three", overwrite=True)
    assert DataSource("d", "train", tmp_path)[0]["n"] == 1
    write(4, overwrite=True)
    assert DataSource("d", "train", tmp_path)[0]["n"] == 4
    assert [path.name for path in (tmp_path / "d").iterdir()] == ["1.0.0"]


def test_a_version_that_appears_meanwhile_is_not_overwritten(tmp_path):
    def overtaken():
        yield {"n": 1}
        write_dataset("d", {"train": [{"n": 2}]}, data_dir=tmp_path)

    with pytest.raises(FileExistsError):
        write_dataset("d", {"train": overtaken()}, data_dir=tmp_path)
    assert DataSource("d", "train", tmp_path)[0]["n"] == 2


@pytest.mark.parametrize("name", ["d", "d:2.0.0", "from_data_dir"])
def test_a_kill_between_the_renames_of_an_overwrite_leaves_the_dataset(tmp_path, name):
    code = """if True:
        import os, sys
        from feedline.tfds_source import write_dataset
        sys.modules["feedline.storage._replace"]._RENAME_EXCHANGE = 1 << 20  # Refused, as by NFS.
        sys.addaudithook(lambda e, to: e == "os.rename" and to[1].endswith("2.0.0") and os._exit(9))
        write_dataset("d:2.0.0", {"train": [{"n": 3}]}, data_dir=sys.argv[1], overwrite=True)
    """
    for version in (1, 2):
        write_dataset(f"d:{version}.0.0", {"train": [{"n": version}]}, data_dir=tmp_path)
    assert subprocess.call([sys.executable, "-P", "-c", code, tmp_path]) == 9
    folder = tmp_path / "d" / "2.0.0" if name == "from_data_dir" else tmp_path
    assert DataSource(name, "train", folder)[0]["n"] == 3
    assert sorted(path.name for path in (tmp_path / "d").iterdir()) == ["1.0.0", "2.0.0"]


def test_a_killed_write_leaves_no_dataset(tmp_path):
    code = """if True:
        import os, sys
        from feedline.tfds_source import write_dataset
        def dying():
            yield {"n": 1}
            os.kill(os.getpid(), 9)
        write_dataset("d", {"train": [{"n": 1}], "test": dying()}, data_dir=sys.argv[1])
    """
    assert subprocess.call([sys.executable, "-P", "-c", code, tmp_path]) == -9
    assert not find_datasets(tmp_path)
    with pytest.raises(FileNotFoundError, match="no prepared version"):
        dataset_info("d", tmp_path)
    with pytest.raises(tfds.core.DatasetNotFoundError):
        tfds.builder("d", data_dir=tmp_path)
    assert (
        write_dataset("d", {"train": [{"n": 1}]}, data_dir=tmp_path).splits.total_num_examples == 1
    )


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"as_supervised": True}])
def test_get_tfdata_gives_autograph_nothing_to_warn_about(tmp_path, options):
    write_dataset(
        "d",
        {"train": {"x": range(4), "y": range(4)}},
        data_dir=tmp_path,
        supervised_keys=("x", "y"),
    )
    code = f"""
        import os, sys
        os.dup2(1, 2)
        from feedline.tfds_source import DataSource
        print("count", len(list(DataSource("d", "train", sys.argv[1]).get_tfdata(**{options}))))
    """
    printed = python(code, tmp_path)
    assert ("count" in printed, "AutoGraph" in printed) == (True, False)


@pytest.mark.parametrize("name", ["My Photos", "my-photos", "photos:1.*.*"])
def test_a_name_that_tfds_cannot_use_is_refused_with_the_rule(tmp_path, name):
    with pytest.raises(core.ArgumentError, match="lower-case letters, digits and underscores"):
        write_dataset(name, {"train": [{"x": 1}]}, data_dir=tmp_path)
