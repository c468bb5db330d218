"""The older forms of features.json read as TFDS reads them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from feedline.tfds_source import DataSource, decode_image
from feedline.tools.testing import assert_same, real_tfds
from feedline.tools.testing.oracle import from_tensorflow
from feedline.tools.testing.real_tfds import tfds

F = tfds.features
PREFIX = "tensorflow_datasets.core.features."


def old(name, content):
    return {"type": PREFIX + name, "content": content}


def plain_form(_):
    label = old("class_label_feature.ClassLabel", {"num_classes": 2})
    image = {"shape": [None, None, 3], "dtype": "uint8", "encoding_format": "png"}
    objects = old("features_dict.FeaturesDict", {"label": label})
    return old(
        "features_dict.FeaturesDict",
        {
            "image": old("image_feature.Image", image),
            "text": old("text_feature.Text", {}),
            "vector": old("tensor_feature.Tensor", {"shape": [None, 2], "dtype": "int32"}),
            "objects": old("sequence_feature.Sequence", {"feature": objects, "length": None}),
        },
    )


def proto_form(today):
    return old("features_dict.FeaturesDict", today["featuresDict"]) | {
        "proto_cls": "tensorflow_datasets.FeaturesDict"
    }


def proto_form_as_a_string(today):
    return proto_form(today) | {"content": json.dumps(today["featuresDict"])}


@pytest.mark.parametrize("form", [plain_form, proto_form, proto_form_as_a_string])
def test_forms(tmp_path, form):
    features = {
        "image": F.Image(),
        "text": F.Text(),
        "vector": F.Tensor(shape=(None, 2), dtype=np.int32),
        "objects": F.Sequence({"label": F.ClassLabel(names=["no", "yes"])}),
    }
    examples = [
        {
            "image": np.full((n, 2, 3), n, np.uint8),
            "text": "é" * n,
            "vector": [[n, 1]] * n,
            "objects": {"label": ["yes"] * n},
        }
        for n in range(1, 6)
    ]
    folder = real_tfds.prepare(tmp_path, "forms", features, {"train": examples})
    path = Path(folder, "features.json")
    path.write_text(json.dumps(form(json.loads(path.read_text()))))
    source = DataSource("forms", "train", tmp_path, skip_decode=())
    assert_same(list(source.examples(ordered=True)), real_tfds.examples(folder, "train"))
    assert source.builder.info.features["objects"]["label"].names == ["no", "yes"]


def test_a_dataset_without_features_json_is_read_as_stored(tmp_path):
    features = {
        "image": F.Image(),
        "label": F.ClassLabel(names=["cat", "dog"]),
        "point": F.Tensor(shape=(2,), dtype=np.float32),
        "objects": F.Sequence({"label": F.ClassLabel(names=["no", "yes"]), "name": F.Text()}),
    }
    examples = [
        {
            "image": np.full((n, 2, 3), n, np.uint8),
            "label": n % 2,
            "point": [n, 0.5],
            "objects": {"label": ["yes"] * n, "name": ["é"] * n},
        }
        for n in range(1, 6)
    ]
    folder = real_tfds.prepare(tmp_path, "old", features, {"train": examples})
    expected = real_tfds.examples(folder, "train")
    fingerprint = DataSource("old", "train", tmp_path).fingerprint
    Path(folder, "features.json").unlink()
    with pytest.warns(UserWarning, match="features.json is missing") as warnings:
        source = pickle.loads(pickle.dumps(DataSource("old", "train", tmp_path)))
    assert (len(warnings), source.fingerprint) == (1, fingerprint)
    in_tensorflow = map(from_tensorflow, source.get_tfdata(ordered=True))
    for found in (source.examples(ordered=True), in_tensorflow):
        assert_same([each | {"image": decode_image(each["image"])} for each in found], expected)
    assert source.info.features["label"].names == ["cat", "dog"]
    assert source.info.features["objects"]["label"].names == ["no", "yes"]
