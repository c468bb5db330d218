"""Reads a batch's labels as classes, values, objects or masks, and checks that a model's output fits them."""

import collections
import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core, images
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model import _decoding
from feedline.edgetpu_bench.model._batches import Batch, holds_files, squeezed
from feedline.edgetpu_bench.model._decoding import IGNORED, Objects
from feedline.edgetpu_bench.model._model import ModelInfo
from feedline.preprocessing import inference

_FEW = 4  # So many mistakes may be alike by chance.
_BOXES = re.compile(r"((?:.*/)?(?:boxes|bbox))(?:/ymin)?")


class BatchLabels(NamedTuple):
    """The labels and weights of a batch.

    Attributes:
        kept: Whether each row is scored. The other arrays hold only those rows.
        labels: The classes in the model's numbering, or the values to predict, or the objects or the
            mask of each example. None if the data has no labels.
        weights: The weight of each label.
        classes: The number of classes in the data, if it is known.
    """

    task: str
    kept: core.Array
    indices: core.Array
    ids: core.Array
    labels: Any
    weights: Any = None
    classes: int | None = None


class Reader:
    """Reads the labels of one batch after another. The model and the first batch decide the task.

    Attributes:
        names: The names of the classes, in the model's numbering, if they are known.
        rows: The number of rows that have been read.
        suggested: The task that the model's outputs suggest.
        classes: The number of classes in the data, if it is known and they go by number.
        is_labelled: Whether the data has labels, once a batch has been read.
    """

    def __init__(
        self, model: ModelInfo, settings: Settings, specs: dict[str, core.Spec], *, optional: bool
    ) -> None:
        self._settings, self._specs, self._optional = settings, specs, optional
        self.suggested, self._is_certain = _decoding.task_of(model, settings)
        self.names = _decoding.class_names(settings.labels)
        self._task, self.rows = settings.task, 0
        self._key: Any = None
        self.classes, self.is_labelled = settings.classes, True
        self._numbers: core.Array | None = None

    def read(self, batch: Batch, count: int) -> BatchLabels:
        """Reads the labels of the next batch, which has this many rows."""
        if self._key is None:
            self.is_labelled = self._begin(batch)
        rows, kept, labels = self.rows + np.arange(count), batch.real_rows(count), None
        self.rows += count
        if self.is_labelled and self._task not in ("detection", "segmentation"):
            return self._classes_or_values(batch, self.rows - count)
        if self.is_labelled:
            each = self._objects(batch) if self._task == "detection" else self._masks(batch)
            labels = [x for x, is_real in zip(each, kept, strict=True) if is_real]
        task = self._task or self.suggested
        return BatchLabels(task, kept, rows[kept], batch.ids(count)[kept], labels)

    def check_numbering(self, found: core.Array, shifts: core.Array) -> None:
        """Checks the classes that a detector or a segmenter found, and their differences from the labels."""
        offset = self._settings.label_offset
        for shift in (-1, 1):
            if (shifts == shift).sum() > max(len(shifts) / 2, _FEW):
                by_number = f"If they are numbered so, pass --label_offset {offset + shift}."
                remedy = by_number if self._numbers is None else "Check the ids in --labels."
                raise core.DataError(f"The model's class is mostly the label {shift:+}. {remedy}")
        if self.classes and found.max(initial=0) >= self.classes + offset:
            raise core.DataError(
                f"The model gives the class {found.max()}, and the data has only {self.classes} classes. "
                "Pass --labels to match them by name, or --label_offset."
            )

    def _begin(self, batch: Batch) -> bool:
        """Finds the task and the labels' key, and returns whether there are labels."""
        leaves, given = batch.leaves, self._settings.label_key
        marked = [key for key, each in self._specs.items() if each.meaning == "mask"]
        keys = [given] if given else [*marked, "mask", "segmentation_mask", batch.label_key(None)]
        masks = [key for key in keys if key in leaves and _holds_masks(leaves[key])]
        self._boxes = next((x[1] for x in map(_BOXES.fullmatch, leaves) if x), "")
        if self._is_certain or (self._boxes and self.suggested == "detection"):
            self._task = self.suggested
        elif masks and self.suggested in ("segmentation", "detection"):
            self._task = "segmentation"
        self._key, wanted = batch.label_key(given), None
        if self._task == "segmentation":
            self._key, wanted = (masks[0], None) if masks else (self._key, "masks")
        elif self._task == "detection":
            self._key = given or self._beside(batch, "labels", "label", "class/label") or self._key
            wanted = None if self._boxes and self._key in leaves else '"boxes" with their "labels"'
        first = leaves.get(self._key, [])
        is_bare = np.ndim(first) == 1 and all(np.array_equal(x, -1) for x in first)
        if self._optional and is_bare and not (given or masks or self._boxes):
            return False
        if wanted:
            raise core.DataError(
                f"The task is {self._task}, and the data has no {wanted}. Name the labels with --label_key, "
                f"or give another --task. The data has: {', '.join(x for x in leaves if x != '_moves')}."
            )
        if self._task != "detection" and self._boxes and isinstance(first, core.Ragged):
            raise core.DataError(
                "The data has boxes, and the model's outputs are not boxes, classes, scores and a count. "
                "In Python, pass a function that decodes them as postprocess=."
            )
        self._match_names(self._specs[self._key].class_names if self._key in self._specs else ())
        return True

    def _match_names(self, own: Sequence[str]) -> None:
        """Finds the model's number for each of the data's classes, or -1, if they share some names."""
        offset, known = self._settings.label_offset, [x.casefold() for x in self.names.values()]
        counts, self.classes = collections.Counter(known), self.classes or len(own) or None
        ids = {name: n for n, name in zip(self.names, known, strict=True) if counts[name] == 1}
        numbers, places = np.array([ids.get(x.casefold(), -1) for x in own]), np.arange(len(own))
        if not offset and (matched := numbers >= 0).any():
            # If the names that match are in the same places, the others are spelled differently.
            in_order = (numbers == places)[matched].all()
            self._numbers, self.classes = places if in_order else numbers, None
        self.names = self.names or dict(enumerate(own, offset))

    def _renumbered(self, classes: core.Array) -> core.Array:
        """Returns the model's numbers for the data's."""
        if self._numbers is None:
            return classes + self._settings.label_offset
        numbers = np.append(self._numbers, -1).take(classes, mode="clip")
        if unknown := classes[numbers < 0][:1].tolist():
            name = dict(enumerate(self._specs[self._key].class_names)).get(unknown[0], unknown[0])
            raise core.DataError(
                f"The data has the class {name!r}, which --labels does not list exactly once, so the "
                "classes cannot be matched by name."
            )
        return numbers

    def _classes_or_values(self, batch: Batch, start: int) -> BatchLabels:
        """Reads classes or values, from example `start`. They decide the task if nothing else has."""
        settings, task = self._settings, self._task
        labels = batch.labels(settings.label_key)
        if labels.dtype.kind not in "biuf":
            raise core.DataError(
                f"The labels must be numbers, and not {labels.ravel()[:1].tolist()!r:.60}. A step such as "
                "lookup turns names into numbers."
            )
        weights = _weights(batch.weights(settings.weight_key), labels)
        kept = batch.real_rows(len(labels)) & weights.any(tuple(range(1, labels.ndim)))
        indices, ids = start + np.flatnonzero(kept), batch.ids(len(labels))[kept]
        labels, weights, classes = labels[kept], weights[kept], self.classes
        if bad := np.argwhere(~np.isfinite(labels) & (weights > 0))[:1].ravel().tolist():
            raise core.DataError(f"Example {indices[bad[0]]} has the label {labels[*bad]}.")
        is_vector = labels.ndim == 2 and labels.shape[1] > 1
        one_hot = is_vector and ((np.count_nonzero(labels, 1) == 1) & (labels.max(1) == 1)).all()
        task = task or ("classification" if one_hot or labels.dtype.kind != "f" else "regression")
        if task == "regression" and settings.label_offset:
            raise core.ArgumentError(
                "--label_offset is for classes, and these labels are scored as values. If they are classes, "
                "pass --task classification."
            )
        if task == "classification" and len(labels):
            if one_hot:
                classes = labels.shape[1] if self._numbers is None else None
                labels = labels.argmax(1)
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
            labels = self._renumbered(labels)
        self._task = task if len(labels) else self._task
        return BatchLabels(task, kept, indices, ids, labels, weights, classes)

    def _beside(self, batch: Batch, *names: str) -> str | None:
        keys = (posixpath.join(posixpath.dirname(self._boxes), name) for name in names)
        return next((key for key in keys if key in batch.leaves), None)

    def _objects(self, batch: Batch) -> Iterator[Objects]:
        every = inference.padded_boxes(batch.leaves, self._boxes)
        key = self._beside(batch, "is_crowd", "iscrowd")
        crowds = batch.leaves[key] if key else [0] * len(every)
        for boxes, classes, crowd in zip(every, batch.leaves[self._key], crowds, strict=True):
            boxes, classes = boxes.reshape(-1, 4), np.ravel(classes)
            boxes = boxes[~np.isnan(boxes).all(1)]
            is_text = classes.size and classes.dtype.kind not in "iuf"
            if is_text or len(boxes) != len(classes) or (abs(boxes) > 2).any():
                raise core.DataError(
                    f"Each number in {self._key!r} needs one box, as fractions of the image: ymin, xmin, "
                    "ymax and xmax. The step convert_boxes makes them so."
                )
            crowd = np.broadcast_to(crowd if np.size(crowd) else 0, len(classes))
            real = (classes >= 0) & boxes.any(1)
            yield Objects(boxes[real], self._renumbered(classes[real].astype(int)), crowd[real])

    def _masks(self, batch: Batch) -> Iterator[core.Array]:
        orient = self._key in self._specs and self._specs[self._key].orient
        for item in batch.leaves[self._key]:
            if isinstance(item, bytes):  # An empty file stands for no mask.
                item = images.class_numbers(item, orient) if item else np.full((1, 1), IGNORED)
            mask = np.asarray(item)
            mask = mask[..., 0] if mask.shape[2:] == (1,) else mask
            if mask.ndim != 2 or not _decoding.are_ids(mask):
                raise core.DataError(
                    f"A mask must have one class id for each pixel, and {self._key!r} has {mask.dtype} "
                    f"{list(mask.shape)}, from {mask.min()} to {mask.max()}."
                )
            mask, kept = mask.astype(np.int32), mask != IGNORED
            mask[kept] = self._renumbered(mask[kept])
            yield mask


def _holds_masks(leaf: Any) -> bool:
    if holds_files(leaf):
        return not leaf[0] or images.is_image_file(leaf[0])
    shape: tuple[int, ...] = np.shape(leaf[0]) if np.ndim(leaf) and len(leaf) else ()
    return len(shape) == 2 or shape[2:] == (1,)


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
