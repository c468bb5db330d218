"""Trains a keyword spotter on a folder of WAV files, and checks its int8 model with the gate.

Run it as `keywords.py [FOLDER]`, with a subfolder for each word. Without one, it writes whistles to
learn. TensorFlow trains and converts the model, but has no part in the input path.
"""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging

import feedline as fl
from feedline import core, edgetpu_bench

_OUTPUT = flags.DEFINE_string("output_dir", "keywords", "The folder for the models.")
_STEPS = flags.DEFINE_integer("steps", 300, "The number of batches to train on.", 1)

FEATURES = "decode_audio|resample(16000)|crop_or_pad(16000, {!r})|log_mel(bins=32, offset=1e-3)"
TRAIN, EVALUATE = FEATURES.format("random") + "|spec_augment", FEATURES.format("center")

os.environ["KERAS_BACKEND"] = "tensorflow"  # Its converter makes the .tflite file.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
keras: Any = importlib.import_module("keras")
tf: Any = importlib.import_module("tensorflow")


def write_whistles(folder: Path) -> Path:
    """Writes noisy tones that fall, stay level or rise, with various lengths and sample rates."""
    rng = np.random.default_rng(0)
    for word, octaves in {"down": -1, "level": 0, "up": 1}.items():
        (folder / word).mkdir(parents=True, exist_ok=True)
        for number, rate in enumerate([16000, 22050] * 200):
            times = np.linspace(0, octaves, int(rng.uniform(0.5, 1.1) * rate))
            phases = np.cumsum(2 * np.pi * rng.uniform(600, 2000) * 2**times / rate)
            samples = rng.normal(0.3 * np.sin(phases), 0.02)
            core.require("soundfile", "WAV").write(folder / word / f"{number}.wav", samples, rate)
    return folder


def pairs(batch: core.Batch) -> core.Batch:
    """Returns the features as images with one channel, and the labels."""
    return batch["audio"][..., None], batch["label"]


def main(argv: list[str]) -> None:
    """Prints the accuracy on a held-out fifth of the files, and the gate's verdict."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    (folder := Path(_OUTPUT.value)).mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    logging.set_verbosity(logging.ERROR)  # Hides the converter's many log messages.
    data = fl.load(argv[1] if argv[1:] else write_whistles(folder / "whistles"))
    held_out = np.arange(len(data)) % 5 == 0
    train = data[~held_out].loader(32, shuffle=True, epochs=None, transform=[TRAIN, pairs])
    test = data[held_out].loader(32, transform=[EVALUATE, pairs])

    model = keras.Sequential([keras.Input((98, 32, 1))])
    for width in (16, 64, 128):
        model.add(keras.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu"))
    model.add(keras.layers.GlobalAveragePooling2D())
    model.add(keras.layers.Dense(len(data.spec["label"].class_names)))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(train.to_keras(), steps_per_epoch=_STEPS.value, shuffle=False, verbose=0)

    call = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec((1, 98, 32, 1)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([call])
    (full := folder / "float32.tflite").write_bytes(converter.convert())
    train.seek(0)
    converter.representative_dataset = edgetpu_bench.representative_dataset(train)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (small := folder / "int8.tflite").write_bytes(converter.convert())

    right = [model.predict_on_batch(x).argmax(axis=1) == labels for x, labels in test]
    print(f"Held-out accuracy: {np.concatenate(right).mean():.1%} of {held_out.sum():,} files\n")
    verdict = edgetpu_bench.compare(full, small, data=test, accuracy_tolerance=0.05)
    print(edgetpu_bench.as_text(verdict))


if __name__ == "__main__":
    app.run(main)
