"""Trains and evaluates a small JAX model on JPEGs, with the two preprocessing strings of big_vision's ViT.

By default it generates a dataset of four kinds of texture in a temporary folder, and deletes it at the
end. To use your own, pass `--dataset` and `--data_dir`. It must be a prepared TFDS dataset, such as
imagenette, with the splits "train" and "validation". TensorFlow is not involved.
"""

import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core
from feedline.tfds_source import features, write_dataset

jax = core.require("jax", "This example")
jnp = jax.numpy

_STEPS = flags.DEFINE_integer("steps", 150, "The number of batches to train on.", lower_bound=1)
_DATASET = flags.DEFINE_string(
    "dataset", None, "The name of a prepared dataset with the features `image` and `label`."
)
_DATA_DIR = flags.DEFINE_string(
    "data_dir",
    None,
    "The folder that holds --dataset. The default is $TFDS_DATA_DIR or ~/tensorflow_datasets.",
)

TRAIN = "decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)"
EVALUATE = "decode|resize_small(256)|central_crop(224)"
COMMON = '|value_range(-1, 1)|onehot({classes}, key="label", key_result="labels")|keep("image", "labels")'

_TEXTURES = ["rows", "columns", "checks", "clouds"]
_PATCH, _WIDTH, _BATCH_SIZE = 16, 48, 32


def textures(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yields images of differing sizes, colours and scales."""
    rng = np.random.default_rng(seed)
    for label in itertools.islice(itertools.cycle(range(len(_TEXTURES))), count):
        y, x = np.indices(rng.integers(240, 400, 2).tolist()) / rng.uniform(1.2, 2.5)
        patterns = [np.sin(y), np.sin(x), np.sin(x) * np.sin(y), np.sin(x / 30) * np.sin(y / 30)]
        pixels = rng.uniform(90, 160, 3) + patterns[label][..., None] * rng.uniform(40, 80, 3)
        yield {"image": pixels.astype(np.uint8), "label": label}


def logits(weights: Any, images: Any) -> Any:
    """Embeds each patch, as a ViT's first layer does, and classifies the embeddings' mean magnitudes."""
    side = images.shape[1] // _PATCH
    patches = images.reshape(-1, side, _PATCH, side, _PATCH, 3).swapaxes(2, 3)
    patches = patches.reshape(len(images), side * side, -1, 3)
    patches = (patches - patches.mean(axis=2, keepdims=True)).reshape(len(images), side * side, -1)
    energies = jnp.abs(patches @ weights["embedding"]).mean(axis=1)
    return jax.nn.standardize(energies) @ weights["head"]


def learn(weights: Any, batch: Any) -> Any:
    """Takes one step of gradient descent on the cross-entropy of a batch."""

    def loss(weights: Any) -> Any:
        log_chances = jax.nn.log_softmax(logits(weights, batch["image"]))
        return -(log_chances * batch["labels"]).sum(axis=1).mean()

    return jax.tree.map(lambda old, slope: old - 0.1 * slope, weights, jax.grad(loss)(weights))


def train_and_evaluate(name: str, data_dir: str | None, steps: int) -> None:
    """Prints the accuracy on the validation split, and where the Loader's time went."""
    train, validation = (fl.load(name, each, data_dir=data_dir) for each in ("train", "validation"))
    classes = train.source.info.features["label"].num_classes
    common = COMMON.format(classes=classes)
    weights = {
        "embedding": 0.03 * jax.random.normal(jax.random.key(0), (3 * _PATCH**2, _WIDTH)),
        "head": jnp.zeros((_WIDTH, classes)),
    }
    loader = train.loader(_BATCH_SIZE, shuffle=True, epochs=None, transform=TRAIN + common)
    step = jax.jit(learn)
    for batch in itertools.islice(loader.to_jax(jax.devices()[0]), steps):
        weights = jax.block_until_ready(step(weights, batch))

    correct, predict = 0, jax.jit(logits)
    for batch in validation.loader(_BATCH_SIZE, remainder="pad", transform=EVALUATE + common):
        right = predict(weights, batch["image"]).argmax(axis=1) == batch["labels"].argmax(axis=1)
        correct += int((right & batch["_mask"]).sum())
    print(f"Validation accuracy: {correct / len(validation):.1%} of {len(validation):,} images\n")
    print(loader.stats())


def main(_: list[str]) -> None:
    """Runs the example."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    if _DATASET.value:
        return train_and_evaluate(_DATASET.value, _DATA_DIR.value, _STEPS.value)
    with tempfile.TemporaryDirectory() as folder:
        described = {
            "image": features.Image(encoding_format="jpeg"),
            "label": features.ClassLabel(names=_TEXTURES),
        }
        write_dataset(
            "textures",
            {"train": textures(400, 0), "validation": textures(100, 1)},
            described,
            folder,
        )
        return train_and_evaluate("textures", folder, _STEPS.value)


if __name__ == "__main__":
    app.run(main)
