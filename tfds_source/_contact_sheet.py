"""Lays out the images of some examples side by side, with their boxes and masks."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core, images
from feedline.core import nest
from feedline.images import drawing
from feedline.tfds_source import features as f
from feedline.tfds_source.metadata import _layout

_CELL = 128
_GAP = 4
_CHANNELS = (1, 2, 3, 4)
_MOST_FRAMES = 8
_MOST_CELLS = 1024
_EDGES = ("ymin", "xmin", "ymax", "xmax")


def contact_sheet(
    examples: Iterable[Any],
    features: f.Feature | None = None,
    *,
    processed: bool = False,
    orient: bool = False,
    spec: Any = None,
) -> bytes:
    """Returns the bytes of a PNG file that shows the images of some examples in a grid.

    A video is shown as up to 8 of its frames, and the sheet shows at most 1,024 images.

    Args:
        examples: The examples, as dicts. Any `bytes` value that is an encoded image is shown.
        features: The dataset's `info.features`, which identify the arrays that are decoded images.
        processed: Whether the examples have been preprocessed. If so, any array with the shape of
            an image is shown, with its channels first or last, and all floats share one brightness
            scale.
        orient: Whether to apply the EXIF orientation of encoded images.
        spec: The source's `spec`. The boxes and masks that it marks are drawn on an example's image, if
            it has only one, or has been preprocessed and has only one that is decoded.

    Raises:
        DataError: The examples hold no image.
    """
    leaves = _layout.leaves(features) if features else []
    decoded = {leaf.name for leaf in leaves if isinstance(leaf.feature, f.Image)}
    marks = {name: each.meaning for name, each in nest.flatten(spec) if each}
    found: list[core.Array] = []
    labels: dict[int, dict[str, Any]] = {}
    for example in examples:
        values = dict(nest.flatten(example))
        own = {name: values[name] for name in values if marks.get(name) in ("boxes", "mask")}
        shown = [
            (name, image)
            for name, value in values.items()
            for image in _images_in(
                value, _is_image_shaped(value) if processed else name in decoded, orient
            )
        ]
        photos = [each for each in shown if each[0] not in own]
        made = [n for n, (name, _) in enumerate(photos) if _is_image_shaped(values[name])]
        if len(places := (processed and made) or range(len(photos))) == 1:
            shown, labels[len(found) + places[0]] = photos, own
        found += [image for _, image in shown]
    if not (found := found[:_MOST_CELLS]):
        raise core.DataError("These examples hold no image to put on a contact sheet.")
    if processed:
        found = _on_one_scale(found)
    columns, pitch = math.ceil(math.sqrt(len(found))), _CELL + _GAP
    rows = math.ceil(len(found) / columns)
    sheet = np.full((rows * pitch + _GAP, columns * pitch + _GAP, 3), 128, np.uint8)
    for number, image in enumerate(found):
        small = _labelled(_thumbnail(image), labels.get(number, {}), marks, orient)
        top, left = (
            _GAP + cell * pitch + (_CELL - size) // 2
            for cell, size in zip(divmod(number, columns), small.shape, strict=False)
        )
        sheet[top : top + small.shape[0], left : left + small.shape[1]] = small
    return images.encode_image(sheet, "png")


def _images_in(value: Any, decoded: bool, orient: bool) -> Iterator[core.Array]:
    if isinstance(value, bytes):
        if images.is_image_file(value):
            yield images.decode(value, None, orient=orient)
    elif isinstance(value, np.ndarray | core.Ragged) and (decoded or value.dtype.kind == "O"):
        if isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.ndim == 3:
            yield value
        else:
            for frame in range(0, len(value), math.ceil(len(value) / _MOST_FRAMES) or 1):
                yield from _images_in(value[frame], decoded, orient)


def _is_image_shaped(value: Any) -> bool:
    shape: Any = getattr(value, "shape", ())[-3:]
    return len(shape) == 3 and (shape[2] in _CHANNELS or shape[0] in _CHANNELS)


def _on_one_scale(found: list[core.Array]) -> list[core.Array]:
    """Returns uint8 with the channels last. One scale for all keeps a dark image dark."""
    found = [x if x.shape[2] in _CHANNELS else np.moveaxis(x, 0, 2) for x in found]
    others = [x[np.isfinite(x)].astype(np.float64) for x in found if x.dtype != np.uint8]
    low = min((x.min() for x in others if x.size), default=0)
    span = max((x.max() for x in others if x.size), default=0) - low or 1
    return [
        x
        if x.dtype == np.uint8
        else np.nan_to_num((x - low) * 255 / span).clip(0, 255).round().astype(np.uint8)
        for x in found
    ]


def _thumbnail(image: core.Array) -> core.Array:
    pillow = core.require("PIL.Image", "Making a contact sheet")
    colour = image[..., : 3 if image.shape[2] >= 3 else 1]
    (colour,) = _on_one_scale([colour])  # Depth maps and the like have no fixed range.
    scale = _CELL / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    method = pillow.Resampling.NEAREST if scale > 1 else pillow.Resampling.LANCZOS
    rgb = np.ascontiguousarray(np.broadcast_to(colour, (*image.shape[:2], 3)))
    return np.array(pillow.fromarray(rgb).resize(size, method))


def _labelled(
    image: core.Array, labels: dict[str, Any], marks: dict[str, Any], orient: bool
) -> core.Array:
    """Tints the image where a mask is not 0, and then outlines the boxes."""
    boxes: list[Any] = []
    for name, value in labels.items():
        if marks[name] == "mask":
            for number, mask in enumerate(_masks_in(value, orient)):
                drawing.tint(image, mask, number)
        elif name.rpartition("/")[2] not in _EDGES:
            boxes += [*np.reshape(value, (-1, 4))] if np.shape(value)[-1:] == (4,) else []
        elif name.endswith("ymin"):
            edges = (np.ravel(labels.get(name[:-4] + edge, ())) for edge in _EDGES)
            boxes += zip(*edges, strict=False)
    drawing.outline(image, boxes)
    return image


def _masks_in(value: Any, orient: bool) -> Iterator[core.Array]:
    """Yields as `(height, width)` a mask, or each of a list. They may be files, and have channels."""
    if isinstance(value, bytes):
        value = images.class_numbers(value, orient)
    if value.dtype == object or (value.ndim > 2 and value.shape[2:] not in [*zip(_CHANNELS)]):
        for each in value:
            yield from _masks_in(each, orient)
    elif value.ndim > 1 and value.size:
        yield value if value.ndim == 2 else value @ 3 ** np.arange(value.shape[2])
