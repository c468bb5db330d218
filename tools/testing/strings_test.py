"""Sources that give `core.Strings` give what they do with `bytes` objects, through every later stage."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline import adapters, core, records
from feedline.core import frameworks, nest
from feedline.pipeline import Filter, Loader, Mixture, materialize, per_example
from feedline.preprocessing import preprocess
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
