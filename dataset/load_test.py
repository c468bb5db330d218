"""`load` finds the format and the splits of each kind of input."""

import collections
import gzip
import os
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import feedline as fl
from feedline import adapters, core, images, tfds_source
from feedline.tools.testing.record_files import flip_byte, write_examples


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def pictures(root, *names):
    write(root, dict.fromkeys(names, images.encode_image(np.zeros((2, 2, 3), np.uint8), "png")))


def column(data, name="n"):
    return data.read(range(len(data)))[name].tolist()


def test_a_tfds_dataset_by_name_or_by_any_of_its_folders(tmp_path, monkeypatch):
    info = tfds_source.write_dataset(
        "d", {"train": {"n": [1, 2]}, "test": {"n": [3]}}, None, tmp_path
    )
    for folder in (tmp_path, tmp_path / "d", info.data_dir):
        assert column(fl.load(folder, "test")) == [3]
    assert column(fl.load("d:1.*.*", "train[1:]+test", data_dir=tmp_path)) == [2, 3]
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert fl.load("d", "train").fingerprint == tfds_source.DataSource("d", "train").fingerprint
    with pytest.raises(core.ArgumentError, match="several splits.*train, test"):
        fl.load("d")
    with pytest.raises(core.NotFoundError, match="No file or folder is named dd.*Did you mean 'd'"):
        fl.load("dd")


def test_splits_of_images_share_their_labels(tmp_path):
    pictures(
        tmp_path / "zip", "train/cat/1.png", "train/dog/1.png", "val/dog/2.png", "extra/dog/3.png"
    )
    data = fl.load(tmp_path, "val")
    assert (column(data, "label"), data.spec["label"].class_names) == ([1], ("cat", "dog"))
    assert column(fl.load(tmp_path, "all"), "label") == [0, 1, 1, 1]
    assert column(fl.load(tmp_path / "zip", "extra"), "label") == [1]
    folder = tmp_path / "zip/train"
    assert fl.load(folder, "train").fingerprint == adapters.ImageFolder(folder).fingerprint
    assert column(fl.load(folder, class_names=["dog", "cat"]), "label") == [1, 0]
    with pytest.raises(core.ArgumentError, match="has no splits, so it has no 'train'"):
        fl.load(tmp_path / "zip/val", "train")


def test_tables_by_file_glob_folder_and_list(tmp_path):
    write(
        tmp_path,
        {
            "train.csv": "n\n1\n",
            "test.csv": "n\n2\n",
            "sample.csv": "n\n3\n",
            "a.json": '{"n": 4}\n{"n": 4}',
        },
    )
    assert column(fl.load(tmp_path, "test")) == [2]
    assert column(fl.load(tmp_path / "t*.csv", "all")) == [2, 1]
    assert column(fl.load([tmp_path / "sample.csv", tmp_path / "a.json"])) == [3, 4, 4]
    assert column(fl.load(tmp_path / "a.json", "train", dtypes={"n": "float32"})) == [4.0, 4.0]
    with pytest.raises(core.UnknownNameError, match="Did you mean 'train'"):
        fl.load(tmp_path, "trian")
    with pytest.raises(core.ArgumentTypeError, match="tables does not take 'class_names'"):
        fl.load(tmp_path, "test", class_names=[])


def test_records_of_any_name_and_none_is_left_out_for_its_damage(tmp_path):
    write_examples(tmp_path / "train/part-0", [{"n": 1}])
    path = write_examples(tmp_path / "test/part-0", [{"n": 2}])
    write(tmp_path, {"train/part-1.gz": gzip.compress(path.read_bytes()), "train/notes.txt": "No."})
    assert column(fl.load(tmp_path, "train")) == [1, 2]
    flip_byte(path, 1)
    with pytest.raises(core.DamagedRecordError, match="test/part-0"):
        len(fl.load(tmp_path, "test"))


@pytest.mark.parametrize("name", ["a.zip", "tiny.bin", "empty", ""])
def test_what_no_format_takes(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "b")
    write(tmp_path, {"tiny.bin": b"\1\2", "empty": b""})
    with pytest.raises(
        core.ArgumentError, match="(?s)No format takes.*images: .*tables: .*records: "
    ):
        fl.load(tmp_path / name)


def test_a_mixed_folder_says_what_is_left_out(tmp_path):
    pictures(tmp_path, "a.png", "b.png")
    write(tmp_path, {"t.csv": "n\n1\n"})
    with pytest.warns(UserWarning, match="tables are left out.*format='tables'"):
        assert len(fl.load(tmp_path)) == 2
    assert column(fl.load(tmp_path, format="tables")) == [1]


