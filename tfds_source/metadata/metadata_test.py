"""Finding a dataset, and metadata that is odd or hostile."""

import json
import shutil
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader
from feedline.tfds_source import DataSource, dataset_info, write_dataset
from feedline.tfds_source import features as f
from feedline.tools.testing.record_files import write_examples


def write(data_dir, name="d", features=None, examples=({"n": 1},)):
    return Path(write_dataset(name, {"train": list(examples)}, features, data_dir).data_dir)


def edit_features(folder, change):
    document = json.loads((folder / "features.json").read_text())
    change(document["featuresDict"]["features"])
    (folder / "features.json").write_text(json.dumps(document))


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    for name in ("my_set:1.2.0", "my_set:1.10.0", "my_set:2.0.0", "c4/en:3.0.0", "c4/de:3.1.0"):
        write(tmp_path, name)
    (tmp_path / "my_set" / "3.0.0").mkdir()
    (tmp_path / "my_set" / "4.0.0.incompleteABC").mkdir()
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("my_set", "my_set/2.0.0"),
        ("MySet", "my_set/2.0.0"),
        ("my_set:1.*.*", "my_set/1.10.0"),
        ("my_set:1.2.0", "my_set/1.2.0"),
        ("c4", "c4/en/3.0.0"),
        ("c4:3.0.0", "c4/en/3.0.0"),
        ("c4/de", "c4/de/3.1.0"),
    ],
)
def test_names(catalog, name, folder):
    assert dataset_info(name).data_dir == str(catalog / folder)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_sets", "Did you mean 'my_set'. Available: c4, my_set"),
        ("c4/fr", "no config 'fr'.*Available: de, en"),
        ("my_set:3.*.*", "Available: 1.2.0, 1.10.0, 2.0.0"),
        ("my_set:1", "a version looks like"),
        ("/data/mnist", "from_data_dir"),
        ("from_data_dir", "It holds: c4, my_set"),
    ],
)
def test_an_unknown_name_lists_what_is_there(catalog, name, message):
    with pytest.raises(core.FeedlineError, match=message):
        dataset_info(name, catalog)


def test_a_copy_without_its_default_config(catalog):
    shutil.rmtree(catalog / "c4" / ".config")
    with pytest.raises(core.ArgumentError, match="Available: de, en"):
        dataset_info("c4")
    shutil.rmtree(catalog / "c4" / "en")
    assert dataset_info("c4").config_name == "de"


def test_a_state_follows_the_data_and_not_its_place(tmp_path):
    def loader(folder):
        return Loader(DataSource("from_data_dir", "train", folder), 1)

    state = loader(write(tmp_path / "first", examples=[{"n": 1}, {"n": 2}])).state_dict()
    loader(shutil.move(tmp_path / "first/d/1.0.0", tmp_path / "moved")).load_state_dict(state)
    with pytest.raises(ValueError, match="fingerprint"):
        loader(write(tmp_path / "other", examples=[{"n": 1}, {"n": 3}])).load_state_dict(state)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    folder = write(tmp_path, features={"n": f.ClassLabel(names=["é", "b"])})
    for path in [*folder.glob("*.json"), *folder.glob("*.txt")]:
        path.write_text(path.read_text("utf-8") + "\n", encoding, newline="\r\n")
    assert DataSource("d", "train", tmp_path).info.features["n"].names == ["é", "b"]


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"name": "d", "splits": [3]}', "[" * 100_000], ids=range(5)
)
def test_broken_metadata_is_named(tmp_path, name, content):
    (write(tmp_path) / name).write_text(content)
    with pytest.raises(core.DataError, match=name):
        DataSource("d", "train", tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info.pop("name"), 'no "name" for the dataset'),
        (lambda info: info.update(name=None), 'no "name" for the dataset'),
        (lambda info: info["splits"][0].pop("name"), 'no "name" for a split'),
        (lambda info: info["splits"][0].update(filepathTemplate="{X}"), "unknown variable 'X'"),
        (lambda info: info.update(supervisedKeys={"a": 1}), "field 'featureKey' is missing"),
    ],
)
def test_a_missing_field_is_named(tmp_path, change, message):
    path = write(tmp_path) / "dataset_info.json"
    change(info := json.loads(path.read_text()))
    path.write_text(json.dumps(info))
    with pytest.raises(core.DataError, match=rf"dataset_info\.json.*{message}"):
        dataset_info("d", tmp_path)


def labels_from(tmp_path, content):
    folder = write(tmp_path, features={"n": f.ClassLabel(num_classes=3)})
    (folder / "n.labels.txt").write_bytes(content)
    return dataset_info("d", tmp_path).features["n"].names


@pytest.mark.parametrize("ends", [["\r"] * 3, ["\r", "\r", ""], ["\r\n", "\r", "\n"]])
def test_labels_with_any_line_ends(tmp_path, ends):
    names = ["a b", "c\u2028d", "e"]
    text = "".join(name + end for name, end in zip(names, ends, strict=True))
    assert labels_from(tmp_path, text.encode()) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b" \r\n", "is empty"), (b"\xef\xbb\xbf", "is empty"), (b"a\nb", "has 2")],
)
def test_a_labels_file_must_name_every_class(tmp_path, content, message):
    with pytest.raises(core.DataError, match=rf"n\.labels\.txt {message}.* 3 classes"):
        labels_from(tmp_path, content)


