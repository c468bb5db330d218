"""Scans of users' subclasses of the readers, with no version anywhere, and of a repaired shard."""

import os
from pathlib import Path

import numpy as np
import pytest

from feedline import records
from feedline.pipeline import materialize, statistics
from feedline.tfds_source import DataSource, features, write_dataset

pytestmark = pytest.mark.usefixtures("cache_dir")


@pytest.fixture
def shard(tmp_path):
    rows = [{"id": n, "text": "x" * 5000} for n in range(200)]
    info = write_dataset(
        "d",
        {"train": rows},
        {"id": features.Scalar("int64"), "text": features.Text()},
        tmp_path,
        num_shards=1,
    )
    return Path(info.splits["train"].filepaths[0])


@pytest.mark.parametrize("base", [DataSource, records.ExampleSource])
@pytest.mark.parametrize("row", [0, 100], ids=["in the sample", "rare"])
def test_a_changed_attribute_or_helper_is_seen(base, row, shard, tmp_path):
    class Marked(base):
        def read(self, indices):
            return {"id": self.marked(super().read(indices)["id"])}

        def marked(self, ids):
            return np.where(ids == row, self.mark, ids)

    class Doubled(Marked):
        def marked(self, ids):
            return np.where(ids == row, 2 * self.mark, ids)

    for kind, mark, expected in [(Marked, 500, 500), (Marked, 600, 600), (Doubled, 600, 1200)]:
        source = kind("d", "train", tmp_path) if base is DataSource else kind(shard)
        source.mark = mark
        assert statistics(source, "id")["id"].max == materialize(source)[row]["id"] == expected


@pytest.mark.filterwarnings("ignore:.* (damaged rows|same version)")
def test_a_repaired_shard_gives_its_rows_back(shard, tmp_path):
    whole, sizes = shard.read_bytes(), []
    damaged = bytearray(whole)
    damaged[whole.index(b"xxxx", len(whole) // 2)] ^= 1  # The stored checksums stay the same.
    for time, content in enumerate([damaged, whole]):
        shard.write_bytes(content)
        os.utime(shard, (time, time))
        source = DataSource("d", "train", tmp_path)
        sizes.append(len(materialize(source, path=tmp_path / "kept", version=1, skip_damaged=True)))
    assert sizes == [199, 200]
