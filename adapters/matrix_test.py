"""Every kind of data into every framework, with the real libraries."""

import collections

import grain
import jax
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental.sparse import BCOO
from torch.utils import data as torch_data

from feedline import core
from feedline.adapters import ArraySource, DataAdapter, adapt, tf_examples
from feedline.core import batches, frameworks, nest
from feedline.pipeline import Loader
from feedline.tools.testing import assert_same, python

X = np.arange(34 * 4, dtype=np.float32).reshape(34, 4)
Y = np.arange(34, dtype=np.int32) % 3
BATCHES = [(X[start : start + 16], Y[start : start + 16]) for start in (0, 16, 32)]
KNOWN, SIZED, UNKNOWN = (3, 16, True, 2), (3, None, None, None), (None, None, None, None)


class Pairs(torch_data.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Stream(torch_data.IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


class Own(DataAdapter):
    def __init__(self, data, **options):
        super().__init__(**options)
        self.data = data

    def batches(self):
        return iter(self.data)


def cut(x, y):
    return [(x[start : start + 16], y[start : start + 16]) for start in (0, 16, 32)]


def tensors(x, y):
    return torch_data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))


def sliced(x, y):
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(16)


# How each is made of two arrays, its batch_size, and what its adapter knows.
SOURCES = {
    "loader": (lambda x, y: Loader(ArraySource((x, y)), 16), None, KNOWN),
    "source": (lambda x, y: ArraySource((x, y)), 16, KNOWN),
    "arrays": (lambda x, y: (x, y), 16, KNOWN),
    "list of arrays": (lambda x, y: [np.asfortranarray(x), y], 16, KNOWN),
    "tensors": (lambda x, y: (torch.from_numpy(x), tf.constant(y)), 16, KNOWN),
    "jax arrays": (lambda x, y: (jax.numpy.asarray(x), jax.numpy.asarray(y)), 16, KNOWN),
    "pandas": (lambda x, y: (pd.DataFrame(x), pd.Series(y)), 16, KNOWN),
    "polars": (lambda x, y: (pl.DataFrame(x), pl.Series(y)), 16, KNOWN),
    "arrow": (lambda x, y: (pa.table(list(x.T), names=list("abcd")), pa.array(y)), 16, KNOWN),
    "list of examples": (lambda x, y: list(zip(x, y, strict=True)), 16, KNOWN),
    "tf.data": (lambda x, y: sliced(x, y).cache(), None, SIZED),
    "tf.data, filtered": (lambda x, y: sliced(x, y).filter(lambda *_: True), None, UNKNOWN),
    "TensorDataset": (tensors, 16, KNOWN),
    "Dataset": (Pairs, 16, KNOWN),
    "IterableDataset": (Stream, 16, (None, 16, None, None)),
    "DataLoader": (lambda x, y: torch_data.DataLoader(tensors(x, y), 16), None, KNOWN),
    "DataLoader of batches": (lambda x, y: torch_data.DataLoader(cut(x, y), None), None, SIZED),
    "grain examples": (lambda x, y: grain.MapDataset.source(Pairs(x, y)), 16, KNOWN),
    "grain batches": (lambda x, y: grain.MapDataset.source(Pairs(x, y)).batch(16), None, SIZED),
    "grain stream": (
        lambda x, y: grain.MapDataset.source(cut(x, y)).to_iter_dataset(),
        None,
        UNKNOWN,
    ),
    "list of batches": (cut, None, SIZED),
    "generator function": (lambda x, y: lambda: (yield from cut(x, y)), None, UNKNOWN),
}

# A function that opens a pass, and the type of its dense leaves.
OUTPUTS = {
    "numpy": (lambda adapter: adapter.get_numpy_iterator, np.ndarray),
    "jax": (lambda adapter: adapter.get_jax_iterator, np.ndarray),
    "jax device": (lambda adapter: lambda: adapter.get_jax_iterator(jax.devices()[0]), jax.Array),
    "tensorflow": (lambda adapter: adapter.get_tf_dataset().__iter__, tf.Tensor),
    "torch": (lambda adapter: adapter.get_torch_dataloader().__iter__, torch.Tensor),
    "torch device": (
        lambda adapter: adapter.get_torch_dataloader(device="cpu", pin_memory=True).__iter__,
        torch.Tensor,
    ),
}


def made(source, x=X, y=Y, **options):
    make, batch_size, _ = SOURCES[source]
    return adapt(make(x, y), batch_size=batch_size, **options)


def plain(batches_):
    return [nest.map_leaves(frameworks.to_leaf, batch) for batch in batches_]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_peek_and_two_epochs(source, output):
    opener, kind = OUTPUTS[output]
    open_pass = opener(made(source))
    assert all(isinstance(leaf, kind) for leaf in next(open_pass()))
    for _ in range(2):
        assert_same(plain(open_pass()), BATCHES)


