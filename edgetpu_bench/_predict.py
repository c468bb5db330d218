"""Says what is in some pictures, and draws it on them."""

import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.edgetpu_bench._results import Picture, Prediction
from feedline.edgetpu_bench._running import Model
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.model import _decoding
from feedline.edgetpu_bench.model._model import inspect
from feedline.images import drawing

_LINE = 13  # The height of a line of text, in pixels.


def predict(
    model: Path,
    files: Path | Sequence[Path],
    settings: Settings | None = None,
    *,
    top_k: int = 5,
    threshold: float | None = None,
    output: Path | None = None,
    **overrides: Any,
) -> list[Picture]:
    """Classifies or segments image files, or detects their objects, as the model's outputs suggest.

    Args:
        model: A `.tflite` file.
        files: The images. A model's state is reset before each.
        settings: How the model is run, its preprocessing, and the names of its classes.
        top_k: The number of classes that a classifier gives.
        threshold: The lowest score to report. By default 0.5 for a detector, and otherwise none.
        output: A folder to which each picture is written as a PNG file, with the predictions drawn on it.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The predictions for each file. A segmenter's score is the share of the pixels that a class has.
    """
    settings = Settings.of(settings, overrides)
    paths = [os.fspath(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if (task := _decoding.task_of(inspect(model), settings)[0]) == "regression":
        raise core.DataError(
            f"The output of {model} is not classes, objects or a mask. In Python, call a Model for its "
            "outputs, or pass a function that decodes them as postprocess=."
        )
    least = (0.5 if task == "detection" else -np.inf) if threshold is None else threshold
    taken, pictures = {*map(os.path.realpath, paths)}, []
    with Model(model, settings=settings) as loaded:
        for path in paths:
            loaded.reset()
            mask = drawn = None
            if task == "segmentation":
                ids, counts = np.unique(mask := loaded.segment(path), return_counts=True)
                shares = sorted(zip((-counts / mask.size).tolist(), ids.tolist(), strict=True))
                found = [Prediction(n, -share, loaded.labels.get(n)) for share, n in shares]
                found = [x for x in found if x.id != _decoding.IGNORED and x.score >= least]
            elif task == "detection":
                found = loaded.detect(path, least)
            else:
                found = loaded.classify(path, top_k, least)
            if output is not None:
                drawn = _free_name(output, path, taken)
                _draw(loaded._pixels(path), found, mask, drawn)
            pictures.append(Picture(path, task, tuple(found), drawn))
    return pictures


def _free_name(folder: Path, path: str, taken: set[str]) -> str:
    """Returns a name that neither an input nor another picture has."""
    stem = os.path.join(folder, pathlib.Path(path).stem)
    names = (f"{stem}{f'_{number + 1}' * bool(number)}.png" for number in range(len(taken) + 1))
    taken.add(os.path.realpath(name := next(x for x in names if os.path.realpath(x) not in taken)))
    return name


def _draw(pixels: core.Array, found: list[Prediction], mask: core.Array | None, path: str) -> None:
    pillow, draw = (core.require(f"PIL.{x}", "Drawing predictions") for x in ("Image", "ImageDraw"))
    size, width = pixels.shape[:2], max(pixels.shape) // 400 + 1
    if mask is not None:
        drawing.tint(pixels, mask * (mask != _decoding.IGNORED))
    drawing.outline(pixels, [np.divide(each.box, size * 2) for each in found if each.box], width)
    picture = pillow.fromarray(pixels)
    for row, each in enumerate(found):
        # The tarball has only Pillow's bitmap font, which has one size and only Latin-1.
        text = re.sub(r"[^\0-\xff]", "?", f"{each.name or each.id} {each.score:.2f}")
        label = pillow.new("RGB", (int(draw.Draw(picture).textlength(text)) + 4, _LINE))
        draw.Draw(label).text((2, 0), text, "white")
        top, left = np.clip(each.box[:2], 0, size) if each.box else (row * _LINE * width, 0)
        picture.paste(label.resize((label.width * width, _LINE * width)), (int(left), int(top)))
    with core.storage_errors("write", path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with storage.atomic_write(path) as file:
            picture.save(file, "png", compress_level=1)
