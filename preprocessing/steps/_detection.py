"""Steps for images with boxes, masks or keypoints."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack, get_args

import numpy as np

from feedline import core, images
from feedline.core import batches, paths
from feedline.images import operations as ops
from feedline.images.operations import Method, Size
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _geometry, _image_leaves
from feedline.preprocessing._step import (
    Columns,
    Following,
    ImageKeys,
    KeyOrKeys,
    Keys,
    Step,
    as_key,
    as_keys,
    built_in,
    image_step,
    resolved,
)

Where: TypeAlias = Literal["after", "before", "both"]
BoxFormat: TypeAlias = Literal[
    "yxyx", "xyxy", "xywh", "cxcywh", "yxyx_pixels", "xyxy_pixels", "xywh_pixels", "cxcywh_pixels"
]

# What ymin, xmin, ymax and xmax each add to the four numbers of a format.
_LAYOUTS: dict[str, core.Array] = {
    "yxyx": np.eye(4),
    "xyxy": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[0, 1, 0, -1], [1, 0, -1, 0], [0, 0, 0, 1], [0, 0, 1, 0]]),
    "cxcywh": np.array([[0, 0.5, 0, -1], [0.5, 0, -1, 0], [0, 0.5, 0, 1], [0.5, 0, 1, 0]]),
}


@built_in
def follow(
    boxes: KeyOrKeys = None,
    masks: KeyOrKeys = None,
    keypoints: KeyOrKeys = None,
    per_object: KeyOrKeys = None,
    *,
    image: str | None = None,
    flip_order: Sequence[int] | None = None,
    mask_fill: float = 0,
    map: str | None = None,
) -> Step:
    """Names the labels that move with the image in all later steps.

    Args:
        boxes: A leaf with a box, or a list of boxes, for each row: ymin, xmin, ymax and xmax, as
            fractions of the image. It may also be the parent of four leaves with those names. By
            default the source's `spec` says which there are. `[]` is none.
        masks: Leaves of files, or of arrays of the shape `(height, width)` or
            `(height, width, channels)`. One that is also `per_object` has a list of them in each row.
            The default is as for `boxes`.
        keypoints: Leaves whose last axis is y and x, as fractions, and optionally a visibility.
        per_object: The leaves that have an item for each box, and lose it with the box. By default
            these are all lists that lie beside the boxes, such as "objects/label" for "objects/bbox".
        image: The key that the image steps write. By default it is the source's only image, or the
            key that this is decoded to, or else "image".
        flip_order: For each keypoint, the number of the one that it becomes in a mirror.
        mask_fill: What a mask holds where the image is padded, such as the class to ignore.
        map: A key under which to write a 3x3 matrix for each row. It takes (x, y, 1) in the pixels of
            the decoded image to those of the result.
    """

    def keys(given: Any) -> Any:
        return given if given is None else () if given in ([], ()) else as_keys(given)

    if flip_order is not None and sorted(flip_order) != [*range(len(flip_order))]:
        raise core.ArgumentError(f"flip_order must have each number from 0 once, not {flip_order}.")
    if per_object and len(keys(boxes) or ()) > 1:
        raise core.ArgumentError(f"per_object belongs to one list of boxes, not to {boxes}.")
    following = Following(
        image and as_key(image),
        keys(boxes),
        keys(masks),
        keys(keypoints) or (),
        keys(per_object),
        flip_order and tuple(flip_order),
        core.as_number("mask_fill", mask_fill),
        map and as_key(map),
    )
    return Step(following=following)


@built_in
def ssd_crop(**keys: Unpack[ImageKeys]) -> Step:
    """Crops each image around its objects, as the Object Detection API's `ssd_random_crop` does.

    It draws a share from 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1, and then a crop that covers that much of
    some box. Objects of which less is covered are dropped. 15% of the images stay whole.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.Operation(ops.Kind.SSD_CROP, draws=True))


