"""A Hugging Face Dataset is examples with random access."""

import datasets
import numpy as np
import PIL.Image
import pytest
import torch

from feedline import core
from feedline.adapters import adapt
from feedline.core import batches
from feedline.pipeline import Loader, Packed, materialize
from feedline.tools.testing import assert_same, ids_of

FEATURES = {
    "id": datasets.Value("int32"),
    "score": datasets.Value("float64"),
    "text": datasets.Value("string"),
    "label": datasets.ClassLabel(names=["no", "yes"]),
    "tokens": datasets.List(datasets.Value("int16")),
    "mask": datasets.List(datasets.Value("bool")),
    "box": {"corner": datasets.List(datasets.Value("float32"), length=2)},
    "grid": datasets.Array2D((2, 3), "float64"),
    "image": datasets.Image(),
}


def example(n):
    return {
        "id": np.int32(n),
        "score": np.float64(n / 3),
        "text": f"é{n}",
        "label": np.int64(n % 2),
        "tokens": np.arange(n // 4 + 1, dtype=np.int16),
        "mask": np.ones(3, bool),
        "box": {"corner": np.float32([n, 0.5])},
        "grid": np.full((2, 3), n / 7),
        "image": np.full((2, 2, 3), n, np.uint8),
    }


@pytest.fixture(scope="module")
def dataset():
    rows = [{**row, "image": PIL.Image.fromarray(row["image"])} for row in map(example, range(10))]
    return datasets.Dataset.from_list(rows, datasets.Features(FEATURES))


def first(data, **options):
    return next(adapt(data, **options).get_numpy_iterator())


def test_every_kind_of_column_keeps_its_values_and_dtype(dataset, tmp_path):
    expected = batches.stack([example(n) for n in (7, 2, 2, 9)])
    dataset.save_to_disk(tmp_path, num_shards=3)
    for each in (dataset, datasets.load_from_disk(tmp_path)):
        assert_same(first(each.select([7, 2, 2, 9])), expected)
    assert adapt(dataset).loader.source.read([])["grid"].shape == (0, 2, 3)


def test_a_column_whose_length_varies_is_ragged_in_every_batch(dataset):
    found = list(adapt(dataset, batch_size=4).get_numpy_iterator())
    assert [type(batch["tokens"]) for batch in found] == [core.Ragged] * 3


def test_it_is_bucketed_and_packed_though_some_batches_have_one_length(dataset):
    source = adapt(dataset).loader.source
    assert source.lengths(range(10)).tolist() == [1] * 4 + [2] * 4 + [3] * 2
    bucketed = Loader(source, 2, shuffle=True, length_buckets=[1, 2])
    assert all(len({*batch["id"] // 4}) == 1 for batch in bucketed)
    assert Packed(source, 6, mode="split", alongside=[]).lengths(range(3)).tolist() == [6] * 3


def test_a_scan_sees_a_change_that_the_fingerprint_misses(tmp_path):
    for value in (1, 2):
        column = [0, value, *[0] * 5000]
        datasets.Dataset.from_dict({"x": column}).save_to_disk(tmp_path / "data")
        source = adapt(datasets.load_from_disk(tmp_path / "data")).loader.source
        assert materialize(source, version=1).read([1])["x"].tolist() == [value]


def test_it_shuffles_and_resumes(dataset):
    def made(data=dataset):
        return adapt(data, batch_size=4, shuffle=True)

    whole, resumed = ids_of(made().get_numpy_iterator()), made()
    resumed.load_state_dict(made().state_dict(step=1))
    assert ids_of(resumed.get_torch_dataloader(num_workers=1)) == whole[4:]
    assert sorted(whole) == list(range(10)) != whole
    with pytest.raises(ValueError, match="fingerprint was"):
        made(dataset.shuffle(seed=1)).load_state_dict(made().state_dict())


def test_a_transform_gets_a_batch_at_a_time(dataset):
    sizes = []

    def lengths(batch):
        sizes.append(len(batch["text"]))
        return {"length": [len(text) for text in batch["text"]], "x": torch.ones(sizes[-1], 2)}

    adapter = adapt(dataset.with_transform(lengths), batch_size=4)
    sizes.clear()
    assert [batch["length"].tolist() for batch in adapter.get_numpy_iterator()][-1] == [2, 2]
    assert sizes == [4, 4, 2]


@pytest.mark.parametrize("form", [None, "numpy", "torch", "pandas", "arrow"])
def test_a_format_chooses_the_columns(dataset, form):
    chosen = dataset.remove_columns("image").with_format(form, columns=["id", "text", "tokens"])
    batch = first(chosen, batch_size=5)
    assert batch.keys() == {"id", "text", "tokens"}
    assert (batch["id"].tolist(), batch["text"][4]) == ([0, 1, 2, 3, 4], "é4".encode())
    assert batch["tokens"].row_lengths().tolist() == [1, 1, 1, 1, 2]


def test_an_image_that_is_not_decoded_stays_bytes(dataset):
    batch = first(dataset.cast_column("image", datasets.Image(decode=False)))
    assert batch["image"]["bytes"][0].startswith(b"\x89PNG")


def test_a_stream_of_examples(dataset):
    stream = dataset.select_columns("id").to_iterable_dataset()
    assert first(stream, batch_size=4)["id"].tolist() == [0, 1, 2, 3]


def test_a_missing_float_is_nan():
    assert np.isnan(first(datasets.Dataset.from_dict({"x": [1.0, None]}))["x"]).tolist() == [0, 1]


@pytest.mark.parametrize("column", [[1, None], ["a", None], [[1], None], [[1], [None]]])
def test_any_other_gap_is_an_error(column):
    with pytest.raises(ValueError, match="Column 'x' of .* lacks a value"):
        first(datasets.Dataset.from_dict({"x": column}))


def test_a_split_must_be_chosen(dataset):
    with pytest.raises(ValueError, match=r"dataset\['train'\]"):
        adapt(datasets.DatasetDict(train=dataset))
