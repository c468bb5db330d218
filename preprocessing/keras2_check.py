"""Files that Keras 2 wrote. It is not among pip's test packages, since it asks for a second TensorFlow."""

import numpy as np
import pytest
import tf_keras

from feedline.preprocessing import FeatureSpace, load_layer
from feedline.tools.testing import assert_same, tables
from feedline.tools.testing.oracle import tf

FRESH = tables.wide(50, seed=5)


def assert_equal_values(found, expected, name):
    """Keras 2 has int64 for the bins that Keras 3 has as int32."""
    assert_same(found.astype(expected.dtype.as_numpy_dtype), np.asarray(expected), name)


def test_a_feature_space(tmp_path):
    space = tables.every_feature(tf_keras.utils.FeatureSpace, tf_keras.layers)
    space.adapt(tf.data.Dataset.from_tensor_slices(tables.wide(300)).batch(64))
    space.save(str(tmp_path / "space.keras"))
    found, expected = FeatureSpace.load(tmp_path / "space.keras")(FRESH), space(dict(FRESH))
    assert found.keys() == expected.keys()
    for name in found:
        assert_equal_values(found[name], expected[name], name)


def test_each_layer_of_a_model(tmp_path):
    model, layers = tables.nested_model(tf_keras)
    model.save(str(tmp_path / "model.keras"))
    for name, (layer, column) in layers.items():
        values = FRESH[column][:, None]
        assert_equal_values(load_layer(tmp_path / "model.keras", name)(values), layer(values), name)


def test_a_shared_layer_is_never_taken_for_another(tmp_path):
    shared, other = (tf_keras.layers.Normalization(name=name) for name in ("shared", "other"))
    for layer in (shared, other):
        layer.adapt(FRESH["size"][:, None])
    inputs, inner = tf_keras.Input((1,)), tf_keras.Sequential([tf_keras.Input((1,)), shared])
    tf_keras.Model(inputs, other(shared(inner(inputs)))).save(str(tmp_path / "model.keras"))
    with pytest.raises(ValueError, match="Normalization 'shared' twice"):
        load_layer(tmp_path / "model.keras", "other")