def test_without_features_json_all_splits_have_one_form(tmp_path):
    described = {"n": f.Tensor((None,), "int64")}
    splits = {"train": [{"n": [1]}], "test": [{"n": [1, 2]}], "absent": [{"n": [3]}]}
    folder = Path(write_dataset("d", splits, described, tmp_path).data_dir)
    for path in (folder / "features.json", *folder.glob("*-absent.*")):
        path.unlink()
    with pytest.warns(UserWarning, match="features.json is missing"):
        assert DataSource("d", "train", tmp_path).read([0])["n"].to_list() == [[1]]
    for path in folder.glob("*-of-*"):
        path.unlink()
    info = dataset_info("d", tmp_path)
    assert info.splits.total_num_examples == 3
    with pytest.raises(core.NotFoundError, match="features.json is missing, and there are no"):
        info.features["n"]


def test_without_features_json_a_later_record_is_an_error_and_not_a_misread(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.tfds_source.metadata._stored_features._MOST_RECORDS", 1)
    folder = write(tmp_path, "d", {"n": f.Tensor((None,), "int64")}, [{"n": [1]}, {"n": [1, 2]}])
    (folder / "features.json").unlink()
    with pytest.warns(UserWarning, match="features.json is missing"):
        source = DataSource("d", "train", tmp_path)
    with pytest.raises(core.DataError, match="'n' has 2 values.*has no features.json"):
        source.read([0, 1])


def test_other_data_points_to_load(tmp_path, monkeypatch):
    (folder := tmp_path / "pets").mkdir()
    (folder / "a.jpg").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "none"))
    for name, data_dir in [
        *((name, None) for name in (folder, str(folder), "pets", "./pets")),
        *(("from_data_dir", folder), ("pets", tmp_path), ("pets", folder)),
    ]:
        with pytest.raises(core.FeedlineError, match=r"folder of images, use feedline\.load"):
            DataSource(name, "train", data_dir)


def test_deep_nesting_is_refused(tmp_path):
    def deepen(features):
        for _ in range(40):
            kind = "tensorflow_datasets.core.features.sequence_feature.Sequence"
            features["n"] = {"pythonClassName": kind, "sequence": {"feature": features["n"]}}

    edit_features(write(tmp_path), deepen)
    with pytest.raises(core.DataError, match="at most 32 deep"):
        DataSource("d", "train", tmp_path)


def test_a_tensor_that_unpacks_past_its_shape_is_refused(tmp_path):
    folder = write(tmp_path, features={"n": f.Tensor((), "int64", encoding="zlib")})
    write_examples(next(folder.glob("*-of-*")), [{"n": zlib.compress(bytes(10**7))}])
    with pytest.raises(core.DataError, match=r"record 0.*'n'.*more than 8 bytes"):
        DataSource("d", "train", tmp_path)[0]


def test_a_custom_class_is_read_raw_with_one_warning_and_never_imported(tmp_path):
    folder = write(tmp_path, examples=[{"n": 1, "mesh": {"points": [1, 2], "name": "a"}}] * 3)
    custom = {"pythonClassName": "this.Mesh", "jsonFeature": {"json": "{}"}}
    edit_features(folder, lambda features: features.update(mesh=custom))
    with pytest.warns(UserWarning, match=r"mesh \(this\.Mesh\)") as warnings:
        examples = list(DataSource("d", "train", tmp_path).examples())
    assert (len(warnings), examples[0]["n"], examples[0]["mesh"]["points"].tolist()) == (
        1,
        1,
        [1, 2],
    )
    assert "this" not in sys.modules


def test_a_template_cannot_leave_the_dataset(tmp_path):
    path = write(tmp_path) / "dataset_info.json"
    path.write_text(path.read_text().replace("{DATASET}", "../{DATASET}"))
    with pytest.raises(core.DataError, match="outside the dataset"):
        dataset_info("d", tmp_path)


_BYTES = f.Tensor((None, None), "uint8", encoding="bytes")
_ONE = {"x/value": [b"a"], "x/shape": [1, 1]}
_NESTED = {"x/ragged_flat_values": [7, 8], "x/ragged_row_lengths_0": [0, 2]}


@pytest.mark.parametrize(
    ("feature", "good", "change", "problem"),
    [
        (f.Sequence(_BYTES), _ONE, {"x/shape": [1, 1, 1, 1]}, "one shape for each value"),
        (
            f.Sequence(_BYTES),
            _ONE,
            {"x/value": [b"a", b"bc"], "x/shape": [1] * 4},
            "2 bytes do not",
        ),
        (f.Sequence(_BYTES, 1), _ONE, {"x/value": [b"bc"]}, "2 bytes do not"),
        (
            f.Sequence(f.Sequence("int64")),
            _NESTED,
            {"x/ragged_row_lengths_0": [1]},
            "do not add up",
        ),
    ],
)
def test_a_value_that_does_not_decode_names_its_record(tmp_path, feature, good, change, problem):
    empty = [np.zeros((0, 0), np.uint8)] if feature.length else []
    folder = write(tmp_path, examples=[{"x": empty}] * 3, features={"x": feature})
    (folder / "feedline.index").unlink()
    write_examples(next(folder.glob("*-of-*")), [good, good | change, good])
    with pytest.raises(core.DamagedPayloadError, match=rf"record 1 .*'x'.*{problem}"):
        DataSource("d", "train", tmp_path).read([0, 2, 1, 0])
