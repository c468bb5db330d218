"""A dataset of Hugging Face reads alike from memory, from `save_to_disk` and from Parquet."""

import contextlib
import io
import json

import datasets
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from feedline import core, formats
from feedline.formats import _hub_features


def png(value, mode="L"):
    Image.new(mode, (3, 2), value).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def stored(file):
    return {"bytes": file, "path": None}


def load(what, **options):
    return formats.find(formats.Input(what), formats.FORMATS).source(**options)


@pytest.fixture(params=["object", "saved", "parquet"])
def opened(request, tmp_path):
    def open_as(rows, **features):
        dataset = datasets.Dataset.from_list(rows, datasets.Features(features))
        if request.param == "saved":
            dataset.save_to_disk(tmp_path)
        elif request.param == "parquet":
            dataset.to_parquet(tmp_path / "a.parquet")
        return load(dataset if request.param == "object" else tmp_path)

    return open_as


def test_media_are_their_files_and_labels_have_names(opened):
    rows = [
        {
            "image": stored(png(n)),
            "mask": stored(png(n, "P")),
            "views": [stored(png(7))] * n,
            "objects": [{"crop": stored(png(9)), "kind": 1}] * n,
            "grid": [[n, 1], [2, 3]],
        }
        for n in range(3)
    ]
    source = opened(
        rows,
        image=datasets.Image(),
        mask=datasets.Image(),
        views=datasets.List(datasets.Image()),
        objects=datasets.List(
            {"crop": datasets.Image(), "kind": datasets.ClassLabel(names=[*"ab"])}
        ),
        grid=datasets.Array2D((2, 2), "int16"),
    )
    for rows in ([2, 0], [1, 2]):
        batch = source.read(rows)
        assert batch["image"].tolist() == [png(n) for n in rows]
        assert batch["mask"].tolist() == [png(n, "P") for n in rows]
        assert batch["views"].to_list() == [[png(7)] * n for n in rows]
        assert batch["objects"]["crop"].to_list() == [[png(9)] * n for n in rows]
        assert batch["grid"].tolist() == [[[n, 1], [2, 3]] for n in rows]
    spec = source.spec
    assert spec["image"] == core.Spec(object, meaning="image", orient=True)
    assert (spec["mask"].meaning, spec["views"].meaning) == ("mask", "image")
    assert spec["objects"]["kind"].class_names == ("a", "b")


def test_palette_images_with_no_other_picture_are_no_masks(opened):
    assert opened([{"x": stored(png(1, "P"))}], x=datasets.Image()).spec["x"].meaning == "image"


def test_a_sound_is_its_file():
    sounds = pa.table({"sound": [{"bytes": b"RIFF", "path": "a.wav"}]})
    source = load(
        datasets.Dataset(sounds.cast(datasets.Features(sound=datasets.Audio()).arrow_schema))
    )
    assert (source[0]["sound"], source.spec["sound"].meaning) == (b"RIFF", "audio")


def test_a_path_is_followed_only_for_a_dataset_in_memory(tmp_path):
    (tmp_path / "a.png").write_bytes(png(5))
    described = datasets.Features(image=datasets.Image())
    dataset = datasets.Dataset.from_dict({"image": [str(tmp_path / "a.png")]}, described)
    assert load(dataset)[0]["image"] == png(5)
    dataset.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(core.DataError, match="holds the path .*a.png, but not the file's bytes"):
        load(tmp_path / "a.parquet")


KINDS = st.sampled_from(["Image", "ClassLabel", "List", "Sequence", "Array2D", "Json", "int8"])
KEYS = st.sampled_from(["feature", "names", "shape", "dtype", "bytes"])
FEATURES = st.recursive(
    KINDS | st.none() | st.integers(-2, 2),
    lambda x: st.lists(x) | st.builds(dict, st.dictionaries(KEYS, x), _type=KINDS),
    max_leaves=8,
)


@given(FEATURES)
def test_metadata_that_does_not_fit_loses_no_row(feature):
    columns = {
        "a": [1],
        "b": [[{"bytes": 5}]],
        "c": [{"bytes": b"x", "path": 1}],
        "d": [{"bytes": 5}],
    }
    metadata = json.dumps({"info": {"features": dict.fromkeys(columns, feature)}})
    with contextlib.suppress(pa.ArrowInvalid):  # A table's reader reports this as damage.
        table, _ = _hub_features.plain_table(pa.table(columns, metadata={"huggingface": metadata}))
        assert (table.column_names, len(table)) == ([*columns], 1)


def test_an_array_of_another_shape_than_its_feature_is_named(tmp_path):
    grid = {"_type": "Array2D", "shape": [2, 1], "dtype": "int8"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"d": grid}}})}
    parquet.write_table(pa.table({"d": [[[1, 2]]]}, metadata=metadata), tmp_path / "a.parquet")
    with pytest.raises(core.DataError, match="a.parquet.*'d' does not fit its Array2D"):
        load(tmp_path).read([0])


def test_a_mask_that_datasets_encoded_itself_is_a_mask(opened):
    rows = [{"image": Image.new("RGB", (3, 2)), "mask": Image.new("P", (3, 2), 5)}]
    source = opened(rows, image=datasets.Image(), mask=datasets.Image())
    assert (source.spec["image"].meaning, source.spec["mask"].meaning) == ("image", "mask")


def test_grey_images_are_masks_only_by_their_name(opened):
    row = {"photo": png(1), "annotation": png(2), "label": png(3, "RGB")}
    source = opened(
        [{k: stored(x) for k, x in row.items()}], **dict.fromkeys(row, datasets.Image())
    )
    assert [source.spec[name].meaning for name in row] == ["image", "mask", "image"]


def test_strings_are_text_and_bytes_are_not(opened):
    text = datasets.Value("string")
    source = opened(
        [{"a": "x", "b": [{"c": "y"}], "d": b"z"}],
        a=text,
        b=datasets.List({"c": text}),
        d=datasets.Value("binary"),
    )
    spec = source.spec
    assert [x.meaning for x in (spec["a"], spec["b"]["c"], spec["d"])] == ["text", "text", None]
