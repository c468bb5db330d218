"""Steps on images. Each takes `key`, or `inkey` and `outkey`, which are "image" by default."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.images import operations as ops
from feedline.images.operations import Method, Operation, Size
from feedline.preprocessing._step import ImageKeys, Step, built_in, image_step

_INCEPTION_RATIOS = (0.75, 1.33)
_VGG_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
_VGG_STD = (0.229 * 255, 0.224 * 255, 0.225 * 255)
_CLIP_MEAN = (0.48145466 * 255, 0.4578275 * 255, 0.40821073 * 255)
_CLIP_STD = (0.26862954 * 255, 0.26130258 * 255, 0.27577711 * 255)

PerChannel = float | Sequence[float]


def _resizing(size: Size | None, method: Method, antialias: bool) -> list[Operation]:
    return [ops.resize(size, method, antialias)] if size else []


def _floats(name: str, value: Any) -> Any:
    try:
        if np.asarray(value).dtype.kind in "iuf":
            return np.float32(value)
    except ValueError:
        pass
    raise core.ArgumentTypeError(
        f"{name} must be a number, or one for each channel, not {value!r}."
    )


@built_in
def decode(channels: int | None = 3, precise: bool = False, **keys: Unpack[ImageKeys]) -> Step:
    """Decodes image files to uint8. `precise` takes JPEG's slower, more accurate transform."""
    return image_step(keys, ops.decode(channels, precise))


@built_in
def resize(
    size: Size,
    method: Method = "bilinear",
    antialias: bool = False,
    rounded: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Resizes to a square, or to (height, width).

    The dtype stays, so integers are truncated, or with `rounded` are rounded half to even.
    """
    return image_step(keys, ops.resize(size, method, antialias, rounded=rounded))


@built_in
def resize_small(
    smaller_size: int, method: Method = "area", antialias: bool = False, **keys: Unpack[ImageKeys]
) -> Step:
    """Resizes the shorter side to this size, and keeps the ratio."""
    return image_step(keys, ops.resize_side("shorter", smaller_size, method, antialias))


@built_in
def resize_long(
    longer_size: int, method: Method = "area", antialias: bool = True, **keys: Unpack[ImageKeys]
) -> Step:
    """Resizes the longer side to this size, and keeps the ratio."""
    return image_step(keys, ops.resize_side("longer", longer_size, method, antialias))


@built_in
def inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    method: Method = "bilinear",
    antialias: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Crops to a random box whose area is within these percentages, and resizes that if `size` is given."""
    crop = ops.inception_crop((area_min, area_max), _INCEPTION_RATIOS)
    return image_step(keys, crop, *_resizing(size, method, antialias))


@built_in
def decode_jpeg_and_inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    ratio_min: float = _INCEPTION_RATIOS[0],
    ratio_max: float = _INCEPTION_RATIOS[1],
    method: Method = "bilinear",
    antialias: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """`decode` and `inception_crop` as one, with the pixels of `images.decode_and_crop`."""
    crop = ops.inception_crop((area_min, area_max), (ratio_min, ratio_max))
    return image_step(keys, ops.decode(cropped=True), crop, *_resizing(size, method, antialias))


@built_in
def random_resized_crop(
    size: Size,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    method: Method = "bilinear",
    antialias: bool = True,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Crops to a box from the distribution of torchvision's RandomResizedCrop, and resizes that."""
    return image_step(keys, ops.torchvision_crop(scale, ratio), ops.resize(size, method, antialias))


@built_in
def random_crop(crop_size: Size, **keys: Unpack[ImageKeys]) -> Step:
    """Crops to this size, at any position."""
    return image_step(keys, ops.random_crop(crop_size))


@built_in
def central_crop(crop_size: Size | None = None, **keys: Unpack[ImageKeys]) -> Step:
    """Crops to this size in the middle, or else to the largest square."""
    return image_step(keys, ops.central_crop(crop_size or None))


@built_in
def flip_lr(**keys: Unpack[ImageKeys]) -> Step:
    """Mirrors half of the images from left to right."""
    return image_step(keys, ops.flip())


@built_in
def randaug(num_layers: int = 2, magnitude: float = 10, **keys: Unpack[ImageKeys]) -> Step:
    """Applies that many of RandAugment's sixteen operations to uint8 RGB, with the recipe's quirks."""
    return image_step(keys, ops.randaugment(num_layers, magnitude))


@built_in
def value_range(
    vmin: float = -1,
    vmax: float = 1,
    in_min: PerChannel = 0,
    in_max: PerChannel = 255.0,
    clip_values: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Maps the range from `in_min` to `in_max` to that from `vmin` to `vmax`, in float32."""
    low, high = _floats("in_min", in_min), _floats("in_max", in_max)
    if low.size != high.size and 1 not in (low.size, high.size):
        raise core.ArgumentError(f"in_min and in_max differ in length: {in_min} and {in_max}.")
    return image_step(keys, ops.scale(low, high - low, (vmin, vmax), clip=clip_values))


@built_in
def vgg_value_range(
    mean: PerChannel = _VGG_MEAN, std: PerChannel = _VGG_STD, **keys: Unpack[ImageKeys]
) -> Step:
    """Gives `(image - mean) / std` in float32, by default with ImageNet's, from 0 to 255."""
    return image_step(keys, ops.scale(_floats("mean", mean), _floats("std", std)))


@built_in
def clip_value_range(**keys: Unpack[ImageKeys]) -> Step:
    """`vgg_value_range` with the mean and the deviation that CLIP uses."""
    return image_step(keys, ops.scale(_CLIP_MEAN, _CLIP_STD))


@built_in
def normalize(
    mean: PerChannel = (0.485, 0.456, 0.406),
    std: PerChannel = (0.229, 0.224, 0.225),
    **keys: Unpack[ImageKeys],
) -> Step:
    """Torchvision's ToTensor and Normalize: `(image - mean) / std`, after dividing uint8 by 255."""
    return image_step(keys, ops.scale(_floats("mean", mean), _floats("std", std), unit=255))


@built_in
def channels_first(**keys: Unpack[ImageKeys]) -> Step:
    """Gives (channels, height, width), as PyTorch wants. No image step can follow it."""
    return image_step(keys, ops.channels_first())
