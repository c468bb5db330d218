"""A format in one file gets folders, globs, splits and conversion."""

import numpy as np
import pytest

import feedline as fl
from feedline import core, tfds_source
from feedline.examples.extending_format import Npy


def test_it_loads_and_converts(tmp_path):
    for n, name in enumerate(["train/a", "train/deep/b", "test/a"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "in" / name, [n, n])
    (tmp_path / "in/README.md").write_text("Not data.")
    (batch,) = fl.load(tmp_path / "in", "train", format=Npy).loader(2)
    assert batch["array"].tolist() == [[0, 0], [1, 1]]
    assert len(fl.load(tmp_path / "in/*/a.npy", "all", format=Npy)) == 2
    with pytest.raises(core.ArgumentError, match="several splits.*train, test"):
        fl.load(tmp_path / "in", format=Npy)
    done = tfds_source.convert_dataset(tmp_path / "in", "made", tmp_path, kind=Npy)
    assert done.kind == "npy"
    assert fl.load("made", "test", data_dir=tmp_path)[0]["array"].tolist() == [2, 2]
