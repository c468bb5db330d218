"""Trains a click model in JAX on Criteo-like records, and serves it with NumPy alone.

To keep the model, pass `--output_dir=FOLDER`. A later run with `--serve --output_dir=FOLDER` then reads
rows from standard input. Without that flag, the files are temporary.

The script blocks the import of TensorFlow and Keras, to show that neither is needed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core, records
from feedline.preprocessing import FeatureSpace

_OUTPUT_DIR = flags.DEFINE_string(
    "output_dir", None, "A folder in which to keep the records and the model."
)
_SERVE = flags.DEFINE_bool(
    "serve",
    False,
    "Read one JSON row per line, and print its chance of a click. Needs an earlier --output_dir.",
)

_COUNTS = [f"count_{n}" for n in range(13)]
_CATEGORIES = [f"category_{n}" for n in range(26)]
_ROWS, _HELD_OUT = 24_000, 4000
_HASHED_BINS, _CROSSED_BINS = 256, 512


def write_clicks(path: Path) -> None:
    """Writes counts with long tails, categories in hexadecimal, and clicks that depend on a few of them."""
    rng = np.random.default_rng(0)
    counts = np.floor(rng.lognormal(1, 1, (_ROWS, len(_COUNTS)))).astype(np.float32)
    ids = rng.zipf(1.3, (_ROWS, len(_CATEGORIES))) % np.array([8, 8, *[5000] * 24])
    # The first two categories matter only together, so the model needs their cross.
    logits = 2.0 * ((ids[:, 0] + ids[:, 1]) % 2) + 1.5 * (ids[:, 20] % 2) + 1.5 * (counts[:, 7] > 3)
    clicked = rng.logistic(2.5, 1, _ROWS) < logits
    with records.Writer(path) as writer:
        for numbers, categories, label in zip(counts, ids.tolist(), clicked.tolist(), strict=True):
            texts = (f"{n * 2654435761 % 2**32:08x}" for n in categories)
            row = dict(zip(_COUNTS + _CATEGORIES, [*numbers, *texts], strict=True))
            writer.write_example(row | {"label": int(label)})


def declare() -> FeatureSpace:
    """Returns a FeatureSpace in which each feature gives a float, or an index into a table of weights."""
    features = {name: FeatureSpace.float_normalized() for name in _COUNTS[:6]}
    features |= {name: FeatureSpace.float_discretized(8, output_mode="int") for name in _COUNTS[6:]}
    features |= {name: FeatureSpace.string_categorical(100, 4, "int") for name in _CATEGORIES[:13]}
    features |= {name: FeatureSpace.string_hashed(_HASHED_BINS, "int") for name in _CATEGORIES[13:]}
    cross = FeatureSpace.cross(_CATEGORIES[:2], _CROSSED_BINS, "int")
    return FeatureSpace(features, "dict", [cross])


def logits_of(weights: dict[str, Any], inputs: dict[str, Any]) -> Any:
    """Computes the model's output for a batch or for one row. It works with NumPy and with JAX."""
    terms = (
        weights[name][value] if value.dtype.kind == "i" else weights[name] * value
        for name, value in inputs.items()
        if name != "label"
    )
    return sum(terms, weights["bias"])[..., 0]


def train(data: fl.Dataset, space: FeatureSpace) -> dict[str, Any]:
    """Returns the weights after a few epochs of gradient descent."""
    jax = core.require("jax", "Training")

    def loss(weights: Any, batch: Any) -> Any:
        logits = logits_of(weights, batch)
        return (jax.nn.softplus(logits) - batch["label"] * logits).mean()

    @jax.jit  # type: ignore[untyped-decorator]
    def step(weights: Any, batch: Any) -> Any:
        return jax.tree.map(lambda w, g: w - 0.5 * g, weights, jax.grad(loss)(weights, batch))

    sizes = {k: 1 if v.output_mode == "float" else v.width for k, v in space.features.items()}
    sizes |= {cross.name: cross.width for cross in space.crosses} | {"bias": 1}
    weights = {name: np.zeros(size, np.float32) for name, size in sizes.items()}
    loader = data.loader(256, shuffle=True, epochs=12, remainder="drop", transform=space)
    for batch in loader.to_jax():
        weights = step(weights, batch)
    return {name: np.asarray(each) for name, each in weights.items()}


def serve(folder: Path) -> None:
    """Answers one row at a time, as a server on a board would."""
    space, weights = FeatureSpace.load(folder / "space.keras"), dict(np.load(folder / "model.npz"))
    for line in sys.stdin:
        print(1 / (1 + np.exp(-logits_of(weights, space(json.loads(line))).item())))


def run(folder: Path) -> None:
    """Writes the records, trains and saves the model, and checks that another process can serve it."""
    folder.mkdir(parents=True, exist_ok=True)
    write_clicks(folder / "clicks.tfrecord")
    data = fl.load(folder / "clicks.tfrecord", string_objects=False)
    training = data[_HELD_OUT:]
    space = declare()
    space.adapt(training)
    weights = train(training, space)
    space.save(folder / "space.keras")
    np.savez(folder / "model.npz", **weights)

    held_out = data.read(range(_HELD_OUT))
    chances, labels = 1 / (1 + np.exp(-logits_of(weights, space(held_out)))), held_out["label"]
    accuracy, guess = np.mean((chances > 0.5) == labels), max(labels.mean(), 1 - labels.mean())
    print(f"Accuracy {accuracy:.1%} on held-out rows, against {guess:.1%} for a constant guess.")

    rows = [
        {name: float(row[name]) for name in _COUNTS}
        | {name: row[name].decode() for name in _CATEGORIES}
        for row in data[:500]
    ]
    command = [sys.executable, "-P", __file__, "--serve", f"--output_dir={folder}"]
    answers = subprocess.check_output(command, input="\n".join(map(json.dumps, rows)), text=True)
    gap = np.abs(np.array(answers.split(), float) - chances[: len(rows)]).max()
    print(f"Another process served {len(rows)} rows, at most {gap:.1e} from those of the batch.")


def main(_: list[str]) -> None:
    """Trains and tries the model, or serves it."""
    blocked = ["tensorflow", "keras", *["jax"] * _SERVE.value]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    if _SERVE.value and not _OUTPUT_DIR.value:
        raise app.UsageError("--serve needs the --output_dir of an earlier run.", exitcode=2)
    folder = os.environ.get("BUILD_WORKING_DIRECTORY", "")  # Where `bazel run` was typed.
    with tempfile.TemporaryDirectory() as scratch:
        (serve if _SERVE.value else run)(Path(folder, _OUTPUT_DIR.value or scratch))


if __name__ == "__main__":
    app.run(main)
