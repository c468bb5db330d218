"""Keras trains, evaluates and predicts from the adapters, on each backend in a process of its own."""

import json

import numpy as np
import pytest

from feedline.tools.testing import processes, python

PROGRAM = """
    import json, sys, warnings
    backend = sys.argv[1]
    # Keras imports TensorFlow and JAX where it can, so they are hidden to show that none is needed.
    from importlib.machinery import PathFinder
    hidden, find = {"jax", "tensorflow", "torch"} - {backend}, PathFinder.find_spec
    PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
    import keras, numpy as np
    from feedline.adapters import ArraySource, adapt
    from feedline.pipeline import Loader, Process
    warnings.simplefilter("ignore")
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
    y = x @ np.float32([[1], [2], [3], [4]])
    cut = [(x[n : n + 8], y[n : n + 8]) for n in range(0, 50, 8)]
    found = {}

    def model(*layers, rate=0.1):
        made = keras.Sequential([*layers, keras.layers.Dense(1, kernel_initializer="zeros")])
        made.compile(keras.optimizers.SGD(rate), "mse", weighted_metrics=["mae"], jit_compile=False)
        return made

    def weights(made):
        return made.get_weights()[0].ravel().tolist()

    def fitted(data, epochs, made=None, **options):
        made = made or model(rate=0.01)
        made.fit(data.get_keras_dataset(), epochs=epochs, verbose=0, **options)
        return made

    for name, data in {"arrays": (x, y), "list": cut, "function": lambda: iter(cut)}.items():
        dataset, made = adapt(data, batch_size=8 if name == "arrays" else None).get_keras_dataset(), model()
        made.fit(dataset, epochs=8, verbose=0, validation_data=dataset)
        error = np.abs(made.predict(dataset, verbose=0) - y).max()
        found[name] = [int(made.optimizer.iterations), made.evaluate(dataset, verbose=0)[0], float(error)]

    once = adapt(batch for batch in cut)
    found["generator"] = weights(fitted(once, 1))
    found["in order"] = weights(fitted(adapt((x, y), batch_size=8), 1))
    try:
        fitted(once, 1)
    except Exception as error:
        found["exhausted"] = "is exhausted" in str(error)

    made.compile("sgd", "mse", metrics=["mae"], weighted_metrics=["mse"], jit_compile=False)
    padded = adapt({"x": x, "label": y + 5}, batch_size=16, remainder="pad")
    plain = adapt((x, y + 5), batch_size=16)
    found["masked"] = [
        [
            *made.evaluate(data.get_keras_dataset(), verbose=0),
            *made.predict(data.get_keras_dataset(), verbose=0).ravel().tolist(),
            *weights(fitted(data, 1, model(keras.layers.BatchNormalization(), rate=0.01))),
            *weights(fitted(data, 1)),
        ]
        for data in (padded, plain)
    ]

    def share(index):
        data = {"x": x, "y": y + 5}
        return adapt(data, batch_size=8, remainder="pad", process=Process(index, 2)).get_keras_dataset()

    def refusal(method, **options):
        made.compile("sgd", **{"loss": "mse", "jit_compile": False, **options})
        try:
            getattr(made, method)(share(0), verbose=0)
        except Exception as error:
            return str(error)

    made.compile("sgd", "mse", jit_compile=False)
    halves = [made.evaluate(share(index), verbose=0, return_dict=True)["loss"] for index in range(2)]
    found["shares"] = [sum(halves) / 2, found["masked"][1][0]]
    found["divided"] = [
        refusal("predict"),
        refusal("evaluate", metrics=["mae"]),
        refusal("fit", loss=keras.losses.MeanSquaredError(reduction="sum")),
    ]

    def loader(epochs=1):
        return Loader(ArraySource((x, y)), 10, shuffle=True, epochs=epochs)

    by_hand, reference = model(rate=0.01), loader()
    for step in range(15):
        by_hand.train_on_batch(*reference.batch_at(step))
    found["by hand"], found["whole"] = weights(by_hand), weights(fitted(adapt(loader()), 3))
    found["endless"] = weights(fitted(adapt(loader(None)), 5, steps_per_epoch=3))

    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = (self.epoch, batch) == (1, 1)

        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

    first, second = adapt(loader()), adapt(loader())
    stopped = fitted(first, 3, callbacks=[Stop()])
    second.load_state_dict(first.state_dict(step=int(stopped.optimizer.iterations)))
    found["stopped at"] = second.loader.step
    fresh = model(keras.Input((4,)), rate=0.01)
    fresh.set_weights(stopped.get_weights())
    found["resumed"] = weights(fitted(second, 2, fresh))

    last = adapt(loader())
    last.load_state_dict(last.state_dict(step=4))
    found["last"] = [int(fitted(last, 2).optimizer.iterations), last.loader.step]

    lengths = [(np.ones((2, length, 3), "float32"), np.ones(2, "float32")) for length in (3, 3, 4)]
    pooling = fitted(adapt(iter(lengths)), 1, model(keras.layers.GlobalMaxPooling1D()))
    found["lengths"] = int(pooling.optimizer.iterations)
    print(json.dumps(found))
"""


