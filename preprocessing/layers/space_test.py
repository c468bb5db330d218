"""FeatureSpace against Keras's own."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, hashing, preprocessing
from feedline.preprocessing import FeatureSpace
from feedline.tools.testing import assert_same, tables
from feedline.tools.testing.oracle import tf

INDEXING = ["integer_categorical", "string_categorical", "integer_hashed", "string_hashed"]
EXACT = ["float", "float_rescaled", *INDEXING]


def declared(space, kind, mode, number):
    if number == 0:
        return kind
    if kind == "float_rescaled":
        return space.float_rescaled(1 / 3, number)
    if kind.endswith("categorical"):
        return getattr(space, kind)(number + 3, number, mode)
    return getattr(space, kind)(number + 1, mode) if kind in INDEXING else kind


def columns(kinds, rows, seed):
    every = tables.mixed(rows, seed)
    source = {"flo": "amount", "int": "code", "str": "city"}
    return {key: np.roll(every[source[kind[:3]]], n) for n, (key, kind) in enumerate(kinds.items())}


def as_numpy(result):
    return keras.tree.map_structure(np.asarray, result)


@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from(["b", "a", "Z", "a_Y"]), st.sampled_from(EXACT), min_size=1),
    st.sampled_from([("concat", "one_hot"), ("dict", "one_hot"), ("dict", "int")]),
    st.integers(0, 3),
    st.integers(0, 1000),
)
def test_declared_and_adapted_alike(kinds, modes, number, seed):
    indexing = [key for key, kind in kinds.items() if kind in INDEXING]
    spaces = []
    for space in (FeatureSpace, keras.utils.FeatureSpace):
        features = {key: declared(space, kind, modes[1], number) for key, kind in kinds.items()}
        crosses = indexing[1:] and [indexing[:2], space.cross(indexing[:-3:-1], 5, modes[1])]
        spaces.append(space(features, modes[0], crosses, crossing_dim=7, hashing_dim=9))
        spaces[-1].adapt(columns(kinds, 40, seed), verbose=0)
    ours, theirs = spaces
    batch = columns(kinds, 9, seed + 1)
    row = {key: column[0] for key, column in batch.items()}
    for data in (batch, {key: column[:, None] for key, column in batch.items()}, row):
        expected = as_numpy(theirs({k: keras.ops.convert_to_tensor(v) for k, v in data.items()}))
        assert_same(ours(data), expected)


def test_numeric_fitting_is_close_though_kerass_depends_on_its_batches():
    data = {
        "a": (values := np.random.default_rng(0).lognormal(size=3000).astype("f4")),
        "b": values,
    }
    features = {"a": "float_normalized", "b": "float_discretized"}
    ours, theirs = (
        kind(features, num_discretization_bins=8)
        for kind in (FeatureSpace, keras.utils.FeatureSpace)
    )
    ours.adapt(data)
    theirs.adapt(data, verbose=0)
    np.testing.assert_allclose(ours(data)[:, 0], np.asarray(theirs(data))[:, 0], atol=1e-5)
    shares = ours(data)[:, 1:].mean(axis=0)
    np.testing.assert_allclose(shares, 1 / 8, atol=0.01)
    np.testing.assert_allclose(shares, np.asarray(theirs(data))[:, 1:].mean(axis=0), atol=0.03)


def test_layers_of_ones_own_choice():
    data, results = tables.mixed(30), []
    data = {"note": data["note"], "city": data["city"]}
    for space, layers in ((FeatureSpace, preprocessing), (keras.utils.FeatureSpace, keras.layers)):
        features = {
            "note": space.feature(
                "string", layers.TextVectorization(output_sequence_length=4), "int"
            ),
            "city": space.feature("string", layers.StringLookup(output_mode="count"), "float"),
        }
        made = space(features, "dict")
        made.adapt(data, verbose=0)
        results.append([as_numpy(made(each)) for each in (data, {"note": "a b", "city": "Oslo"})])
    assert_same(*results)


ROWS = {
    "numbers": np.float32([[0, 10], [2, 30], [4, 50]]),
    "tokens": [["a", "b"], ["a", "c"], ["a", "a"]],
}


@pytest.mark.parametrize(
    ("kind", "options", "rows", "arguments"),
    [
        ("Normalization", {"input_shape": [2]}, ROWS["numbers"], ()),
        ("StringLookup", {"output_mode": "tf_idf", "dtype": "int64"}, ROWS["tokens"], ()),
        ("StringLookup", {"trainable": False}, ROWS["tokens"], (1,)),
        ("TextVectorization", {"output_mode": "tf_idf", "split": None}, ROWS["tokens"], ()),
        ("TextVectorization", {}, [["a b"], ["c"], ["d"]], (1, 2)),
    ],
)
def test_adapting_to_a_dataset_of_single_rows(kind, options, rows, arguments):
    ours, theirs = (getattr(layers, kind)(**options) for layers in (preprocessing, keras.layers))
    for layer in (ours, theirs):
        layer.adapt(tf.data.Dataset.from_tensor_slices(rows), *arguments)
    np.testing.assert_allclose(ours(rows), theirs(rows), rtol=1e-6)


def test_symbolic_tensors_are_refused():
    layer = preprocessing.IntegerLookup(vocabulary=[1])
    with pytest.raises(TypeError, match="symbolic.*Loader's transform"):
        layer(keras.Input((1,), dtype="int64"))
    with pytest.raises(Exception, match="symbolic.*Loader's transform"):
        tf.data.Dataset.range(3).map(layer)


@pytest.mark.parametrize("fill", [None, 0])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_large_floats_are_hashed_as_keras_hashes_them(dtype, fill):
    kind, big = keras.utils.FeatureSpace, 123_456_789.0
    theirs = kind({"a": kind.feature(dtype, keras.layers.Hashing(1000), "int")}, "dict")
    feature = FeatureSpace.feature(dtype, hashing.Hashing(1000), "int")
    ours = FeatureSpace({"a": feature}, "dict", fill=fill)
    for values in (big, np.float64(big), [big], [[big]], [np.float64(big)], np.array([big])):
        assert_same(ours({"a": values})["a"], np.asarray(theirs({"a": values})["a"]))
    for each in () if fill is None else (big, int(big)):
        assert_same(ours({"a": [each, np.nan]})["a"], np.asarray(theirs({"a": [each, 0]})["a"]))


def test_log1p_of_ragged_rows():
    found = FeatureSpace({"a": "float_log1p"}, "dict", fill=0)({"a": [[1, np.nan], [3]]})
    assert_same(found["a"], core.Ragged(np.log1p(np.float32([1, 0, 3])), [0, 2, 3]))


def test_lists_of_values_and_a_function():
    space = FeatureSpace(
        {"tags": "string_categorical", "n": FeatureSpace.feature("float32", np.log2, "float")}
    )
    space.adapt({"tags": [["a", "b"], ["a"]]})
    found = space({"tags": [["b", "x", "b"], []], "n": [1, 8]})
    assert found.tolist() == [[0, 1, 0, 1], [3, 0, 0, 0]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: FeatureSpace({"a": "string_hash"}), "Did you mean 'string_hashed'"),
        (lambda: FeatureSpace({"a": "float"}, crosses=[("a", "b")]), "'a' gives floats"),
        (lambda: FeatureSpace({"a": "string_hashed"}, crosses=[("a", "b")]), "'b', which is no"),
        (lambda: FeatureSpace({"a": FeatureSpace.string_hashed(3, "int")}), "output_mode='dict'"),
        (lambda: FeatureSpace({"a": "float_normalized"})({"a": 1}), "'a' has not been adapted"),
        (lambda: FeatureSpace({"age": "float"})({"Age": 1}), "no 'age'. Did you mean 'Age'"),
        (lambda: FeatureSpace({"a": "float"})({"a": "1"}), "(?s)is a string.*feature 'a'"),
        (
            lambda: FeatureSpace({"a": "float", "b": "float"})({"a": [1, 2], "b": 3}),
            "number of rows",
        ),
        (
            lambda: FeatureSpace.feature("string", keras.layers.StringLookup(), "int"),
            "keras.*StringLookup",
        ),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(core.FeedlineError, match=message):
        misuse()
