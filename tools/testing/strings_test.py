"""Sources that give `core.Strings` give what they do with `bytes` objects, through every later stage."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline import adapters, core, records, tfds_source
from feedline.core import frameworks, nest
from feedline.hashing import tables
from feedline.pipeline import (
    Concat,
    Filter,
    Loader,
    Map,
    Mixture,
    Subset,
    Wrapper,
    Zip,
    materialize,
    per_example,
)
from feedline.preprocessing import FeatureSpace, StringLookup, preprocess
from feedline.tfds_source import features as f
from feedline.tools.testing import assert_same

ROWS = [
    {
        "id": n,
        "text": b"Tx\0" * (n * 7 % 60),
        "tags": [b"a" * k for k in range(n % 4)],
        "pair": [b"", b"%d" % n],
    }
    for n in range(50)
]


@pytest.fixture(params=["records", "table"])
def sources(request, tmp_path):
    """The same rows with Strings, and with objects."""
    if request.param == "table":
        kinds = {"id": pa.int64(), "text": pa.binary(), "tags": pa.list_(pa.binary())}
        schema = pa.schema(kinds | {"pair": pa.list_(pa.binary(), 2)})
        pq.write_table(pa.Table.from_pylist(ROWS, schema), path := tmp_path / "rows.parquet")
        return [adapters.TableSource(path, string_objects=each) for each in (False, True)]
    with records.Writer(path := tmp_path / "rows.tfrecord") as writer:
        for row in ROWS:
            writer.write_example({name: value for name, value in row.items() if value != []})
    return [records.ExampleSource(path, string_objects=each) for each in (False, True)]


def with_objects(leaf):
    leaf = frameworks.to_leaf(leaf)
    if isinstance(leaf, core.Ragged):
        return core.Ragged(with_objects(leaf.values), leaf.row_splits)
    return np.asarray(leaf) if isinstance(leaf, core.Strings) else leaf


def test_the_leaves(sources):
    for source in (sources[0], pickle.loads(pickle.dumps(sources[0]))):
        for rows in ([3, 2, 49, 3], []):
            batch = source.read(rows)
            assert {type(batch["text"]), type(batch["pair"]), type(batch["tags"].values)} == {
                core.Strings
            }
            assert_same(nest.map_leaves(with_objects, batch), sources[1].read(rows))
    assert sources[0].fingerprint == sources[1].fingerprint


def test_faults_are_named_as_they_are_with_objects(tmp_path):
    with records.Writer(path := tmp_path / "rows.tfrecord") as writer:
        for text in ["first", ["two", "strings"], "damaged"]:
            writer.write_example({"text": text})
    path.write_bytes(path.read_bytes().replace(b"damaged", b"Damaged"))
    source = records.ExampleSource(path, {"text": records.Fixed(bytes)}, string_objects=False)
    assert source.read([0] * 9)["text"].tolist() == [b"first"] * 9
    with pytest.raises(core.DataError, match="record 1.* has 2 values"):
        source.read([0, 1])
    with pytest.raises(core.DamagedRecordError, match="record 2"):
        source.read([0, 2])


def adapted(source, **options):
    return adapters.adapt(Loader(source, 16), **options)


USES = {
    "rows": list,
    "padded": lambda s: Loader(s, 16, shuffle=True, remainder="pad"),
    "workers": lambda s: Loader(s, 16, workers=1),
    "mixed": lambda s: [Loader(Mixture({"a": s, "b": s}), 16, epochs=None).batch_at(3)],
    "filtered": lambda s: Loader(Filter(s, lambda batch: batch["text"] != b""), 16),
    "materialized": lambda s: Loader(materialize(s), 16),
    "per example": lambda s: Loader(s, 16, transform=per_example(lambda example, _: example)),
    "steps": lambda s: Loader(
        s, 16, transform=preprocess("lower(key='text')|choice(key='pair')|copy('tags', 'more')")
    ),
    "arrays": lambda s: adapters.adapt(s.read(range(50)), batch_size=16).get_numpy_iterator(),
    "NumPy, dense": lambda s: adapted(s, pad=5).get_numpy_iterator(),
    "no strings": lambda s: adapted(s, strings=False).get_numpy_iterator(),
    "JAX": lambda s: adapted(s).get_jax_iterator(),
    "PyTorch": lambda s: adapted(s).get_torch_dataloader(),
    "TensorFlow": lambda s: adapted(s).get_tf_dataset(),
}


@pytest.mark.parametrize("use", USES)
def test_later_stages(sources, use):
    found, expected = ([nest.map_leaves(with_objects, b) for b in USES[use](s)] for s in sources)
    assert_same(found, expected)


def space():
    words = StringLookup(vocabulary=["", "3", "7"])
    features = {
        "text": FeatureSpace.string_hashed(1000, "int"),
        "pair": FeatureSpace.feature("string", words, "int"),
        "id": FeatureSpace.float_log1p(),
    }
    return FeatureSpace(features, "dict")


@pytest.fixture
def hashed(monkeypatch):
    """The type and the length of the column `text`, in each call of a FeatureSpace."""
    calls, index_columns = [], tables.index_columns

    def spy(batch, layers):
        calls.append((type(batch["text"]), len(batch["text"])))
        return index_columns(batch, layers)

    monkeypatch.setattr(tables, "index_columns", spy)
    return calls


FEEDS = {
    "transform": lambda s, fn: Loader(s, 16, transform=fn),
    "first step": lambda s, fn: Loader(s, 16, transform=[fn, lambda batch: batch]),
    "map": lambda s, fn: Loader(Map(s, fn), 16),
    "subset": lambda s, fn: Loader(Subset(s, range(3, 40)), 16, transform=fn, shuffle=True),
    "concatenated": lambda s, fn: Loader(Concat([s, s]), 16, transform=fn, shuffle=True),
    "mixed": lambda s, fn: [
        Loader(Mixture({"a": s, "b": s}), 16, epochs=None, transform=fn).batch_at(3)
    ],
    "padded": lambda s, fn: Loader(s, 3, transform=fn, remainder="pad"),
}


@pytest.mark.parametrize("feed", FEEDS)
def test_strings_that_are_only_hashed_never_become_objects(sources, hashed, feed):
    transform = space()
    expected = [*FEEDS[feed](sources[1], lambda batch, info: transform(batch, info))]
    assert {kind for kind, _ in hashed} == {np.ndarray}
    hashed.clear()
    found = [*FEEDS[feed](sources[1], transform)]
    assert {kind for kind, _ in hashed} == {core.Strings}
    assert_same(found, expected)
    assert {type(batch["tags"].values) for batch in found} == {np.ndarray}


def test_a_prepared_datasets_strings_are_hashed_without_objects(tmp_path, hashed):
    rows = [{key: row[key] for key in ("id", "text", "pair")} for row in ROWS]
    kinds = {"id": f.Scalar("int64"), "text": f.Text(), "pair": f.Tensor((2,), bytes)}
    tfds_source.write_dataset("rows", {"train": rows}, kinds, tmp_path)
    source = tfds_source.DataSource("rows", "train", tmp_path)
    found = Loader(source, 50, transform=space()).batch_at(0)
    assert hashed == [(core.Strings, 50)]
    expected = space()(source.read(range(50)))
    assert_same({key: found[key] for key in expected}, expected)


def test_a_users_code_sees_objects(sources):
    seen = []

    def look(batch):
        seen.append(type(batch["text"]))
        return batch

    class Reads(type(sources[1])):
        def read(self, indices):
            return look(super().read(indices))

    class Finishes(Wrapper):
        def finish(self, batch, rows):
            return look(batch)

    class Calls(FeatureSpace):
        def __call__(self, data, info=None):
            return super().__call__(look(data), info)

    source, subclassed = sources[1], copy.copy(sources[1])
    subclassed.__class__ = Reads
    for each, transform in [
        (subclassed, space()),
        (Subset(subclassed, range(9)), space()),
        (Finishes(source), space()),
        (Map(source, look), space()),
        (source, Calls(space().features, "dict")),
        (source, [look, space()]),
    ]:
        seen.clear()
        Loader(each, 4, transform=transform).batch_at(0)
        assert {*seen} == {np.ndarray}


def test_a_zipped_leaf_that_has_the_name_of_a_feature_stays_objects(sources):
    zipped = Zip({"text": Map(sources[1], lambda batch: batch["text"]), "other": sources[1]})
    transform = FeatureSpace({"text": FeatureSpace.string_hashed(9, "int")}, "dict")
    assert type(Loader(zipped, 4, transform=transform).batch_at(0)["other"]["text"]) is np.ndarray


def test_the_steps_of_a_run_share_one_call_of_a_feature_space(sources, hashed):
    loader = Loader(sources[1], 5, shuffle=True, transform=space())
    assert len(loader._steps.make(range(8)).made) == 8
    assert hashed == [(core.Strings, 40)]
    assert_same([*loader], [loader.batch_at(step) for step in range(10)])


def test_a_function_in_a_feature_space_gets_single_batches(sources):
    centred = FeatureSpace.feature("float32", lambda column: column - column.min(), "float")
    loader = Loader(sources[1], 5, transform=FeatureSpace({"id": centred}, "dict"))
    assert [batch["id"].ravel().tolist() for batch in loader] == [[0, 1, 2, 3, 4]] * 10


def test_an_error_in_a_shared_call_arises_at_its_own_step(sources):
    known = StringLookup(vocabulary=["", *map(str, range(30))], num_oov_indices=0)
    strict = FeatureSpace({"pair": FeatureSpace.feature("string", known, "int")}, "dict")
    run = Loader(sources[1], 5, transform=strict)._steps.make(range(10))
    assert len(run.made) == 6
    assert "step 6" in run.error.__notes__[-1]
