"""Trains and evaluates a small JAX model on JPEGs, with the two preprocessing strings of big_vision's ViT.

Run it as `vision.py DATA [SPLIT]`, where DATA is a folder of images or a prepared TFDS dataset, such as
imagenette. `sample_images.py` draws a folder to try it on. TensorFlow is not involved.
"""

import itertools
import os
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core

jax = core.require("jax", "This example")
jnp = jax.numpy

_STEPS = flags.DEFINE_integer("steps", 150, "The number of batches to train on.", lower_bound=1)

TRAIN = "decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)"
EVALUATE = "decode|resize_small(256)|central_crop(224)"
COMMON = '|value_range(-1, 1)|onehot({classes}, key="label", key_result="labels")|keep("image", "labels")'

_PATCH, _WIDTH, _BATCH_SIZE = 16, 48, 32


def logits(weights: Any, images: Any) -> Any:
    """Embeds each patch, as a ViT's first layer does, and classifies the mean of the activations."""
    side = images.shape[1] // _PATCH
    patches = images.reshape(-1, side, _PATCH, side, _PATCH, 3).swapaxes(2, 3)
    embedded = patches.reshape(len(images), side * side, -1) @ weights["embedding"]
    return jax.nn.standardize(jax.nn.relu(embedded).mean(axis=1)) @ weights["head"]


def learn(weights: Any, batch: Any) -> Any:
    """Takes one step of gradient descent on the cross-entropy of a batch."""

    def loss(weights: Any) -> Any:
        log_chances = jax.nn.log_softmax(logits(weights, batch["image"]))
        return -(log_chances * batch["labels"]).sum(axis=1).mean()

    return jax.tree.map(lambda old, slope: old - 0.1 * slope, weights, jax.grad(loss)(weights))


def main(argv: list[str]) -> None:
    """Prints the accuracy on a held-out fifth of the images, and where the Loader's time went."""
    if len(argv) not in (2, 3):
        raise app.UsageError("Give a folder of images or a dataset's name, and optionally a split.")
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    data = fl.load(argv[1], argv[2] if argv[2:] else None)
    held_out = np.arange(len(data)) % 5 == 0
    train, validation = data[~held_out], data[held_out]
    classes = len(data.spec["label"].class_names) or data.source.info.features["label"].num_classes
    common = COMMON.format(classes=classes)
    weights = {
        "embedding": 0.03 * jax.random.normal(jax.random.key(0), (3 * _PATCH**2, _WIDTH)),
        "head": jnp.zeros((_WIDTH, classes)),
    }
    loader = train.loader(_BATCH_SIZE, shuffle=True, epochs=None, transform=TRAIN + common)
    step = jax.jit(learn)
    for batch in itertools.islice(loader.to_jax(jax.devices()[0]), _STEPS.value):
        weights = jax.block_until_ready(step(weights, batch))

    correct, predict = 0, jax.jit(logits)
    for batch in validation.loader(_BATCH_SIZE, remainder="pad", transform=EVALUATE + common):
        right = predict(weights, batch["image"]).argmax(axis=1) == batch["labels"].argmax(axis=1)
        correct += int((right & batch["_mask"]).sum())
    print(f"Validation accuracy: {correct / len(validation):.1%} of {len(validation):,} images\n")
    print(loader.stats())


if __name__ == "__main__":
    app.run(main)
