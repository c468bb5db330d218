"""Steps that decode, resize, crop, flip and scale images."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.images import operations as ops
from feedline.images.operations import Method, Operation, Size
from feedline.preprocessing._step import ImageKeys, Step, built_in, image_step

_VGG_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
_VGG_STD = (0.229 * 255, 0.224 * 255, 0.225 * 255)
_CLIP_MEAN = (0.48145466 * 255, 0.4578275 * 255, 0.40821073 * 255)
_CLIP_STD = (0.26862954 * 255, 0.26130258 * 255, 0.27577711 * 255)

PerChannel = float | Sequence[float]


def _resizing(size: Size | None, method: Method, antialias: bool) -> list[Operation]:
    return [ops.resize(size, method, antialias)] if size else []


def _usual(keys: ImageKeys) -> Method:
    return "bilinear" if keys.get("like") == "torchvision" else "area"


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
def decode(
    channels: int | None = 3,
    precise: bool = False,
    shrink_to: int | None = None,
    orient: bool | None = None,
    dtype: str = "uint8",
    **keys: Unpack[ImageKeys],
) -> Step:
    """Decodes any image file that Pillow reads, to an array of shape `(height, width, channels)`.

    Args:
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or None to keep the file's.
        precise: Whether to decode JPEGs with the slower, more accurate inverse DCT, as Pillow does.
        shrink_to: Has libjpeg decode each JPEG at a half, a quarter or an eighth of its size: the
            smallest at which both sides are still this long. This changes the pixels.
        orient: Whether to turn images upright, as their EXIF orientation says. By default the source's
            `spec` decides. Without a source they stay as they are stored, as in TensorFlow.
        dtype: "uint8", "uint16" to keep 16-bit depth, or "float32" for the floats that TFDS stores in
            a PNG.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.decode(channels, precise, shrink_to, orient=orient, dtype=dtype))


@built_in
def resize(
    size: Size,
    method: Method = "bilinear",
    antialias: bool = False,
    rounded: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Resizes images, and keeps their dtype.

    Args:
        size: One number for a square, or `(height, width)`.
        method: "bilinear", "area", "nearest", "bicubic" or "lanczos3".
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        rounded: Whether integer pixels are rounded, half to even. By default they are truncated, as in
            big_vision.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.resize(size, method, antialias, rounded=rounded))


@built_in
def resize_small(
    smaller_size: int,
    method: Method | None = None,
    antialias: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Resizes images so that the shorter side has the given length, and keeps the aspect ratio.

    Args:
        smaller_size: The new length of the shorter side.
        method: As in `resize`. The default is "area", or "bilinear" like torchvision.
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(
        keys, ops.resize_side("shorter", smaller_size, method or _usual(keys), antialias)
    )


@built_in
def resize_long(
    longer_size: int,
    method: Method | None = None,
    antialias: bool = True,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Resizes images so that the longer side has the given length, and keeps the aspect ratio.

    Args:
        longer_size: The new length of the longer side.
        method: As in `resize`. The default is "area", or "bilinear" like torchvision.
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(
        keys, ops.resize_side("longer", longer_size, method or _usual(keys), antialias)
    )


@built_in
def resize_to_fit(size: Size, method: Method = "bilinear", **keys: Unpack[ImageKeys]) -> Step:
    """Resizes images to the largest size within `size` that keeps the aspect ratio.

    Args:
        size: One number for a square, or `(height, width)`.
        method: As in `resize`.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.fit(size, (1, 1), method, antialias=True))


@built_in
def inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    method: Method = "bilinear",
    antialias: bool = False,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Crops each image to a random box with an aspect ratio from 0.75 to 1.33, and optionally resizes it.

    Args:
        size: The size to resize the crop to, or None not to resize it.
        area_min: The smallest area of the box, as a percentage of the image.
        area_max: The largest area of the box, as a percentage of the image.
        method: "bilinear", "area", "nearest", "bicubic" or "lanczos3".
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    crop = ops.inception_crop((area_min, area_max), (0.75, 1.33))
    return image_step(keys, crop, *_resizing(size, method, antialias))


@built_in
def decode_jpeg_and_inception_crop(
    size: Size | None = None,
    area_min: float = 5,
    area_max: float = 100,
    ratio_min: float = 0.75,
    ratio_max: float = 1.33,
    method: Method = "bilinear",
    antialias: bool = False,
    precise: bool = False,
    shrink_to: int | None = None,
    orient: bool | None = None,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Decodes a random box of each image file to RGB, and optionally resizes it.

    The box is drawn as in `inception_crop`, and the pixels are those of `images.decode_and_crop`.
    Formats other than JPEG work too.

    Args:
        size: The size to resize the crop to, or None not to resize it.
        area_min: The smallest area of the box, as a percentage of the image.
        area_max: The largest area of the box, as a percentage of the image.
        ratio_min: The smallest ratio of the box's width to its height.
        ratio_max: The largest such ratio.
        method: "bilinear", "area", "nearest", "bicubic" or "lanczos3".
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        precise: As in `decode`.
        shrink_to: As in `decode`. The box is drawn on the smaller image. This changes the pixels.
        orient: As in `decode`. The box is drawn on the upright image.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    decoding = ops.decode(3, precise, shrink_to, cropped=True, orient=orient)
    crop = ops.inception_crop((area_min, area_max), (ratio_min, ratio_max))
    return image_step(keys, decoding, crop, *_resizing(size, method, antialias))


@built_in
def random_resized_crop(
    size: Size,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    method: Method = "bilinear",
    antialias: bool = True,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Crops each image to a random box, drawn as in torchvision's `RandomResizedCrop`, and resizes it.

    The resizing is TensorFlow's, unless it is `like="torchvision"`.

    Args:
        size: One number for a square, or `(height, width)`.
        scale: The range of the box's area, as a fraction of the image.
        ratio: The range of the ratio of the box's width to its height.
        method: "bilinear", "area", "nearest", "bicubic" or "lanczos3".
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.torchvision_crop(scale, ratio), ops.resize(size, method, antialias))


@built_in
def random_crop(crop_size: Size, **keys: Unpack[ImageKeys]) -> Step:
    """Crops each image at a random position. An image that is smaller than the crop is an error.

    Args:
        crop_size: One number for a square, or `(height, width)`.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.random_crop(crop_size))


@built_in
def central_crop(crop_size: Size | None = None, **keys: Unpack[ImageKeys]) -> Step:
    """Crops each image to its centre. An image that is smaller than the crop is an error.

    Args:
        crop_size: One number for a square, `(height, width)`, or None for the largest square that fits.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.central_crop(crop_size or None))


@built_in
def flip_lr(**keys: Unpack[ImageKeys]) -> Step:
    """Flips each image from left to right, with probability 0.5.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.flip())


