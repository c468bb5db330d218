"""Reads a batch's labels as classes or as values, and checks that a model's output fits them."""

import math
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model._batches import Batch, squeezed


class BatchLabels(NamedTuple):
    """The labels and weights of a batch.

    Attributes:
        kept: Whether each row is scored. The other arrays hold only those rows.
        labels: The classes in the model's numbering, or the values to predict.
        weights: The weight of each label.
        classes: The number of classes in the data, if it is known.
    """

    task: str
    kept: core.Array
    indices: core.Array
    ids: core.Array
    labels: core.Array
    weights: core.Array
    classes: int | None


def read(batch: Batch, start: int, task: str | None, settings: Settings) -> BatchLabels:
    """Reads the labels of a batch whose first row is example `start`. They decide the task if it is None."""
    labels = batch.labels(settings.label_key)
    if labels.dtype.kind not in "biuf":
        raise core.DataError(
            f"The labels must be numbers, and not {labels.ravel()[:1].tolist()!r:.60}. A step such as "
            "lookup turns names into numbers."
        )
    weights = _weights(batch.weights(settings.weight_key), labels)
    kept = batch.real_rows(len(labels)) & weights.any(tuple(range(1, labels.ndim)))
    indices, ids = start + np.flatnonzero(kept), batch.ids(len(labels))[kept]
    labels, weights, classes = labels[kept], weights[kept], settings.classes
    if bad := np.argwhere(~np.isfinite(labels) & (weights > 0))[:1].tolist():
        raise core.DataError(f"Example {indices[bad[0][0]]} has the label {labels[tuple(bad[0])]}.")
    one_hot = labels.ndim == 2 and labels.shape[1] > 1 and _is_one_hot(labels)
    task = task or ("classification" if one_hot or labels.dtype.kind != "f" else "regression")
    if task == "regression" and settings.label_offset:
        raise core.ArgumentError(
            "--label_offset is for classes, and these labels are scored as values. If they are classes, "
            "pass --task classification."
        )
    if task == "classification" and len(labels):
        if one_hot:
            labels, classes = labels.argmax(1), labels.shape[1]
        elif labels.size != len(labels) or (labels % 1).any():
            raise core.DataError(
                "A classifier's label is one whole number, or a one-hot vector, and the data has "
                f"{labels.dtype} of shape {list(labels.shape[1:])}. For values, pass --task regression."
            )
        labels = labels.ravel().astype(np.int64)
        if labels.min() < 0:
            raise core.DataError(
                f"Example {indices[labels.argmin()]} has the label {labels.min()}, which means that "
                "it is unlabelled. Use a split that has labels, or images in a folder for each class."
            )
        labels += settings.label_offset
    return BatchLabels(task, kept, indices, ids, labels, weights, classes)


def _is_one_hot(labels: core.Array) -> bool:
    return bool((np.count_nonzero(labels, 1) == 1).all() and (labels.max(1) == 1).all())


def _weights(given: core.Array | None, labels: core.Array) -> core.Array:
    if given is None:
        return np.ones(labels.shape)
    try:
        padded = given.reshape(given.shape + (1,) * (labels.ndim - given.ndim))
        weights = np.broadcast_to(padded.astype(float), labels.shape)
    except ValueError:
        raise core.DataError(
            f"The weights are {given.dtype} {list(given.shape)}, which does not fit labels of shape "
            f"{list(labels.shape)}."
        ) from None
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise core.DataError("A weight is negative, or is not a finite number.")
    return weights


def check_fit(truth: BatchLabels, shape: tuple[int, ...], origin: str, settings: Settings) -> None:
    """Checks that an output of this shape, for one example, can be compared with its label."""
    found = f"{origin} has the shape {list(shape)}"
    if truth.task == "regression":
        if squeezed(shape) != squeezed(truth.labels.shape[1:]):
            raise core.DataError(
                f"{found}, and a label has {list(truth.labels.shape[1:])}. If the labels are classes, "
                "pass --task classification."
            )
        return
    count, offset = math.prod(shape), settings.label_offset
    if len(squeezed(shape)) != 1:
        raise core.DataError(
            f"{found}, which is not a score for each class. If it predicts a value, pass --task regression."
        )
    found = f"{origin} has {count:,} classes"
    shifted = f", and the label offset is {offset}" if offset else ""
    if truth.classes is not None and truth.classes + offset != count:
        hint = ""
        if count == truth.classes + 1:
            hint += " If the model's class 0 is the background, pass --label_offset 1."
        if count > truth.classes + offset:
            hint += " If a folder of images lacks some classes, list them all with --class_names."
        raise core.DataError(f"{found}, but the data has {truth.classes:,}{shifted}.{hint}")
    if outside := np.flatnonzero((truth.labels < 0) | (truth.labels >= count))[:1].tolist():
        raise core.DataError(
            f"{found}, but example {truth.indices[outside[0]]} has the label "
            f"{truth.labels[outside[0]] - offset}{shifted}."
        )
