"""Trains on hashed features with Keras and TensorFlow, and serves the model with neither."""

import importlib
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app

from feedline import hashing

_BINS = 512


def train(folder: Path, cities: list[str], clicked: list[bool]) -> None:
    """Saves Keras's own layer's config, the weights, and what the model predicts."""
    os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2"}
    keras: Any = importlib.import_module("keras")
    layer = keras.layers.Hashing(_BINS, salt=[133, 137])
    model = keras.Sequential([keras.layers.Embedding(_BINS, 1), keras.layers.Activation("sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(layer(cities), np.array(clicked), batch_size=256, epochs=5, verbose=0)
    (folder / "hashing.json").write_text(json.dumps(layer.get_config()))
    np.savez(
        folder / "model.npz", logits=model.get_weights()[0][:, 0], expected=model(layer(cities))
    )


def serve(folder: Path, cities: list[str]) -> Any:
    """Returns each city's chance of a click."""
    layer = hashing.Hashing.from_config(json.loads((folder / "hashing.json").read_text()))
    return 1 / (1 + np.exp(-np.load(folder / "model.npz")["logits"][layer(cities)]))


def main(_: list[str]) -> None:
    """Trains in another process, so that this one never loads TensorFlow."""
    numbers = np.random.default_rng(0).integers(0, 100, 2000).tolist()
    cities = [f"Città {number}" for number in numbers]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(train, (folder, cities, [number % 3 == 0 for number in numbers]))
        gap = np.abs(
            serve(folder, cities) - np.load(folder / "model.npz")["expected"].ravel()
        ).max()
    print(f"Served {len(cities):,} predictions, at most {gap:.1e} from Keras's.")
    print(f"TensorFlow was {'' if 'tensorflow' in sys.modules else 'not '}imported.")


if __name__ == "__main__":
    app.run(main)