@built_in
def pad_if_smaller(
    size: Size, pad_value: float = 0, where: Where = "after", **keys: Unpack[ImageKeys]
) -> Step:
    """Pads each side of an image that is shorter than `size`.

    Args:
        size: One number for a square, or `(height, width)`.
        pad_value: The value to pad with.
        where: Whether the padding goes "after" the image, "before" it, or on "both" sides.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.pad_if_smaller(size, where, pad_value))


@built_in
def letterbox(
    size: Size,
    pad_value: float = 0,
    where: Where = "after",
    method: Method = "bilinear",
    antialias: bool = False,
    scale_key: str | None = "scale",
    **keys: Unpack[ImageKeys],
) -> Step:
    """Resizes each image to fit within `size`, keeping its aspect ratio, and pads it to that size.

    Args:
        size: One number for a square, or `(height, width)`.
        pad_value: The value to pad with.
        where: Whether the padding goes "after" the image, "before" it, or on "both" sides.
        method: As in `resize`.
        antialias: As in `resize`.
        scale_key: Where to write the new height and width of each image, before the padding, as
            multiples of the old ones. None writes nothing.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    fit = ops.fit(size, (1, 1), method, antialias)._replace(report=scale_key and as_key(scale_key))
    return image_step(keys, fit, ops.pad_if_smaller(size, where, pad_value))


@built_in
def scale_jitter(
    size: Size,
    scale: Sequence[float] = (0.1, 2.0),
    pad_value: float = 0,
    method: Method = "bilinear",
    antialias: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Applies large-scale jitter: resizes to fit a random multiple of `size`, and then pads or crops to it.

    Args:
        size: One number for a square, or `(height, width)`.
        scale: The range of the multiple.
        pad_value: The value to pad with, at the bottom and the right.
        method: As in `resize`.
        antialias: As in `resize`.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    fit, pad = ops.fit(size, scale, method, antialias), ops.pad_if_smaller(size, "after", pad_value)
    return image_step(keys, fit, pad, ops.random_crop(size))


@built_in
def convert_boxes(
    source: BoxFormat, target: BoxFormat, image: str = "image", **keys: Unpack[Keys]
) -> Step:
    """Converts boxes to another format, as float32.

    A format is "yxyx", which is what `follow` takes, "xyxy", "xywh", or "cxcywh" for the centre and the
    size. These are fractions of the image, unless "_pixels" is added: COCO's files have "xywh_pixels".

    Args:
        source: The format that they have.
        target: The format to give them.
        image: The key of the image, for its size. It may still be encoded.
        **keys: `key`, `inkey` and `outkey`. The default key is "boxes". The input may be the parent of
            four leaves, as in `follow`.
    """
    for name, value in (("source", source), ("target", target)):
        core.check_choice(name, value, [*get_args(BoxFormat)])
    (old, _, from_pixels), (new, _, to_pixels) = source.partition("_"), target.partition("_")
    power, (inputs, outputs) = bool(to_pixels) - bool(from_pixels), resolved(keys, "boxes", "boxes")

    def converted(batch: Columns, info: BatchInfo) -> Columns:
        sizes = np.ones((len(info.indices), 4))
        for row, each in enumerate(batch[image] if power else ()):
            if isinstance(each, bytes):
                orient = _image_leaves.spec_of_files(info.spec, image).orient
                sizes[row] = images.size_of(each, orient) * 2
            else:
                sizes[row] = each.shape[-3:-1] * 2
        for key, outkey in zip(inputs, outputs, strict=True):
            boxes = _geometry.boxes_at(batch, key)
            values = batches.values_of(boxes) @ np.linalg.inv(_LAYOUTS[old])
            factors = sizes[_geometry.owners_of(boxes)] ** power
            values = (values * factors[:, *[None] * (values.ndim - 2)]) @ _LAYOUTS[new]
            path = paths.find(batch, outkey) or (outkey,)
            leaf = _geometry.with_values(boxes, values.astype(np.float32))
            batch = paths.with_value(batch, path, leaf)
        return batch

    return Step((as_key(image),) * abs(power), None, converted, ends_following=True)
