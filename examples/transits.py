"""A complete job, from light curves to a checked int8 model.

It converts the curves, and trains a causal WaveNet, stopping and resuming in the middle of an
epoch. It then plots the predictions, exports the model as float32 and as int8, and compares the
latency and the error of the two.
"""

import importlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging

from feedline import core, edgetpu_bench, wavenet_input
from feedline.adapters import DataAdapter, adapt

_OUTPUT = flags.DEFINE_string(
    "output_dir", "transits", "The folder for the records, the models and the plot."
)
_STEPS = flags.DEFINE_integer("steps", 600, "The total number of training steps.", 2)

_LENGTH, _BATCH, _CHANNELS = 256, 16, 16
_DILATIONS = [1, 2, 4, 8, 16, 32]
_INPUTS = ["autoregressive_input", "conditioning_stack"]
_STARS = 200

os.environ["KERAS_BACKEND"] = "tensorflow"  # Its converter makes the .tflite file.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
keras: Any = importlib.import_module("keras")
tf: Any = importlib.import_module("tensorflow")


def write_synthetic_curves(folder: Path) -> list[str]:
    """Writes stars with transits of 1% as CSV files, the way an observer might have them."""
    folder.mkdir(exist_ok=True)
    config = {"period_range": (2, 6), "light_curve_time_range": (0, 100)}
    stars = wavenet_input.SyntheticTransits(config).build(_STARS).batch_at(0)
    flux = np.where(stars["weights"] > 0, 1 + stars["autoregressive_input"] / 100, np.nan)
    for star, columns in enumerate(np.concatenate([stars["time"], flux], axis=2)):
        np.savetxt(folder / f"star{star:03}.csv", columns, "%.6f", ",", header="time,flux")
    return [str(folder)]


def batches(paths: tuple[str, ...], mode: str) -> DataAdapter:
    """Returns windows whose target is the flux itself. Masked steps and padding have weight 0."""
    config = {
        "max_length": _LENGTH,
        "random_window": True,
        "skip_empty_windows": True,
        "tile_windows": True,
    }
    loader = wavenet_input.KeplerLightCurves(paths, mode, config, use_tpu=True).build(_BATCH)
    return adapt(loader, inputs=_INPUTS, targets="autoregressive_input", weights="weights")


def wavenet(scale: float) -> Any:
    """Returns a model that predicts each step from those before it. `scale` is the flux's spread."""
    layers = keras.layers
    inputs = {name: keras.Input((_LENGTH, 1), name=name) for name in _INPUTS}
    flux, mask = inputs.values()
    x = layers.Concatenate()([layers.Rescaling(1 / scale)(flux), mask])
    x = layers.Cropping1D((0, 1))(layers.ZeroPadding1D((1, 0))(x))  # No step sees itself.
    x = layers.Conv1D(_CHANNELS, 1)(x)
    for dilation in _DILATIONS:
        causal = {"padding": "causal", "dilation_rate": dilation}
        signal = layers.Conv1D(_CHANNELS, 2, activation="tanh", **causal)(x)
        gate = layers.Conv1D(_CHANNELS, 2, activation="sigmoid", **causal)(x)
        x = x + layers.Conv1D(_CHANNELS, 1)(signal * gate)
    model = keras.Model(inputs, layers.Rescaling(scale)(layers.Conv1D(1, 1)(x)))
    model.compile(keras.optimizers.Adam(3e-3), "mse", loss_weights=[scale**-2], jit_compile=False)
    return model


def train(paths: tuple[str, ...], folder: Path, until: int) -> Any:
    """Trains up to a step, from the checkpoint in `folder` if there is one, and saves a new one."""
    data = batches(paths, "train")
    model_file, state_file = folder / "model.keras", folder / "data.json"
    if state_file.exists():
        model = keras.models.load_model(model_file)
        data.load_state_dict(json.loads(state_file.read_text()))
    else:
        model = wavenet(float(next(data.get_numpy_iterator())[1].std()))
    first = int(model.optimizer.iterations)
    history = model.fit(
        data.get_keras_dataset(), steps_per_epoch=until - first, shuffle=False, verbose=0
    )
    model.save(model_file)
    state_file.write_text(json.dumps(data.state_dict(step=until)))
    print(f"Trained from step {first} to {until}: loss {history.history['loss'][0]:.3f}")
    return model


def export(model: Any, data: DataAdapter, path: Path, *, int8: bool) -> Path:
    """Writes the model for one window at a time. Training batches calibrate the int8 one."""
    spec = [tf.TensorSpec((1, _LENGTH, 1), name=name) for name in _INPUTS]
    call = tf.function(lambda *x: model(dict(zip(_INPUTS, x, strict=True))), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([call.get_concrete_function(*spec)])
    if int8:
        converter.representative_dataset = edgetpu_bench.representative_dataset(
            data.get_numpy_iterator(), input_keys=_INPUTS
        )
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def plot(flux: core.Array, predicted: core.Array, path: Path) -> None:
    """Draws some windows with their predictions."""
    figure = core.require("matplotlib.figure", "The plot").Figure((10, 7), layout="constrained")
    panels = figure.subplots(len(flux), sharex=True, squeeze=False)[:, 0]
    for axes, seen, guess in zip(panels, flux, predicted, strict=True):
        axes.plot(seen, ".", color="0.45", markersize=4, label="Observed")
        axes.plot(guess, color="C1", label="Predicted from earlier steps")
        axes.set_ylabel("Relative flux")
    panels[-1].set_xlabel("Step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path)


def main(argv: list[str]) -> None:
    """Runs the job on the FITS or CSV files given, or else on synthetic stars."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    folder = Path(_OUTPUT.value)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data.json").unlink(missing_ok=True)
    keras.utils.set_random_seed(0)
    logging.set_verbosity(logging.ERROR)  # Hides the converter's many log messages.
    done = wavenet_input.convert_light_curves(
        argv[1:] or write_synthetic_curves(folder / "csv"), folder / "curves"
    )
    print(f"Converted {done.stars} stars, of {done.steps:,} steps in all.")

    train(done.paths, folder, until=_STEPS.value // 3 + 1)  # The next call resumes from its files.
    model = train(done.paths, folder, until=_STEPS.value)

    x, flux, weights = next(batches(done.paths, "eval").get_numpy_iterator())
    predicted = model.predict_on_batch(x)
    explained = 1 - (weights * (flux - predicted) ** 2).sum() / (weights * flux**2).sum()
    print(f"The predictions explain {explained:.0%} of the variance.")
    rows = np.flatnonzero(weights.any(axis=(1, 2)))[::4][:3]
    plot(np.where(weights > 0, flux, np.nan)[rows], predicted[rows], folder / "predictions.png")

    full, small = (
        export(model, batches(done.paths, "train"), folder / f"{name}.tflite", int8=name == "int8")
        for name in ("float32", "int8")
    )
    windows = batches(done.paths, "eval").get_numpy_iterator()
    comparison = edgetpu_bench.compare(full, small, data=windows, accuracy_tolerance=0.05)
    edgetpu_bench.write_html(comparison, folder / "gate.html")
    print(f"\n{edgetpu_bench.as_text(comparison)}\n")
    print(f"The models, the plot and the report are in {folder.absolute()}")


if __name__ == "__main__":
    app.run(main)
