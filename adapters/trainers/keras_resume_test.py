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

    def compiled(group=1):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(0.01), "mse", jit_compile=False, steps_per_execution=group)
        return model

    def fitted(*callbacks, passes=1, start=None, model=None, group=1, **options):
        model = model or compiled(group)
        if start:
            model.set_weights([np.float32(each) for each in start])
        data = adapt(Loader(ArraySource((x, y)), 10, shuffle=True, epochs=passes))
        callbacks = [data.get_keras_callback(), *callbacks]
        model.fit(data.get_keras_dataset(), callbacks=callbacks, verbose=0, **{"epochs": 3, **options})
        return [each.tolist() for each in model.get_weights()]

    def restored(name, crashes, save_freq="epoch", **options):
        for after in (*crashes, -1):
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
    found["initial_epoch"] = fitted(start=fitted(epochs=2), initial_epoch=2)
    grouped = compiled(group=4)
    fitted(model=grouped)
    assert int(grouped.optimizer.iterations) == 15
    try:
        fitted(steps_per_epoch=2)
    except ValueError as error:
        found["error"] = str(error)
    print(json.dumps(found))
"""


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_each_way_to_resume(backend, tmp_path):
    found = json.loads(python(PROGRAM, tmp_path, KERAS_BACKEND=backend).splitlines()[-1])
    assert "epochs=None" in found.pop("error")
    assert len(found) == 9
    assert found == dict.fromkeys(found, found["whole"])
