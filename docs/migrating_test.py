"""The table from tf.data to feedline has every method, and its forms give tf.data's results."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl
from feedline import adapters, core, records, tfds_source

PAGE = (Path(__file__).parent / "migrating.md").read_text()
ROWS = re.findall(r"^\| (`.*`) \| (.*) \|$", PAGE.split("\n## ")[1], re.MULTILINE)
FORMS = {left.split("`")[1]: right.split("`")[1] for left, right in ROWS if right[0] == "`"}

Dataset = tf.data.Dataset
X, OTHER = Dataset.range(8), Dataset.range(10, 18)
SENTENCES = Dataset.from_tensor_slices(tf.ragged.constant([[1], [2, 3, 4], [5, 6], [7, 8, 9]]))

# What each form must give: the elements of a tf.data.Dataset, or a list of them.
EXPECTED = {
    "tfds.load": lambda: [{"x": n} for n in range(8)],
    "TFRecordDataset": lambda: [{"x": n} for n in range(8)],
    "from_tensor_slices": lambda: Dataset.from_tensor_slices({"x": np.arange(8)}),
    "from_generator": lambda: X.batch(4),
    "map": lambda: X.map(lambda x: x * 2),
    "filter": lambda: X.filter(lambda x: x > 2),
    "take": lambda: X.take(3),
    "skip": lambda: X.skip(3),
    "concatenate": lambda: X.concatenate(OTHER),
    "zip": lambda: Dataset.zip({"a": X, "b": OTHER}),
    "enumerate": lambda: X.enumerate().map(lambda index, value: {"index": index, "value": value}),
    "choose_from_datasets": lambda: Dataset.choose_from_datasets(
        [X, OTHER], X.map(lambda x: x % 2)
    ),
    "cache": X.cache,
    "save": lambda: X,
    "flat_map": lambda: X.flat_map(lambda x: Dataset.from_tensor_slices([x, x])),
    "window": lambda: X.window(3, 1, drop_remainder=True).flat_map(lambda each: each.batch(3)),
    "batch": lambda: X.batch(3),
    "padded_batch": lambda: SENTENCES.map(tf.identity).padded_batch(3),
    "bucket_by_sequence_length": lambda: [[[1], [5, 6]], [[2, 3, 4], [7, 8, 9]]],
    "repeat": lambda: X.repeat(2).batch(4),
    "shard": lambda: X.batch(2).shard(2, 0),
    "prefetch": lambda: X.batch(4).prefetch(8),
    "as_numpy_iterator": lambda: X.batch(4),
}

# Forms whose result has no exact counterpart.
HOLDS = {
    "sample_from_datasets": lambda mix: sum(mix.loader(400, epochs=None).batch_at(0) < 10) == 300,
    "shuffle": lambda loader: sorted(rows := [*np.concatenate([*loader])]) == [*range(8)] != rows,
    "ignore_errors": lambda loader: loader.batch_at(0)["_mask"].all(),
    "random": lambda loader: len({*np.concatenate([*loader])}) == 8,
    "get_single_element": lambda example: example == 0,
    "cardinality": lambda length: length == X.cardinality(),
    "element_spec": lambda spec: spec.dtype == X.element_spec.dtype.as_numpy_dtype,
    "fingerprint": lambda fingerprint: fingerprint == fl.load(np.arange(8)).fingerprint,
}


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What the table's forms refer to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    tfds_source.write_dataset("digits", {"train": {"x": np.arange(10)}})
    with records.Writer("logs/0.tfrecord") as writer:
        for n in range(8):
            writer.write_example({"x": n})
    return {
        "adapt": adapters.adapt,
        "fl": fl,
        "np": np,
        "sliding_window_view": sliding_window_view,
        "data": fl.load(np.arange(8)),
        "other": fl.load(np.arange(10, 18)),
        "sentences": fl.load(core.Ragged(np.arange(1, 10), [0, 1, 4, 6, 9])),
        "series": np.arange(8),
        "indices": [0, 8, 1, 9, 2, 10, 3, 11],
        "fn": lambda x: x * 2,
        "predicate": lambda x: x > 2,
        "split_rows": lambda x: x.repeat(2),
        "generate": lambda: iter(range(8)),
    }


def plain(value):
    if isinstance(value, dict):
        return {key: plain(leaf) for key, leaf in value.items() if key not in ("_id", "tfds_id")}
    if isinstance(value, core.Ragged):
        return value.to_list()
    return value if isinstance(value, list) else np.asarray(value).tolist()


def test_the_table_has_every_method():
    listed = {name for left, _ in ROWS for name in re.findall(r"`(.*?)`", left)}
    assert {name for name in dir(Dataset) if name[0] != "_"} <= listed


@pytest.mark.parametrize("method", FORMS)
def test_a_form_does_what_the_method_does(method, names):
    if method == "ignore_errors":  # Only a dict can hold the mask.
        names["data"] = fl.load({"x": np.arange(8)})
    found = eval(FORMS[method], names)
    if method in HOLDS:
        assert HOLDS[method](found)
        return
    if isinstance(found, adapters.DataAdapter):
        found = found.get_numpy_iterator()
    assert [plain(each) for each in found] == [plain(each) for each in EXPECTED[method]()]
