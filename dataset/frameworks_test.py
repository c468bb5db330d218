"""Other libraries' datasets come in, and batches go out to each framework."""

import threading

import datasets
import jax
import numpy as np
import pytest
import torch

import feedline as fl
from feedline import core


def test_batches_go_to_pytorch_and_jax_and_share_the_position():
    loader = fl.load({"n": np.arange(4, dtype=np.int32), "s": list("abcd")}).loader(2)
    batch = next(iter(loader.to_torch(strings=False)))
    assert ([*batch], torch.is_tensor(batch["n"]), loader.step) == (["n"], True, 1)
    found = [batch["n"] for batch in loader.to_jax(jax.devices()[0])]
    assert isinstance(found[0], jax.Array)
    assert np.concatenate(found).tolist() == [0, 1, 2, 3]


def test_a_pytorch_dataset_is_read_on_the_callers_thread():
    class Threads(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return threading.get_ident()

    (batch,) = fl.load(Threads())[1:].loader(3)
    assert batch.tolist() == [threading.get_ident()] * 3


@pytest.mark.parametrize("saved", [False, True])
def test_hugging_face(tmp_path, saved):
    features = datasets.Features(n=datasets.Value("int8"), label=datasets.ClassLabel(names=[*"ab"]))
    train = datasets.Dataset.from_dict({"n": [1, 2], "label": [1, 0]}, features)
    given = datasets.DatasetDict(train=train, holdout=train.select([1]))
    if saved:
        given.save_to_disk(given := tmp_path)
        assert len(fl.load(tmp_path / "train")) == 2
    assert fl.load(given, "holdout", columns="n")[0] == {"n": 2}
    assert fl.load(given, "train").spec["label"].class_names == ("a", "b")
    with pytest.raises(core.ArgumentError, match="train, holdout"):
        fl.load(given)


@pytest.mark.parametrize("row", [np.array, torch.tensor])
def test_a_list_of_arrays_from_a_transform_is_rows_and_no_tuple(row):
    loader = fl.load(np.array([1, 2])).loader(
        2, transform=lambda batch: {"ids": [row([n] * n) for n in batch.tolist()]}
    )
    assert next(iter(loader.to_torch(pad=True)))["ids"].tolist() == [[1, 0], [2, 2]]


def test_batches_by_budget_from_hugging_face_have_a_few_shapes_in_jax():
    rows = [{"input_ids": [1] * (n % 12 + 1), "labels": [2] * (n % 12 + 1)} for n in range(60)]
    for given in (datasets.Dataset.from_list(rows), rows):
        loader = fl.load(given).loader(max_tokens=24, length_buckets=[1, 12], pad={"labels": -100})
        found = list(loader.to_jax(jax.devices()[0]))
        assert {batch["labels"].shape for batch in found} == {(2, 12), (24, 1)}
        assert sum((batch["labels"] != -100).sum() for batch in found) == 5 * 78
