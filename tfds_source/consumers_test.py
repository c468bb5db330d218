"""Grain and PyTorch's DataLoader take a source as it is."""

import grain
import pytest
import torch

from feedline.tfds_source import DataSource, write_dataset


@pytest.fixture
def source(tmp_path):
    write_dataset("d", {"train": {"n": range(50)}}, data_dir=tmp_path, num_shards=4)
    return DataSource("d", "train", tmp_path)


def test_grain(source):
    batches = grain.MapDataset.source(source).shuffle(0).batch(8)
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(50))


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork")])
def test_pytorch(source, workers, context):
    source.read([0])
    loader = torch.utils.data.DataLoader(
        source, 8, shuffle=True, num_workers=workers, multiprocessing_context=context
    )
    assert sorted(n for batch in loader for n in batch["n"].tolist()) == list(range(50))
