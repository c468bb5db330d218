"""Discretization and Normalization against Keras's own."""

import json

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from feedline import core
from feedline.core import frameworks
from feedline.preprocessing import Discretization, Normalization
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import from_tensorflow

# TensorFlow takes subnormal numbers for 0.
SPECIAL = st.sampled_from([0.0, -0.0, 0.1, 1.0, 2.0**24 + 1, np.nan, np.inf, -np.inf])
FLOATS = st.floats(-1e6, 1e6, width=32).filter(lambda x: not 0 < abs(x) < 1e-12)
VALUES = {
    "float32": (SPECIAL | FLOATS).map(lambda x: float(np.float32(x))),
    "float64": SPECIAL | FLOATS,
    "int64": st.sampled_from([0, 1, 2**24 + 1]) | st.integers(-(2**63), 2**63 - 1),
}


def draw_values(data, shapes):
    dtype = data.draw(st.sampled_from([*VALUES]))
    return data.draw(arrays.arrays(dtype, st.sampled_from(shapes), elements=VALUES[dtype]))


def saved(layer):
    return json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))


@settings(max_examples=200)
@given(
    st.data(),
    st.lists(st.sampled_from([0.0, 0.1, 1.0, 2.0**24 + 1]) | FLOATS, min_size=1).map(sorted),
    st.sampled_from(["int", "one_hot", "multi_hot", "count"]),
)
def test_bins(data, boundaries, mode):
    values = draw_values(data, [(), (5,), (3, 1), (2, 4), (2, 3, 2)])
    theirs = keras.layers.Discretization(boundaries, output_mode=mode)
    for ours in (
        Discretization(boundaries, output_mode=mode),
        Discretization.from_config(saved(theirs)),
    ):
        assert_same(ours(values), theirs(values).numpy())


def test_ragged_bins():
    rows = core.Ragged([0.5, np.nan, -1], [0, 2, 2, 3])
    expected = keras.layers.Discretization([0, 1])(frameworks.to_tensorflow(rows))
    assert_same(Discretization([0, 1])(rows), from_tensorflow(expected))


@settings(max_examples=200)
@given(
    st.integers(0, 2**32),
    st.integers(1, 60) | st.integers(90, 5000),
    st.integers(1, 50),
    st.sampled_from([0.01, 0.001, 0.07]),
    st.sampled_from([0, 1, 9]),
)
def test_adapting_bins_to_an_array(seed, size, num_bins, epsilon, decimals):
    values = np.random.default_rng(seed).lognormal(size=size).round(decimals)
    values[: size // 4000] = np.nan
    ours, theirs = (
        kind(None, num_bins, epsilon) for kind in (Discretization, keras.layers.Discretization)
    )
    theirs.adapt(values)
    if np.isnan(theirs.bin_boundaries).any():
        with pytest.raises(core.DataError, match="NaN"):
            ours.adapt(values)
        return
    ours.adapt(values)
    assert ours.bin_boundaries == theirs.bin_boundaries
    assert Discretization.from_config(saved(theirs)).get_config() == theirs.get_config()
    assert (
        keras.layers.Discretization.from_config(ours.get_config()).bin_boundaries
        == ours.bin_boundaries
    )


@settings(max_examples=200)
@given(
    st.data(),
    st.sampled_from(
        [(-1, (7, 3)), (None, (9,)), (None, (4, 2)), (1, (5, 2, 3)), ((2, 1), (5, 2, 3))]
    ),
    st.sampled_from(["float32", "float64", "int64"]),
    st.booleans(),
)
def test_normalization(data, axis_and_shape, dtype, invert):
    axis, shape = axis_and_shape
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    corpus = (rng.normal(3, data.draw(st.sampled_from([0, 1, 1000])), shape)).astype(dtype)
    ours, theirs = (
        kind(axis, invert=invert) for kind in (Normalization, keras.layers.Normalization)
    )
    ours.adapt(corpus)
    theirs.adapt(corpus)
    assert_same(ours.mean, theirs.adapt_mean.numpy())
    assert_same(ours.variance, theirs.adapt_variance.numpy())
    values = draw_values(data, [(2, *shape[1:])])
    assert_same(ours(values), theirs(values).numpy())
    given_them = keras.layers.Normalization.from_config(json.loads(json.dumps(ours.get_config())))
    assert_same(Normalization.from_config(saved(given_them))(values), given_them(values).numpy())


def test_a_flat_column_is_one_feature():
    layer = Normalization()
    layer.adapt([1, 3])
    assert layer([0, 2, 5]).tolist() == [-2, 0, 3]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Discretization([2, 1]), "in increasing order"),
        (lambda: Discretization([1], 2), "either bin_boundaries or num_bins"),
        (lambda: Discretization(num_bins=2)([1]), "has not been adapted"),
        (lambda: Discretization([1])(["2"]), "it is a string, and not a number"),
        (lambda: Discretization(num_bins=2).adapt([np.nan] * 9), "NaN"),
        (lambda: Normalization().adapt([[1], [np.nan]]), "NaN or infinite"),
        (lambda: Normalization(mean=1), "both mean and variance"),
        (lambda: Normalization(mean=[1, 2], variance=[1, 1])([[1, 2, 3]]), "does not fit a mean"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(core.FeedlineError, match=message):
        misuse()
