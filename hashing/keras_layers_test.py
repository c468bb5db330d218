"""The Keras layers on each backend."""

import keras
import numpy as np
import pytest

from feedline.core import frameworks
from feedline.hashing import keras_layers
from feedline.tools.testing import assert_same, python
from feedline.tools.testing.oracle import from_tensorflow, tf

WITHOUT_TENSORFLOW = """
    import sys
    if sys.argv[1] != "tensorflow":
        sys.modules["tensorflow"] = None
    import keras, numpy as np
    from feedline import hashing
    from feedline.core import frameworks
    from feedline.hashing.keras_layers import HashedCrossing, Hashing

    assert keras.backend.backend() == sys.argv[1]
    bins = Hashing(3)([["A"], ["B"], ["C"]])
    assert keras.ops.is_tensor(bins) and frameworks.to_leaf(bins).tolist() == [[1], [0], [1]]
    assert int(Hashing(2**40)(np.array(["1"]))[0]) == 249413045217
    assert int(Hashing(99)(np.array([2**40 + 1]))[0]) == hashing.Hashing(99)(2**40 + 1)
    sparse = Hashing(3, output_mode="count", sparse=True)([["A", "C", "B"]])
    assert frameworks.to_leaf(sparse).to_dense().tolist() == [[1, 2, 0]]

    first, second = keras.Input((1,), dtype="int32"), keras.Input((1,), dtype="int32")
    embedded = keras.layers.Embedding(50, 4)(Hashing(50, mask_value=0, salt=7)(first))
    crossed = HashedCrossing(8, output_mode="one_hot")((first, second))
    joined = keras.layers.Concatenate()([keras.layers.Flatten()(embedded), crossed])
    model = keras.Model([first, second], keras.layers.Dense(1)(joined))
    x = [np.arange(16, dtype="int32")[:, None]] * 2
    for jit in ["auto"] + [True] * (sys.argv[1] == "jax"):
        model.compile(keras.optimizers.Adam(0.05), "mse", jit_compile=jit)
        losses = model.fit(x, x[0] % 3, epochs=8, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
    model.save(sys.argv[2])
    loaded = keras.saving.load_model(sys.argv[2])
    np.testing.assert_allclose(loaded.predict(x, verbose=0), model.predict(x, verbose=0), atol=1e-5)
    print(*(type(each).__module__ for each in loaded.layers if hasattr(each, "num_bins")))
"""


@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_a_model_runs_trains_saves_and_loads(tmp_path, backend):
    printed = python(WITHOUT_TENSORFLOW, backend, tmp_path / "model.keras", KERAS_BACKEND=backend)
    assert printed.split() == ["feedline.hashing.keras_layers"] * 2


INPUTS = {
    "scalar": lambda: tf.constant("a"),
    "words": lambda: tf.constant(["a", "", "é"]),
    "column": lambda: tf.constant([["a"], [""]]),
    "cube": lambda: tf.reshape(tf.range(12), (2, 2, 3)),
    "floats": lambda: tf.constant([[0.0, 0.5, 7.9]]),
    "ragged": lambda: tf.ragged.constant([["a", "b", "a"], [], [""]]),
    "sparse": lambda: tf.ragged.constant([[1, 1], [], [0]]).to_sparse(),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count"])
@pytest.mark.parametrize("salt", [None, [2**64 - 1, 5]])
def test_a_graph_gives_what_an_eager_call_does(name, mode, salt):
    values = INPUTS[name]()
    sparse = bool(salt) and mode != "int" and name != "ragged"
    layer = keras_layers.Hashing(5, "" if values.dtype == tf.string else 0, salt, mode, sparse)
    graph = tf.function(layer.call).get_concrete_function(values)
    assert any("HashBucket" in op.type for op in graph.graph.get_operations())
    assert_same(from_tensorflow(graph(values)), from_tensorflow(layer(values)))
    # An eager call may use the ops too, if it is given a tensor.
    assert_same(from_tensorflow(graph(values)), from_tensorflow(layer(frameworks.to_leaf(values))))


def test_a_model_exports_and_is_served_without_feedline(tmp_path):
    def build(layers):
        word, number = keras.Input((1,), dtype="string"), keras.Input((1,), dtype="int64")
        outputs = [
            layers.Hashing(2**40, salt=3)(word),
            layers.HashedCrossing(9, "one_hot")((word, number)),
        ]
        return keras.Model([word, number], outputs)

    inputs = [tf.constant([["a"], ["b"]]), tf.constant([[1], [2]], tf.int64)]
    model = build(keras_layers)
    found = [frameworks.to_leaf(each) for each in model(inputs)]
    assert_same(found, [each.numpy() for each in build(keras.layers)(inputs)])
    model.export(tmp_path, verbose=False)
    code = """
        import sys, tensorflow as tf
        inputs = [tf.constant([["a"], ["b"]]), tf.constant([[1], [2]], tf.int64)]
        served = tf.saved_model.load(sys.argv[1]).serve(inputs)
        print([each.numpy().tolist() for each in served])
    """
    assert python(code, tmp_path).endswith(str([each.tolist() for each in found]))


def test_a_config_of_keras_own_layer_loads():
    theirs = keras.layers.Hashing(9, salt=4, output_mode="multi_hot", name="words")
    ours = keras_layers.Hashing.from_config(theirs.get_config())
    assert ours.get_config() == theirs.get_config()
    assert_same(np.asarray(ours(["a", "b"])), np.asarray(theirs(["a", "b"])))
