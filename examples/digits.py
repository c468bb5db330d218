"""Writes real handwritten digits as a TFDS dataset, reads it back, and trains a classifier on it.

The dataset goes into the standard data folder, or into `--data_dir`, and stays there. Afterwards
`feedline.load("digits", "train")` and `feedline data head digits` find it in the standard folder.

The digits are the UCI "Optical Recognition of Handwritten Digits" data by E. Alpaydin and C. Kaynak, as
scikit-learn ships them. No TensorFlow, JAX or PyTorch is involved.
"""

import contextlib
import os
import time

import numpy as np
from absl import app, flags
from sklearn.datasets import load_digits

import feedline as fl
from feedline.core import AlreadyExistsError, Array, Batch
from feedline.tfds_source import features, write_dataset

_EPOCHS = flags.DEFINE_integer("epochs", 40, "The number of epochs to train.", lower_bound=1)
_DATA_DIR = flags.DEFINE_string(
    "data_dir",
    None,
    "The folder to write the dataset into, replacing an earlier copy. The default is $TFDS_DATA_DIR or "
    "~/tensorflow_datasets, where an existing dataset named digits is used and not replaced.",
)


def write_digits(data_dir: str | None) -> None:
    """Writes the 1,797 digits, in a fixed random order, as the split "train" of "digits"."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)[..., None]
    write_dataset(
        "digits",
        {"train": {"image": pixels[order], "label": digits.target[order]}},
        {"image": features.Image(shape=(8, 8, 1)), "label": features.ClassLabel(num_classes=10)},
        data_dir,
        num_shards=4,
        supervised_keys=("image", "label"),
        overwrite=data_dir is not None,
    )


def flatten(batch: Batch) -> Batch:
    """Returns the pixels as rows of floats. It runs on the loader's threads."""
    return batch["image"].reshape(-1, 64).astype(np.float32) / 255, batch["label"]


class Classifier:
    """A network with one hidden layer, trained by plain gradient descent."""

    def __init__(self, hidden: int = 128, classes: int = 10) -> None:
        rng = np.random.default_rng(0)
        self.first = rng.normal(0, 64**-0.5, (64, hidden)).astype(np.float32)
        self.second = np.zeros((hidden, classes), np.float32)

    def predict(self, inputs: Array) -> Array:
        """Returns the likeliest class of each row."""
        classes: Array = (np.maximum(inputs @ self.first, 0) @ self.second).argmax(axis=1)
        return classes

    def learn(self, inputs: Array, labels: Array, rate: float = 0.3) -> None:
        """Takes one step of gradient descent on the cross-entropy of a batch."""
        hidden = np.maximum(inputs @ self.first, 0)
        scores = hidden @ self.second
        errors = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        errors *= rate / len(labels)
        self.first -= inputs.T @ (errors @ self.second.T * (hidden > 0))
        self.second -= hidden.T @ errors


def train_and_test(data_dir: str | None, epochs: int) -> None:
    """Trains on four fifths of the digits, and prints the accuracy on the rest."""
    train = fl.load("digits", "train[:80%]", data_dir=data_dir, skip_decode=())
    held_out = fl.load("digits", "train[80%:]", data_dir=data_dir, skip_decode=())
    model = Classifier()
    started = time.perf_counter()
    for inputs, labels in train.loader(64, shuffle=True, epochs=epochs, transform=flatten):
        model.learn(inputs, labels)
    rate = epochs * len(train) / (time.perf_counter() - started)
    test_batches = held_out.loader(64, transform=flatten)
    correct = sum((model.predict(inputs) == labels).sum() for inputs, labels in test_batches)
    print(f"The dataset is in {train.source.info.data_dir}")
    print(f"Trained for {epochs} epochs on {len(train):,} digits.")
    print(f"Held-out accuracy: {correct / len(held_out):.1%} of {len(held_out)} digits")
    print(f"Speed: {rate:,.0f} examples a second, with PNG decoding and training")


def main(_: list[str]) -> None:
    """Runs the example."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    with contextlib.suppress(AlreadyExistsError):
        write_digits(_DATA_DIR.value)
    train_and_test(_DATA_DIR.value, _EPOCHS.value)


if __name__ == "__main__":
    app.run(main)
