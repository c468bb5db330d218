"""The command in the error for a dataset that is not prepared does prepare it."""

import shlex
import sys

import numpy as np
import pytest
from tensorflow_datasets.image_classification import mnist

import feedline as fl
from feedline import core
from feedline.tools.testing.real_tfds import tfds


def test_mnist(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "my data"))
    with pytest.raises(
        core.NotFoundError, match="pip install tensorflow tensorflow-datasets"
    ) as error:
        fl.load("mnist", "train")
    _, flag, program, *arguments = shlex.split(str(error.value).splitlines()[-1])

    # Made-up raw files take the place of the download.
    pixels = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 1), np.uint8)
    (tmp_path / "data").write_bytes(bytes(16) + pixels.tobytes())
    (tmp_path / "labels").write_bytes(bytes(8) + bytes(range(3)))
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 3)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 2)
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download_and_extract",
        lambda _, urls: {name: tmp_path / name.partition("_")[2] for name in urls},
    )
    monkeypatch.setattr(sys, "argv", [flag, *arguments])
    exec(program, {})

    batch = fl.load("mnist", "train", skip_decode=()).read([0, 1, 2])
    assert sorted(batch["label"]) == [0, 1, 2]
    np.testing.assert_array_equal(np.stack(batch["image"]), pixels[batch["label"]])