@pytest.mark.parametrize("source", SOURCES)
def test_properties(source):
    found = made(source)
    known = (found.num_batches, found.batch_size, found.has_partial_batch, found.partial_batch_size)
    assert known == SOURCES[source][2]
    if found.num_batches:
        assert len(found.get_torch_dataloader()) == len(found.get_tf_dataset()) == 3


def test_properties_of_a_data_loader():
    dropping = adapt(torch_data.DataLoader(tensors(X, Y), 16, drop_last=True, num_workers=1))
    assert (dropping.num_batches, dropping.has_partial_batch, dropping.builtin_prefetch) == (
        2,
        False,
        True,
    )
    sampled = adapt(torch_data.DataLoader(tensors(X, Y), 4, sampler=range(7)))
    assert (sampled.num_batches, sampled.partial_batch_size, sampled.builtin_prefetch) == (
        2,
        3,
        False,
    )
    assert adapt(grain.MapDataset.source(BATCHES).filter(bool)).num_batches is None
    assert adapt(grain.MapDataset.source(BATCHES).repeat()).num_batches is None


@pytest.mark.parametrize("output", ["numpy", "tensorflow", "torch"])
@pytest.mark.parametrize("source", SOURCES)
def test_class_weights_are_the_same_from_every_source(source, output):
    found = plain(OUTPUTS[output][0](made(source, class_weight={0: 0.5, "2": 3}))())
    assert_same(found, [(x, y, np.float32([0.5, 1, 3])[y]) for x, y in BATCHES])


@pytest.mark.parametrize("output", ["numpy", "jax", "torch"])
@pytest.mark.parametrize("source", SOURCES)
def test_editing_a_batch_changes_nothing_else(source, output):
    x, y = X.copy(), Y.copy()
    open_pass = OUTPUTS[output][0](made(source, x, y))
    for _ in range(2):
        for leaf in (leaf for batch in open_pass() for leaf in batch):
            leaf[...] = -1
    assert_same((x, y), (X, Y))
    assert_same(plain(open_pass()), BATCHES)


def test_no_copy_on_request():
    for data, size in (((X, Y), 16), (BATCHES, None)):
        adapter = adapt(data, batch_size=size, copy=False)
        assert np.shares_memory(next(adapter.get_numpy_iterator())[0], X)
        assert np.shares_memory(next(iter(adapter.get_torch_dataloader()))[0].numpy(), X)
    loader = adapt(tf.data.Dataset.from_tensors(X), copy=False).get_torch_dataloader()
    first, second = next(iter(loader)), next(iter(loader))
    assert first.data_ptr() == second.data_ptr()
    assert_same(first.numpy(), X)


def refilling():
    buffer = np.zeros(64, "float32")
    for number in range(8):
        buffer[:] = number
        yield buffer


class Refilling(DataAdapter):
    def batches(self):
        return refilling()


@pytest.mark.parametrize("kind", [lambda copy: adapt(refilling(), copy=copy), Refilling])
@pytest.mark.parametrize(
    "read",
    [
        lambda data: data.get_jax_iterator(jax.devices()[0]),
        lambda data: data.get_jax_iterator(),
        lambda data: data.get_torch_dataloader(device="cpu"),
        lambda data: data.get_torch_dataloader(),
        lambda data: data.get_tf_dataset().prefetch(4),
    ],
)
def test_no_copy_is_safe_with_a_buffer_that_is_refilled(kind, read):
    data = kind(copy=False)
    assert [int(batch[0]) for batch in list(read(data))] == [*range(8)]


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_adapter_of_ones_own(output):
    assert_same(plain(OUTPUTS[output][0](Own(BATCHES))()), BATCHES)


Point = collections.namedtuple("Point", "z a")
TYPED = {
    "big": np.array([2**40 + 1, -1]),
    "half": np.array([1.5, 3], ml_dtypes.bfloat16),
    "inner": (Point(np.array([True, False]), np.uint8([[1], [255]])), np.float64([0.1, 1e300])),
    "text": core.object_array([b"a\0", "\N{SNOWMAN}".encode()]),
}
TYPED_SOURCES = {
    "arrays": lambda batch: adapt(batch, batch_size=2),
    "batches": lambda batch: adapt([batch]),
    "examples": lambda batch: adapt(batches.unstack(batch, 2), batch_size=2),
    "tf.data": lambda batch: adapt(
        tf.data.Dataset.from_tensors(nest.map_leaves(frameworks.to_tensorflow, batch))
    ),
    "DataLoader": lambda batch: adapt(
        torch_data.DataLoader(
            [nest.map_leaves(frameworks.to_torch, batch)], None, collate_fn=lambda x: x
        )
    ),
}


