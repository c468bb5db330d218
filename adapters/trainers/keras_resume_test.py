"""A `fit` that is interrupted and restored ends with the weights of an unbroken one."""

import json

import pytest

from feedline.tools.testing import python

PROGRAM = """
    import json, sys, warnings
    import keras, numpy as np
    from feedline.adapters import ArraySource, adapt
    from feedline.pipeline import Loader
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "This shuffled pass")
    x = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
    y = x @ np.float32([[1], [2], [3], [4]])
    found = {}

    class Crash(keras.callbacks.Callback):
        def __init__(self, after):
            self.left = after

        def on_train_batch_begin(self, batch, logs=None):
            self.left -= 1
            if self.left == -1:
                raise InterruptedError

    def compiled(group=1, **options):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        optimizer = keras.optimizers.SGD(0.01, **options)
        model.compile(optimizer, "mse", jit_compile=False, steps_per_execution=group)
        return model

    def fitted(*callbacks, passes=1, start=None, model=None, group=1, seed=0, own=True, **options):
        model = model or compiled(group)
        if start:
            model.set_weights([np.float32(each) for each in start])
        data = adapt(Loader(ArraySource((x, y)), 10, shuffle=True, seed=seed, epochs=passes))
        callbacks = [data.get_keras_callback()] * own + [*callbacks]
        model.fit(data.get_keras_dataset(), callbacks=callbacks, verbose=0, **{"epochs": 3, **options})
        return [each.tolist() for each in model.get_weights()]

    def restored(name, crashes, save_freq="epoch", each=lambda after: {}, **options):
        for after in (*crashes, -1):
            options |= each(after)
            backup = keras.callbacks.BackupAndRestore(f"{sys.argv[1]}/{name}", save_freq)
            try:
                found[name] = fitted(backup, Crash(after), **options)
            except InterruptedError:
                assert after >= 0
            else:
                assert after < 0

    found["whole"] = fitted()
    restored("between epochs", [7])
    restored("within epochs", [4, 7], save_freq=2)
    restored("the same model", [8], save_freq=2, model=compiled())
    restored("after an epoch's last batch", [11], save_freq=5)
    restored("endless", [7], passes=None, epochs=5, steps_per_epoch=3)
    restored("endless, within an epoch", [8], 4, passes=None, epochs=3, steps_per_epoch=5)
    restored("endless, off the epochs", [8], 7, passes=None, epochs=5, steps_per_epoch=3)
    accumulating = lambda _: {"model": compiled(gradient_accumulation_steps=2)}
    found["whole, accumulated"] = fitted(**accumulating(None))
    restored("accumulated", [8], 1, accumulating)
    pretrained = compiled()
    pretrained.optimizer.iterations.assign(100)
    restored("after other training", [8], 2, lambda after: {"model": pretrained if after > 0 else None})
    try:
        restored("reseeded", [8], 2, lambda after: {"seed": after + 1})
    except ValueError as error:
        found["reseeded"] = str(error)
    found["initial_epoch"] = fitted(start=fitted(epochs=2), initial_epoch=2)
    found["no callback"] = fitted(start=fitted(epochs=2), initial_epoch=2, own=False)
    restored("no callback, endless", [7], passes=None, epochs=5, steps_per_epoch=3, own=False)
    grouped = compiled(group=1 if keras.config.backend() == "torch" else 4)
    fitted(model=grouped)
    assert int(grouped.optimizer.iterations) == 15
    try:
        fitted(steps_per_epoch=2)
    except ValueError as error:
        found["error"] = str(error)
    print(json.dumps(found))
"""


@pytest.fixture(scope="module", params=["jax", "tensorflow", "torch"])
def found(request, tmp_path_factory):
    output = python(PROGRAM, tmp_path_factory.mktemp("backups"), KERAS_BACKEND=request.param)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize(
    "run", ["between epochs", "endless", "initial_epoch", "no callback", "no callback, endless"]
)
def test_resuming_at_an_epoch(found, run):
    assert found[run] == found["whole"]


@pytest.mark.parametrize(
    "run",
    [
        "within epochs",
        "the same model",
        "after other training",
        "after an epoch's last batch",
        "endless, within an epoch",
        "endless, off the epochs",
    ],
)
def test_resuming_within_an_epoch(found, run):
    assert found[run] == found["whole"]


def test_resuming_with_accumulated_gradients(found):
    assert found["accumulated"] == found["whole, accumulated"]


def test_a_backup_of_other_data_is_refused(found):
    assert "seed was '9'" in found["reseeded"]


def test_part_of_a_pass_cannot_be_an_epoch(found):
    assert "epochs=None" in found["error"]
