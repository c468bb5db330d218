"""Reads a model's outputs as classes, as objects or as a map of classes, and reads the classes' names."""

import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core, storage
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.model._batches import squeezed
from feedline.edgetpu_bench.model._inputs import is_quantised
from feedline.edgetpu_bench.model._model import ModelInfo

IGNORED = 255  # In a mask, a pixel that has no class.

# The places of a detector's boxes, classes, scores and count: in a signature, in an export of
# TensorFlow 1, and in one of TensorFlow 2.
_LAYOUTS = ((3, 2, 1, 0), (0, 1, 2, 3), (1, 3, 0, 2))
_NUMBERED = [f"output_{number}" for number in range(4)]
_LARGEST_LABEL_FILE = 1 << 26
_WITH_ID = re.compile(r"([0-9]{1,6})[:\s]+(.*)")


class Objects(NamedTuple):
    """The objects in one image. A box is ymin, xmin, ymax and xmax, as fractions.

    Attributes:
        scores: For labels, whether each is a crowd.
    """

    boxes: core.Array
    classes: core.Array
    scores: core.Array

    def take(self, rows: Any) -> "Objects":
        """Returns some of them."""
        return Objects(*(each[rows] for each in self))


def class_names(labels: Path | Sequence[str] | Mapping[int, str] | None) -> dict[int, str]:
    """Returns the names by id."""
    if isinstance(labels, str | os.PathLike):
        content = storage.read_bytes(path := os.fspath(labels), _LARGEST_LABEL_FILE)
        if not (labels := parse_labels(storage.decode_text(path, content))):
            raise core.DataError(f"{path} has no names of classes.")
    labels = () if labels is None else labels
    return dict(labels if isinstance(labels, Mapping) else enumerate(labels))


def parse_labels(text: str) -> dict[int, str]:
    """Reads pycoral's format. A line that does not begin with an id has its line's number, from 0."""
    lines = [(n, x) for n, x in enumerate(map(str.strip, re.split(r"\r\n?|\n", text))) if x]
    return dict(
        (int(x[1]), x[2]) if (x := _WITH_ID.fullmatch(line)) else (n, line) for n, line in lines
    )


def output_names(model: ModelInfo) -> list[str]:
    """Returns a distinct name for each output."""
    names = [tensor.key or tensor.name for tensor in model.outputs]
    return [f"{x}:{n}" if names.count(x) > 1 else x for n, x in enumerate(names)]


def chosen_output(model: ModelInfo, name: str | None) -> int:
    """Returns the place of the output that has this name, or of the only one."""
    names = output_names(model)
    places = {x.name: n for n, x in enumerate(model.outputs)} | dict(zip(names, itertools.count()))
    if name is None and len(names) == 1:
        return 0
    if name not in places:
        problem = f"{len(names)} outputs" if name is None else f"no output {name!r}"
        raise core.ArgumentError(
            f"{model.path} has {problem}. Name the one to score with --output_name: {', '.join(names)}."
        )
    return places[name]


def task_of(model: ModelInfo, settings: Settings) -> tuple[str, bool]:
    """Returns the task that the model's outputs suggest, and whether that is so whatever the labels."""
    if settings.task or settings.postprocess:
        return settings.task or "detection", bool(settings.task)
    has_op = "TFLite_Detection_PostProcess" in model.custom_ops and len(model.outputs) == 4
    shapes = dict(zip(output_names(model), (x.shape for x in model.outputs), strict=True))
    if not settings.output_name and (has_op or _layout(shapes)):
        return "detection", True
    tensor = model.outputs[chosen_output(model, settings.output_name)]
    axes = len(squeezed(tensor.signature[len(tensor.signature) > 1 :]))
    if axes == 2 and "int" in tensor.dtype and not is_quantised(tensor):
        return "segmentation", True
    return {1: "classification", 3: "segmentation"}.get(axes, "regression"), False


def _layout(shapes: Mapping[str, tuple[int, ...]]) -> list[str] | None:
    """Returns the names of a detector's boxes, classes, scores and count."""
    names = _NUMBERED if sorted(shapes) == _NUMBERED else [*shapes]
    for layout in _LAYOUTS if len(names) == 4 else ():
        boxes, classes, scores, count = (math.prod(shapes[names[place]]) for place in layout)
        if count == 1 and boxes == 4 * classes == 4 * scores:
            return [names[place] for place in layout]
    return None


def objects(found: Any, origin: str) -> Objects:
    """Returns the objects, best first, from one example's outputs or from what `postprocess` made."""
    if isinstance(found, dict):
        if not (names := _layout(shapes := {name: np.shape(x) for name, x in found.items()})):
            raise core.DataError(
                f"The outputs of {origin} are not boxes, classes, scores and a count: {shapes}. "
                "In Python, pass a function that decodes them as postprocess=."
            )
        boxes, classes, scores, count = (np.ravel(found[name]) for name in names)
        kept = np.arange(len(scores)) < count  # The other slots hold anything.
        found = boxes.reshape(-1, 4)[kept], classes[kept], scores[kept]
    try:
        boxes, classes, scores = (np.asarray(each, float).ravel() for each in found)
        edges, classes = boxes.reshape(len(scores), 4), classes.reshape(len(scores))
    except (TypeError, ValueError) as error:
        raise core.DataError(f"postprocess must return (boxes, classes, scores): {error}") from None
    order = np.argsort(-scores, kind="stable")
    order = order[np.isfinite(scores + classes + edges.sum(1))[order]]
    return Objects(edges[order], np.rint(classes[order]).astype(np.int64), scores[order])


def class_map(output: core.Array, model: ModelInfo, origin: str) -> core.Array:
    """Returns the class of each pixel, from ids or from a score for each class."""
    values, given = output.squeeze(), model.inputs[0].shape
    if values.ndim == 3:
        channels_first = len(given) == 4 and given[1] in (1, 3) and given[3] not in (1, 3)
        values = values.argmax(0 if channels_first else 2)
    if values.ndim != 2 or not are_ids(values):
        raise core.DataError(
            f"{origin} is {output.dtype} {list(output.shape)}, which is neither a class for each pixel "
            "nor its scores. In Python, pass a function that decodes it as postprocess=."
        )
    return values.astype(np.int32)


def are_ids(values: core.Array) -> bool:
    """Whether these could be the classes of pixels."""
    is_whole = values.dtype.kind in "biu" or (values.dtype.kind == "f" and not (values % 1).any())
    return bool(is_whole and values.min() >= 0 and values.max() < 2**16)