@pytest.mark.parametrize("kind", ["images", "tables", "records"])
def test_each_folder_is_listed_once(tmp_path, monkeypatch, kind):
    for split in ("train", "test"):
        folder = tmp_path / "data" / split / "a"
        if kind == "images":
            pictures(folder, "1.png")
        elif kind == "tables":
            write(folder, {"1.csv": "n\n1\n"})
        else:
            write_examples(folder / "part-0", [{"n": 1}])
    listed, original = collections.Counter(), os.scandir

    def scandir(path):
        listed[str(path).rstrip("/")] += 1
        return original(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert len(fl.load(tmp_path / "data", "train")) == 1
    assert [n for path, n in listed.items() if path.startswith(f"{tmp_path}/data")] == [1] * 5


def test_objects_in_memory(tmp_path):
    assert column(fl.load(pd.DataFrame({"n": [1, 2], "m": [3, 4]}))) == [1, 2]
    assert column(fl.load([{"n": 1}, {"n": 2}])) == [1, 2]
    assert fl.load(np.arange(3))[2] == 2
    source = adapters.ArraySource({"n": [5]})
    assert fl.load(fl.load(source)).source is source
    with pytest.raises(core.ArgumentTypeError, match="generator has no rows with random access"):
        fl.load(n for n in range(3))
    with pytest.raises(core.ArgumentError, match="has no splits"):
        fl.load(source, "test")


def test_a_materialized_folder(tmp_path):
    stored = fl.load({"n": [1, 2]}).materialize(path=tmp_path, version=1)
    assert column(fl.load(tmp_path)) == column(fl.load(stored.source.path)) == [1, 2]


def test_any_subfolder_of_classes_can_be_the_split(tmp_path):
    pictures(tmp_path, "train/cat/1.png", "train/dog/1.png", "holdout/dog/2.png")
    assert column(fl.load(tmp_path, "holdout"), "label") == [1]


def test_any_object_with_a_length_and_items():
    class Squares:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return {"n": index**2}

    assert column(fl.load(Squares())) == [0, 1, 4]
    assert fl.load(range(2, 5)).read([2]).tolist() == [4]


def test_a_column_that_is_a_list_of_arrays_is_never_transposed():
    data = fl.load({"n": [np.arange(1), np.arange(3)], "label": [0, 1]})
    assert [row["n"].tolist() for row in data] == [[0], [0, 1, 2]]
    with pytest.raises(core.ArgumentError, match="'a/n'.*ambiguous.*np.stack"):
        fl.load({"a": {"n": [np.arange(3), np.arange(3)]}})


@pytest.mark.parametrize("name", ["Split-eval/1.csv", "data/eval-00000.csv"])
def test_the_only_split_in_a_folder_is_not_taken_for_another(tmp_path, name):
    write(tmp_path / "d", {name: "n\n1\n"})
    assert column(fl.load(tmp_path / "d", "eval")) == column(fl.load(tmp_path / "d")) == [1]
    with pytest.raises(core.ArgumentError, match="no 'train'"):
        fl.load(tmp_path / "d", "train")


def test_a_part_of_a_split_is_taken_with_a_slice(tmp_path):
    write(tmp_path, {"train.csv": "n\n1\n", "test.csv": "n\n2\n"})
    with pytest.raises(core.ArgumentError, match=r"Only a TFDS dataset.*data\[:100\]"):
        fl.load(tmp_path, "train[:50%]")


@pytest.mark.parametrize(
    "join", [fl.concat, lambda each: fl.mix(dict(zip("ab", each, strict=True)))]
)
def test_labels_that_stand_for_other_classes_are_not_joined(tmp_path, join):
    pictures(tmp_path, "old/cat/1.png", "old/dog/1.png", "new/dog/1.png")
    with pytest.raises(core.ArgumentError, match="0 in 'label' is 'cat' .* 'dog'.*class_names"):
        join([tmp_path / "old", tmp_path / "new"])
    new = fl.load(tmp_path / "new", class_names=["cat", "dog"])
    assert sorted(column(join([tmp_path / "old", new]), "label")) == [0, 1, 1]


@pytest.mark.parametrize(
    "names",
    [
        {"train": "trainset.csv", "test": "testset.csv", "val": "ValData.csv"},
        {"train": "train0000.csv", "validation": "validate0000.csv"},
        {"train": "a_train-00000-of-00001.parquet", "test": "a_test-00000-of-00001.parquet"},
        {
            split: f"data/{split}-00000-of-00001-0a1b.parquet"
            for split in ("train", "validation_matched", "validation_mismatched", "unsupervised")
        },
    ],
)
def test_files_named_for_splits_are_splits(tmp_path, names):
    for n, name in enumerate(names.values()):
        table = pd.DataFrame({"n": [n]})
        content = table.to_csv(index=False) if name.endswith("csv") else table.to_parquet()
        write(tmp_path, {name: content})
    assert [column(fl.load(tmp_path, split)) for split in names] == [[n] for n in range(len(names))]
    with pytest.raises(core.ArgumentError, match="several splits"):
        fl.load(tmp_path)


def test_records_named_validate_are_the_validation_split(tmp_path):
    for n, name in enumerate(["train0000", "validate0000"]):
        write_examples(tmp_path / f"{name}.tfrecord", [{"n": n}])
    assert column(fl.load(tmp_path, "validation")) == column(fl.load(tmp_path, "validate")) == [1]


def test_a_folder_is_its_files_at_any_depth_each_once_and_less_the_hidden(tmp_path):
    names = ["a.csv", "more/b.csv", "_temporary/0/c.csv", "more/.staging/d.csv", "_e.csv"]
    write(root := tmp_path / "_out", {name: f"n\n{n}\n" for n, name in enumerate(names)})
    (root / "newest").symlink_to("more")
    (root / "same.csv").symlink_to("a.csv")
    for given in (root, root / "**/*.csv", [root, root / "more/../a.csv"]):
        assert column(fl.load(given)) == [0, 1]
    assert column(fl.load(root / "_temporary")) == [2]


def test_an_underscore_hides_no_image(tmp_path):
    pictures(tmp_path, "_other/_DSC1.png", "cat/_DSC2.png")
    assert column(fl.load(tmp_path), "label") == [0, 1]


def test_a_phone_photo_is_upright_from_a_folder_and_from_a_tar(tmp_path):
    (exif := Image.Exif())[274] = 6
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (16, 8)).save(tmp_path / "photos/1.jpg", exif=exif)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "photos/1.jpg", "1.jpg")
    for name, key in {"photos": "image", "a.tar": "jpg"}.items():
        loader = fl.load(tmp_path / name).loader(1, transform=f"decode(key={key!r})")
        assert loader.batch_at(0)[key].shape == (1, 16, 8, 3)