@pytest.mark.parametrize("output", ["numpy", "jax", "tensorflow", "torch"])
@pytest.mark.parametrize("source", TYPED_SOURCES)
def test_nests_and_dtypes_are_kept(source, output):
    (batch,) = OUTPUTS[output][0](TYPED_SOURCES[source](TYPED))()
    assert type(batch["inner"][0]) is Point
    assert_same(plain([batch]), [TYPED])


def test_what_jax_would_narrow_is_an_error():
    device = jax.devices()[0]
    with pytest.raises(OverflowError, match="'big': 1099511627777 does not fit"):
        next(adapt(TYPED).get_jax_iterator(device))
    batch = next(adapt({"small": np.array([7, 8]), "text": TYPED["text"]}).get_jax_iterator(device))
    assert (batch["small"].tolist(), type(batch["text"])) == ([7, 8], np.ndarray)
    jax.config.update("jax_enable_x64", True)
    try:
        assert next(adapt(TYPED).get_jax_iterator(device))["big"][0] == 2**40 + 1
    finally:
        jax.config.update("jax_enable_x64", False)


def test_strings_that_pytorch_collates():
    loader = torch_data.DataLoader([(1, "a", {"name": "x"}), (2, "b", {"name": "y"})], 2)
    ((_, letters, names),) = adapt(loader).get_numpy_iterator()
    assert (letters.tolist(), names["name"].tolist()) == ([b"a", b"b"], [b"x", b"y"])


DENSE = np.float32([[0, 2, 0], [0, 0, 0], [3, 0, 4]])
SPARSE = {
    "scipy": lambda: adapt(scipy.sparse.csr_matrix(DENSE)),
    "unordered": lambda: adapt(
        [core.Sparse([[2, 2], [0, 1], [2, 0]], np.float32([4, 2, 3]), (3, 3))]
    ),
    "tensorflow": lambda: adapt(tf.data.Dataset.from_tensors(tf.sparse.from_dense(DENSE))),
    "torch": lambda: adapt([torch.from_numpy(DENSE).to_sparse()]),
    "jax": lambda: adapt(BCOO.fromdense(DENSE)),
}


@pytest.mark.parametrize("source", SPARSE)
def test_sparse_reaches_each_frameworks_own_type(source):
    adapter = SPARSE[source]()
    assert_same(next(adapter.get_numpy_iterator()), DENSE)
    for found in (
        next(adapter.get_jax_iterator()),
        next(adapter.get_jax_iterator(jax.devices()[0])),
    ):
        assert isinstance(found, BCOO)
        assert_same(found.todense(), DENSE)
    assert_same(tf.sparse.to_dense(next(iter(adapter.get_tf_dataset()))).numpy(), DENSE)
    found = next(iter(adapter.get_torch_dataloader()))
    assert found.is_sparse
    assert_same(found.to_dense().numpy(), DENSE)


ROWS = [[1, 2, 3], [], [4]]
RAGGED = {
    "own": lambda **options: adapt(core.Ragged([1, 2, 3, 4], [0, 3, 3, 4]), **options),
    "lists": lambda **options: adapt(ROWS, **options),
    "pandas": lambda **options: adapt(pd.Series(ROWS), **options),
    "examples": lambda **options: adapt(
        grain.MapDataset.source([np.int64(row) for row in ROWS]), batch_size=3, **options
    ),
    "tensorflow": lambda **options: adapt(
        tf.data.Dataset.from_tensors(tf.ragged.constant(ROWS)), **options
    ),
    "torch": lambda **options: adapt(
        [torch.nested.nested_tensor([torch.LongTensor(row) for row in ROWS], layout=torch.jagged)],
        **options,
    ),
}


@pytest.mark.parametrize("source", RAGGED)
def test_ragged_reaches_each_frameworks_own_type_or_is_padded(source):
    adapter = RAGGED[source]()
    assert next(adapter.get_numpy_iterator()).to_list() == ROWS
    assert next(iter(adapter.get_tf_dataset())).to_list() == ROWS
    found = next(iter(adapter.get_torch_dataloader()))
    assert found.is_nested
    assert [row.tolist() for row in found.unbind()] == ROWS
    with pytest.raises(ValueError, match="pad=LENGTH"):
        next(adapter.get_jax_iterator(jax.devices()[0]))
    for opener, _ in OUTPUTS.values():
        (padded,) = plain(opener(RAGGED[source](pad=4))())
        assert padded.tolist() == [[1, 2, 3, 0], [0, 0, 0, 0], [4, 0, 0, 0]]


