"""The plain layers against Keras's own."""

import json
import pickle

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from feedline import core
from feedline.core import frameworks
from feedline.hashing import HashedCrossing, Hashing
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import from_tensorflow, tf

INT64 = st.integers(-(2**63), 2**63 - 1)
SALTS = st.none() | st.just(0) | INT64 | st.lists(INT64, min_size=2, max_size=2)
VALUES = {
    "object": st.sampled_from(["", "a", "é", "0"]) | st.text(st.characters(codec="utf-8")),
    "int64": st.integers(-1, 1) | INT64,
    "int8": st.integers(-128, 127),
    "uint64": st.integers(0, 2**64 - 1),
    "bool": st.booleans(),
    "float32": st.sampled_from([0.0, 0.5, -0.5]) | st.floats(-(2.0**60), 2.0**60, width=32),
    "float64": st.floats(-1e18, 1e18),
}


def draw_values(data, shapes, dtypes=tuple(VALUES)):
    dtype = data.draw(st.sampled_from(dtypes))
    return data.draw(arrays.arrays(dtype, st.sampled_from(shapes), elements=VALUES[dtype]))


def densified(result):
    leaf = frameworks.to_leaf(result)
    return leaf.to_dense() if isinstance(leaf, core.Sparse) else leaf


@settings(max_examples=300)
@given(st.data(), st.integers(1, 5) | st.integers(1, 2**63 - 1), SALTS, st.booleans())
def test_bins(data, num_bins, salt, masked):
    values = draw_values(data, [(), (5,), (3, 1), (2, 2, 2)])
    options = {"mask_value": values.ravel().tolist()[0] if masked else None, "salt": salt}
    expected = keras.layers.Hashing(num_bins, **options)(tf.constant(values)).numpy()
    assert_same(Hashing(num_bins, **options)(values), expected)


@settings(max_examples=200)
@given(
    st.data(), st.integers(1, 6), st.sampled_from(["one_hot", "multi_hot", "count"]), st.booleans()
)
def test_vectors(data, num_bins, mode, sparse):
    shapes = [(1,), (4,), (1, 1), (3, 1), (2, 5)] + [(2, 3, 1), (2, 1, 1), (2, 2, 2)] * (
        mode == "one_hot"
    )
    values = draw_values(data, shapes)
    expected = keras.layers.Hashing(num_bins, output_mode=mode)(tf.constant(values)).numpy()
    found = Hashing(num_bins, output_mode=mode, sparse=sparse)(values)
    assert_same(found.toarray() if sparse else found, expected)


def test_python_floats_round_as_they_do_in_keras():
    values = [16777217.0, 0.99999999, 3]
    assert_same(Hashing(2**40)(values), keras.layers.Hashing(2**40)(values).numpy())


@pytest.mark.parametrize("mode", ["int", "multi_hot", "count"])
@pytest.mark.parametrize("make", [tf.identity, tf.RaggedTensor.to_sparse])
def test_ragged_and_sparse_inputs(mode, make):
    values = make(tf.ragged.constant([["a", "b", "a"], [], ["", "c"]]))
    options = {"num_bins": 4, "mask_value": "", "output_mode": mode}
    assert_same(
        Hashing(**options)(values), from_tensorflow(keras.layers.Hashing(**options)(values))
    )


def test_the_faults_of_keras_are_not_inherited():
    assert Hashing(2**40)("1") == 249413045217
    assert Hashing(3, output_mode="one_hot")("A").tolist() == [0, 1, 0]
    values = np.arange(24).reshape(2, 3, 4)
    for mode in ("multi_hot", "count"):
        layer = Hashing(5, output_mode=mode)
        assert_same(layer(values), np.stack([layer(part) for part in values]))
    with pytest.raises(ValueError, match="NaN"):
        Hashing(3)([np.nan])


@given(
    st.data(),
    st.integers(1, 9),
    st.sampled_from([(), (1,), (4,), (3, 1)]),
    st.sampled_from(["int", "one_hot"]),
    st.booleans(),
)
def test_crossing(data, num_bins, shape, mode, sparse):
    columns = [
        draw_values(data, [shape], ["object", "int64", "int8"])
        for _ in range(data.draw(st.integers(2, 4)))
    ]
    expected = keras.layers.HashedCrossing(num_bins, mode)(
        [tf.constant(each) for each in columns]
    ).numpy()
    if mode == "one_hot" and not shape:
        (expected,) = expected  # Keras adds an axis, against its own compute_output_shape.
    assert_same(densified(HashedCrossing(num_bins, mode, sparse)(columns)), expected)


@pytest.mark.parametrize(
    ("kind", "options", "values"),
    [
        (
            Hashing,
            {"num_bins": 7, "salt": (1, 2), "mask_value": b"a", "dtype": "int32"},
            ["a", "b"],
        ),
        (
            Hashing,
            {"num_bins": 7, "salt": 0, "mask_value": np.int64(3), "output_mode": "count"},
            [3, 4],
        ),
        (HashedCrossing, {"num_bins": 7, "output_mode": "one_hot"}, (["a"], [1])),
    ],
)
def test_configs_go_both_ways(kind, options, values):
    theirs = getattr(keras.layers, kind.__name__)(**options)
    expected = theirs(values).numpy()
    saved = json.loads(json.dumps(keras.saving.serialize_keras_object(theirs)))
    for config in (theirs.get_config(), saved, saved["config"], kind(**options).get_config()):
        assert_same(pickle.loads(pickle.dumps(kind.from_config(config)))(values), expected)
    assert_same(type(theirs).from_config(kind(**options).get_config())(values).numpy(), expected)


def test_a_config_of_keras_2():
    config = {
        "name": "h",
        "trainable": True,
        "dtype": "float32",
        "batch_input_shape": [None, 1],
        "num_bins": 3,
    }
    salted = Hashing.from_config(
        config | {"salt": {"class_name": "__tuple__", "items": [133, 137]}}
    )
    assert_same(salted(list("ABCDE")), np.array([1, 2, 1, 0, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hashing(0), "num_bins"),
        (lambda: Hashing(3, output_mode="tf_idf"), "output_mode"),
        (lambda: Hashing(3, sparse=True), "sparse"),
        (lambda: Hashing(3, salt=[1, 2, 3]), "salt"),
        (lambda: Hashing(2**40, dtype="int32"), "cannot be int32"),
        (lambda: Hashing(3, mask_value=0)(["0"]), "mask_value is a number"),
        (lambda: Hashing(3, mask_value="0")([0]), "mask_value is a string"),
        (lambda: Hashing.from_config({"num_bins": 3, "slat": 1}), "Did you mean 'salt'"),
        (lambda: Hashing(3, mask_value=float("nan")), "finite number"),
        (lambda: HashedCrossing(3)("ab"), "list or tuple"),
        (lambda: HashedCrossing(3)([["a"]]), "at least two"),
        (lambda: HashedCrossing(3)([["a"], ["a", "b"]]), "equal shape"),
        (lambda: HashedCrossing(3)([[["a", "b"]]] * 2), "cross_hashed"),
        (lambda: HashedCrossing(3)([["a"], [1.5]]), "integer or string"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(core.ArgumentError, match=message):
        call()
