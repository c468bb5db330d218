"""What Keras asks of its adapter of tf.data, and tf.distribute."""

import types

import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers.data_adapters import tf_dataset_adapter as keras_adapter

from feedline import core
from feedline.adapters import ArraySource, TFDatasetAdapter, adapt, make_class_weight_map_fn
from feedline.core import frameworks
from feedline.pipeline import Loader, Map, Packed, Process, materialize
from feedline.tools.testing import assert_same

WEIGHTS = {0: 0.1, 1: 0.2, 2: 0.3, 3: 0.4}
X = np.arange(34 * 4, dtype=np.float32).reshape(34, 4)


def batched(*arrays, size=16):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


def test_the_number_of_batches_is_the_cardinality():
    finite = tf.data.Dataset.range(42)
    datasets = [finite, finite.repeat(), finite.filter(lambda _: True)]
    assert [TFDatasetAdapter(each).num_batches for each in datasets] == [42, None, None]
    adapter = TFDatasetAdapter(finite)
    assert adapter.builtin_prefetch
    assert adapter.get_tf_dataset() is finite
    assert [type(each) for each in adapter.get_numpy_iterator()] == [np.ndarray] * 42


@pytest.mark.parametrize(
    "y",
    [
        np.arange(5),
        np.arange(5)[:, None],
        np.eye(5, dtype=np.float32),
        np.float32([0.5, 1.5, 2.5, 3.4, 9]),
        np.eye(5)[:, None],
    ],
)
def test_class_weights_are_those_of_keras(y):
    dataset = batched(X[:5], y)
    expected = list(
        keras_adapter.TFDatasetAdapter(dataset, WEIGHTS).get_tf_dataset().as_numpy_iterator()
    )
    adapter = TFDatasetAdapter(dataset, class_weight=WEIGHTS)
    assert_same(list(adapter.get_numpy_iterator()), expected)
    assert_same(list(adapter.get_tf_dataset().as_numpy_iterator()), expected)


@pytest.mark.parametrize(
    ("y", "encoding"),
    [
        ([-1, 2**40], None),
        ([True, False], None),
        ([[2, 1], [0, 3]], "integer"),
        ([[2, 1], [0, 3]], "one_hot"),
    ],
)
def test_the_graph_weighs_as_numpy_does(y, encoding):
    weigh = make_class_weight_map_fn({**WEIGHTS, -1: 7, 2**40: 8}, encoding)
    ((_, _, found),) = batched(X[:2], np.array(y)).map(weigh)
    assert_same(found.numpy(), weigh(None, np.array(y))[2])


def test_labels_that_only_look_one_hot_are_refused_in_the_graph():
    with pytest.raises(tf.errors.InvalidArgumentError, match="label_encoding"):
        list(TFDatasetAdapter(batched(X[:1], [[3, 2]]), WEIGHTS).get_tf_dataset())


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ((X, X), "You cannot `class_weight` and `sample_weight` at the same time."),
        (((X, X),), "`class_weight` is only supported for Models with a single output."),
    ],
)
def test_class_weights_that_cannot_apply(rest, message):
    with pytest.raises(ValueError, match=message):
        TFDatasetAdapter(batched(X, *rest), class_weight=WEIGHTS)
    with pytest.raises(ValueError, match=message):
        make_class_weight_map_fn(WEIGHTS)(X, *rest)


def test_what_is_no_dataset_is_refused():
    with pytest.raises(ValueError, match="Expected argument `dataset` to be a tf.data.Dataset"):
        TFDatasetAdapter("numbers")


def test_a_distribution_gives_this_process_its_share():
    dataset = batched(X, X)
    old = types.SimpleNamespace(distribute_dataset=lambda whole: whole.rebatch(8).shard(2, 0))
    adapter = TFDatasetAdapter(dataset, distribution=old)
    assert adapter.num_batches is None
    for found in (adapter.get_numpy_iterator(), adapter.get_tf_dataset()):
        assert [len(x) for x, _ in found] == [8, 8, 2]
    new = types.SimpleNamespace(num_data_shards=2, data_shard_id=1, auto_shard_dataset=True)
    found = [x for x, _ in TFDatasetAdapter(dataset, distribution=new).get_numpy_iterator()]
    assert_same(found, [X[8:16], X[24:32], X[33:]])


def test_a_distributed_dataset():
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    adapter = TFDatasetAdapter(
        strategy.distribute_datasets_from_function(lambda _: batched(X, X, size=2))
    )
    known = (
        adapter.num_batches,
        adapter.batch_size,
        adapter.has_partial_batch,
        adapter.partial_batch_size,
    )
    assert known == (17, None, None, None)
    for found in (
        adapter.get_numpy_iterator(),
        adapter.get_tf_dataset(),
        adapter.get_torch_dataloader(),
    ):
        assert_same(np.concatenate([x for x, _ in found]), X)


def test_a_strategy_refuses_a_loader_of_another_process_count():
    adapter = adapt(X, batch_size=1, process=Process(0, 2))
    with pytest.raises(ValueError, match=r"process=Process\(0, 1\)"):
        adapter.get_tf_dataset(tf.distribute.MirroredStrategy(["CPU:0"]))


def test_datasets_within_elements_are_refused():
    with pytest.raises(ValueError, match="flat_map"):
        adapt(tf.data.Dataset.range(4).window(2)).get_numpy_iterator()


def test_a_tensor_is_still_read_without_a_copy():
    """This relies on the private `_numpy` of TensorFlow's tensors."""
    tensor = tf.range(1000)
    assert np.shares_memory(frameworks.to_leaf(tensor), frameworks.to_leaf(tensor))


def test_a_ragged_leaf_does_not_make_the_width_of_the_others_unknown():
    def width(source, name="x", **options):
        dataset = adapt(Loader(source, 2, **options)).get_tf_dataset(static_shapes=True)
        return dataset.element_spec[name].shape[1]

    class Padded(ArraySource):
        def lengths(self, indices):
            return np.full(len(indices), 4)

    tokens = core.Ragged.from_row_lengths(np.arange(51), [1, 2] * 17)
    source = ArraySource({"x": X, "tokens": tokens})
    assert [width(each) for each in (source, Map(source, dict), materialize(source))] == [4] * 3
    assert width(Packed(source, 6), "tokens") == 6
    assert width(Map(source, dict), length_buckets=[1]) is None
    assert width(Map(Padded({"x": X}), dict)) is None