def test_tensorflow_is_told_only_the_shapes_that_are_certain():
    varying = [np.ones((2, 3 if n < 40 else 4, 5)) for n in range(41)]
    assert [batch.shape[1] for batch in adapt(iter(varying)).get_tf_dataset()] == [3] * 40 + [4]
    assert adapt(X).get_tf_dataset().element_spec.shape.as_list() == [None, 4]
    assert adapt(X, batch_size=17).get_tf_dataset().element_spec.shape.as_list() == [17, 4]
    guessed = adapt(varying[-3:]).get_tf_dataset(static_shapes=True)
    assert guessed.element_spec.shape.as_list() == [None, None, 5]
    with pytest.raises(tf.errors.OpError, match="static_shapes=False"):
        list(adapt(varying).get_tf_dataset(static_shapes=True))
    with pytest.raises(tf.errors.OpError, match="one type, dtype and rank"):
        list(adapt(iter([Y, Y, Y + 0.5])).get_tf_dataset())


def test_data_frames_keep_their_columns_types():
    columns = {"id": [2**60 + 1, 2], "size": [0.5, np.nan], "name": ["a", "b"]}
    for table in (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        expected = {**nest.map_leaves(np.array, columns), "name": core.object_array([b"a", b"b"])}
        assert_same(next(adapt(table).get_numpy_iterator()), expected)
    x, y = next(adapt(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), targets="b").get_numpy_iterator())
    assert (x.tolist(), y.tolist()) == ([1, 2], [3, 4])
    assert list(next(adapt(pd.DataFrame({"a": [1], "label": [3]})).get_numpy_iterator())) == [
        "a",
        "label",
    ]
    with pytest.raises(TypeError, match="No tensor can hold datetime64"):
        list(adapt(pd.Series(pd.to_datetime(["2020-01-01"]))).get_torch_dataloader())
    for column in (
        pd.Series([1, None], dtype="Int64"),
        pl.Series(["a", None]),
        pa.array([1, None]),
    ):
        with pytest.raises(ValueError, match="has no value in row 1"):
            adapt(column)


@pytest.mark.parametrize("source", ["arrays", "Dataset", "list of batches"])
@pytest.mark.filterwarnings("ignore:os.fork", "ignore:.*use of fork")
def test_workers_give_each_batch_once(source):
    own = made(source).get_torch_dataloader(num_workers=2)
    for loader in (own, own, torch_data.DataLoader(own.dataset, None, num_workers=2)):
        assert_same(plain(map(tuple, loader)), BATCHES)


def test_tensors_reach_the_device_that_is_named():
    (batch,) = adapt(TYPED).get_torch_dataloader(device="meta")
    assert (batch["big"].device.type, batch["text"].tolist()) == ("meta", TYPED["text"].tolist())


@pytest.mark.parametrize(
    ("call", "framework"),
    [("get_numpy_iterator", None), ("get_jax_iterator", None), ("get_torch_dataloader", "torch")],
)
def test_only_the_framework_that_is_fed_is_imported(call, framework):
    code = f"""
        import sys, numpy
        from feedline.adapters import adapt
        list(adapt((numpy.ones(3), numpy.ones(3)), class_weight={{1: 2}}).{call}())
        print(*{{"jax", "keras", "tensorflow", "torch", "pandas"}} & set(sys.modules))
    """
    assert python(code) == (framework or "")


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("source", ["arrays", "tf.data"])
def test_without_its_strings_a_batch_goes_into_jit(source, output):
    data = {"x": X[:2], "tfds_id": core.object_array([b"a", b"b"])}
    data = data if source == "arrays" else tf.data.Dataset.from_tensors(data)
    (batch,) = plain(OUTPUTS[output][0](adapt(data, strings=False))())
    assert_same(np.asarray(jax.jit(lambda batch: batch["x"])(batch)), X[:2])


def test_a_loader_points_a_data_frame_to_load():
    with pytest.raises(TypeError, match="feedline.load"):
        Loader(pd.DataFrame(X), 2)


@pytest.mark.parametrize("ragged_rank", [0, 2])
def test_a_sequence_of_uneven_arrays_tells_why_it_is_no_tensor(ragged_rank):
    rows = core.Ragged(np.arange(3), [0, 1, 3])
    for splits in [[0, 2], [0, 1]][: ragged_rank or 1]:
        rows = core.Ragged(rows, splits)
    rank = rows.ndim - 1
    spec = core.Spec(int, (None,) * rank, ragged_rank=ragged_rank, item_rank=rank - ragged_rank)
    dataset = tf_examples(lambda: [{"x": rows}], {"x": spec}, 1)
    for _ in range(20):  # TensorFlow runs independent ops in any order.
        with pytest.raises(tf.errors.InvalidArgumentError, match="arrays of differing shapes"):
            list(dataset)
