"""The forms that a split may take, its shuffle, and the warnings about it."""

import os
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from feedline import core, images
from feedline.adapters import ArraySource, ImageFolder
from feedline.pipeline import Map, Subset
from feedline.tfds_source import DataSource, write_dataset
from feedline.tfds_source import features as f
from feedline.tfds_source.writing import _examples, _shuffle

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PNG = images.encode_image(np.zeros((2, 2, 3), np.uint8), "png")


@pytest.fixture
def written(tmp_path):
    def write(rows, features=None, **options):
        write_dataset("d", {"train": rows}, features, tmp_path, overwrite=True, **options)
        source = DataSource("d", "train", tmp_path)
        return source.read(range(len(source))), source.info

    return write


@pytest.mark.parametrize("words", [["a", "longer word"], [b"a", b"more than sixteen bytes"]])
def test_a_list_of_strings_is_inferred_whatever_their_length(written, words):
    batch, _ = written([{"words": words}])
    assert batch["words"].tolist() == [[*map(os.fsencode, words)]]


def test_a_seed_draws_the_same_order_in_every_release(written):
    def order(**options):
        return written(({"n": n} for n in range(8)), shuffle=True, **options)[0]["n"].tolist()

    assert (order(), order(seed=7)) == ([5, 7, 2, 0, 3, 1, 6, 4], [5, 4, 2, 3, 1, 0, 7, 6])


def test_the_order_does_not_depend_on_the_memory(written, monkeypatch, tmp_path):
    expected, _ = written({"n": range(300)}, shuffle=True)
    monkeypatch.setattr(_shuffle, "_BYTES_IN_MEMORY", 1500)
    monkeypatch.setattr(_examples, "_BYTES_PER_READ", 100)
    found, _ = written({"n": range(300)}, shuffle=True, num_shards=2)
    assert found["n"].tolist() == expected["n"].tolist() != sorted(found["n"]) == [*range(300)]
    assert not list(tmp_path.rglob(".*"))


def test_the_shuffle_holds_little(monkeypatch, tmp_path):
    monkeypatch.setattr(_shuffle, "_BYTES_IN_MEMORY", 1 << 20)
    tracemalloc.start()
    try:
        payloads = (core.Strings.of([bytes(10_000)] * 4) for _ in range(500))
        found = _shuffle.shuffled(payloads, 0, f"{tmp_path}/s")
        assert sum(len(piece.data) for piece in found) == 20_000_000
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_shuffle_that_makes_no_sense_is_refused(written):
    with pytest.raises(core.ArgumentTypeError, match="shuffle=True and seed="):
        written({"n": [1]}, shuffle=0)
    with pytest.raises(core.ArgumentError, match="disable_shuffling"):
        written({"n": [1]}, shuffle=True, disable_shuffling=True)


def test_sorted_labels_are_warned_of(written):
    kinds, described = {"kind": ["b"] * 9 + ["a"] * 9}, {"kind": f.ClassLabel(names="ab")}
    with pytest.warns(UserWarning, match=r"sorted by 'kind'.*train\[80%:\].*shuffle=True"):
        assert written(kinds, described)[0]["kind"].tolist() == [1] * 9 + [0] * 9
    with pytest.warns(UserWarning, match="sorted by 'label'"):
        written({"label": np.arange(30) // 10})
    written(kinds, described, shuffle=True)
    written(kinds, described, disable_shuffling=True)
    for labels in (np.arange(30) % 3, range(30), [1] * 30, [0, 0, 1]):
        written({"label": labels})


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_data_frame_loses_nothing(written, make):
    columns = {"n": [2**62 + 1, -1], "x": [0.1, 1e300], "s": ["é", ""], "v": [[0.1], [0.2, 0.3]]}
    times = np.array(["2020-01-02T03:04:05.000006", "1960-01-01"], "M8[us]")
    batch, _ = written(make(columns | {"t": times}))
    assert (batch["n"].tolist(), batch["x"].tolist()) == (columns["n"], columns["x"])
    assert (batch["s"].tolist(), batch["v"].to_list()) == (["é".encode(), b""], columns["v"])
    assert (batch["t"].astype(str).astype("M8[us]") == times).all()


def test_a_named_index_is_kept_and_a_gap_is_refused(written):
    frame = pd.DataFrame({"id": ["a", "b"], "n": [1, 2]})
    assert written(frame.set_index("id"))[0]["id"].tolist() == [b"a", b"b"]
    with pytest.raises(core.ArgumentError, match="no value in row 1"):
        written(frame.assign(n=pd.array([1, None])))


def test_a_sources_rows_vary_in_length_only_if_they_do(written):
    class Bare:
        def __len__(self):
            return 300

        def read(self, indices):
            return ArraySource({"even": [[1, 2]] * 300, "late": late}).read(indices)

    late = core.Ragged.from_row_lengths(np.arange(301), [1] * 299 + [2])
    batch, info = written(Bare())
    assert info.features.shape == {"even": (2,), "late": (None,)}
    assert batch["late"].to_list() == late.to_list()


def test_an_image_folder_and_a_dataset_bring_their_features(written, tmp_path):
    for name in ("a/cat/1.png", "a/dog/1.png", "b/dog/1.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(PNG)
    _, info = written(Subset(ImageFolder(tmp_path / "a"), [1, 0]))
    assert (type(info.features["image"]), info.features["label"].names) == (f.Image, ["cat", "dog"])
    _, mapped = written(
        Map(ImageFolder(tmp_path / "a"), lambda b: {"photo": b["image"], "y": 1 - b["label"]})
    )
    assert {key: type(x) for key, x in mapped.features.items()} == {"photo": f.Image, "y": f.Tensor}
    _, info = written(ImageFolder(tmp_path / "a"))
    copy = write_dataset("copy", {"train": DataSource("d", "train", tmp_path)}, None, tmp_path)
    assert repr(copy.features) == repr(info.features)
    splits = {"train": ImageFolder(tmp_path / "a"), "test": ImageFolder(tmp_path / "b")}
    with pytest.raises(core.ArgumentError, match="same class_names"):
        write_dataset("both", splits, None, tmp_path)


def test_an_images_path_is_not_stored_as_text_unnoticed(written, tmp_path):
    path = tmp_path / "a.PNG"
    path.write_bytes(PNG)
    frame = pd.DataFrame({"image": [str(path)]})
    for rows in ([{"image": str(path)}], frame):
        with pytest.warns(UserWarning, match=r"'image' looks like the path .*features.Image\(\)"):
            assert written(rows)[0]["image"][0] == bytes(path)
    assert written(frame, {"image": f.Image()})[0]["image"][0] == PNG
    with pytest.raises(core.ArgumentError, match=r"features.Image\(\)"):
        written([{"image": path}])
    written([{"image": PNG, "file_name": "a.png"}])