@pytest.fixture(scope="module", params=["jax", "tensorflow", "torch"])
def found(request):
    return json.loads(python(PROGRAM, request.param, KERAS_BACKEND=request.param).splitlines()[-1])


@pytest.mark.parametrize("source", ["arrays", "list", "function"])
def test_a_model_learns_from_every_batch(found, source):
    steps, loss, error = found[source]
    assert steps == 8 * 7
    assert loss < 0.01
    assert error < 0.3


def test_a_generator_gives_each_batch_once_and_then_says_so(found):
    np.testing.assert_allclose(found["generator"], found["in order"], rtol=1e-5)
    assert found["exhausted"]


def test_padding_changes_no_loss_metric_prediction_or_weight(found):
    np.testing.assert_allclose(*found["masked"], rtol=1e-5)


def test_the_losses_of_padded_shares_average_to_that_of_the_real_rows(found):
    np.testing.assert_allclose(*found["shares"], rtol=1e-5)


def test_padding_that_no_weight_can_hide_is_refused(found):
    for error, cause in zip(
        found["divided"], ["predict", "weighted_metrics", "reduction"], strict=True
    ):
        assert cause in error
        assert "remainder='drop'" in error


def test_two_processes_train_and_evaluate_on_padding_as_one_does_without():
    code = """
        import json, os, sys
        os.environ["KERAS_BACKEND"] = "jax"
        import jax, numpy as np
        index, address = int(sys.argv[1]), sys.argv[2].split(",")[0]
        jax.distributed.initialize(
            address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        import keras
        from feedline.adapters import adapt
        from feedline.pipeline import Process
        keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
        x = np.arange(21, dtype="float32")[:, None] / 10
        data = adapt({"x": x, "y": x + 1}, batch_size=4, remainder="pad", process=Process.current())
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), dense])
        model.compile(keras.optimizers.SGD(0.05), "mse", weighted_metrics=["mae"])
        batches = data.get_keras_dataset()
        model.fit(batches, epochs=2, verbose=0)
        print(json.dumps([model.get_weights()[0].item(), *model.evaluate(batches, verbose=0)]))
    """
    x, weight = np.arange(21) / 10, 0
    for rows in np.split(x, [8, 16]) * 2:
        weight -= 0.05 * np.mean(2 * rows * (weight * rows - rows - 1))
    errors = weight * x - x - 1
    for output in processes(code, 2):
        expected = [weight, np.mean(errors**2), np.mean(abs(errors))]
        assert json.loads(output.splitlines()[-1]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("run", ["whole", "endless", "resumed"])
def test_fit_takes_the_loaders_batches_in_order(found, run):
    assert found["stopped at"] == 7
    np.testing.assert_allclose(found[run], found["by hand"], rtol=1e-5)


def test_a_peek_does_not_take_the_last_batch_of_a_resumed_pass(found):
    assert found["last"] == [6, 10]


def test_lengths_may_vary(found):
    assert found["lengths"] == 3


def test_on_tensorflow_a_length_may_first_change_after_the_sample():
    code = """
        import keras, numpy as np
        from feedline.adapters import adapt
        tokens = [(np.ones((2, 3 + n // 16), "int32"), np.ones(2, "float32")) for n in range(18)]
        data, layers = adapt(lambda: iter(tokens)).get_keras_dataset(), keras.layers
        model = keras.Sequential([layers.Embedding(2, 2), layers.GlobalMaxPooling1D(), layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(data, epochs=2, validation_data=data, verbose=0)
        print(int(model.optimizer.iterations), len(model.predict(data, verbose=0)))
    """
    assert python(code, KERAS_BACKEND="tensorflow").splitlines()[-1] == "36 36"


def test_a_graph_that_reads_the_iterator_gets_the_guessed_sizes():
    code = """
        import keras, numpy as np
        from feedline.adapters import adapt
        data = adapt([(np.ones((2, 3, 3), "float32"), np.ones(2, "float32"))] * 4)
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=2)
        model.fit(data.get_keras_dataset(), verbose=0)
        print(int(model.optimizer.iterations))
    """
    assert python(code, KERAS_BACKEND="tensorflow").splitlines()[-1] == "4"