@built_in
def flip_ud(**keys: Unpack[ImageKeys]) -> Step:
    """Turns each image upside down, with probability 0.5.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.flip(rows=True))


@built_in
def randaug(num_layers: int = 2, magnitude: float = 10, **keys: Unpack[ImageKeys]) -> Step:
    """Applies RandAugment to uint8 RGB images, as big_vision implements it.

    Args:
        num_layers: How many operations to apply to each image. Each is chosen at random from sixteen.
        magnitude: The strength of the operations.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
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
    """Maps values linearly from one range to another, as float32.

    Args:
        vmin: The output for `in_min`.
        vmax: The output for `in_max`.
        in_min: The lower end of the input range: one number, or one for each channel.
        in_max: The upper end of the input range: one number, or one for each channel.
        clip_values: Whether to clip the output to the range from `vmin` to `vmax`.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    low, high = _floats("in_min", in_min), _floats("in_max", in_max)
    if low.size != high.size and 1 not in (low.size, high.size):
        raise core.ArgumentError(f"in_min and in_max differ in length: {in_min} and {in_max}.")
    return image_step(keys, ops.scale(low, high - low, (vmin, vmax), clip=clip_values))


@built_in
def vgg_value_range(
    mean: PerChannel = _VGG_MEAN, std: PerChannel = _VGG_STD, **keys: Unpack[ImageKeys]
) -> Step:
    """Computes `(image - mean) / std` as float32, for pixels from 0 to 255.

    Args:
        mean: One number, or one for each channel. The default is ImageNet's: 255 times (0.485, 0.456,
            0.406).
        std: One number, or one for each channel. The default is ImageNet's: 255 times (0.229, 0.224,
            0.225).
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.scale(_floats("mean", mean), _floats("std", std)))


@built_in
def clip_value_range(**keys: Unpack[ImageKeys]) -> Step:
    """Applies `vgg_value_range` with the mean and the standard deviation of the CLIP model.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.scale(_CLIP_MEAN, _CLIP_STD))


@built_in
def normalize(
    mean: PerChannel = (0.485, 0.456, 0.406),
    std: PerChannel = (0.229, 0.224, 0.225),
    **keys: Unpack[ImageKeys],
) -> Step:
    """Computes `(image - mean) / std` as float32, after dividing uint8 pixels by 255.

    This matches torchvision's `ToTensor` and `Normalize`, except that the channels stay last. Add
    `channels_first` to move them.

    Args:
        mean: One number, or one for each channel. The default is ImageNet's.
        std: One number, or one for each channel. The default is ImageNet's.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.scale(_floats("mean", mean), _floats("std", std), unit=255))


@built_in
def channels_first(**keys: Unpack[ImageKeys]) -> Step:
    """Transposes images to `(channels, height, width)`, for PyTorch. It must be the last image step.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.channels_first())
