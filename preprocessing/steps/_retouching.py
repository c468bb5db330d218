"""Octo's and OpenVLA's augmentations. They work on floats from 0 to 1, and clip to that range.

Each step converts a uint8 image to floats and back. Between `to_float` and `to_uint8`, nothing is
rounded.
"""

from collections.abc import Sequence
from typing import Unpack

from feedline.images import operations as ops
from feedline.preprocessing._step import ImageKeys, Step, built_in, image_step


@built_in
def to_float(**keys: Unpack[ImageKeys]) -> Step:
    """Converts images to float32 from 0 to 1, as `tf.image.convert_image_dtype` does.

    Float images keep their values. The zoom and colour steps convert uint8 to floats and back by
    themselves. To round only once, put them between `to_float` and `to_uint8`.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.convert(to_float=True))


@built_in
def to_uint8(**keys: Unpack[ImageKeys]) -> Step:
    """Converts float32 images from 0 to 1 to uint8, as `tf.image.convert_image_dtype` does with saturation.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.convert(to_float=False))


@built_in
def random_zoom(
    scale: Sequence[float] = (0.8, 1.0),
    ratio: Sequence[float] = (0.9, 1.1),
    **keys: Unpack[ImageKeys],
) -> Step:
    """Crops each image to a random box, and resizes the box to the image's original size.

    It takes uint8, or float32 from 0 to 1. The pixels are those of `tf.image.crop_and_resize`.

    Args:
        scale: The range of the box's area, as a fraction of the image.
        ratio: The range of the box's aspect ratio (width to height), relative to the image's own.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.random_zoom(scale, ratio))


@built_in
def central_zoom(scale: float, **keys: Unpack[ImageKeys]) -> Step:
    """Crops each image to its centre, and resizes the crop to the image's original size.

    It takes uint8, or float32 from 0 to 1. The pixels are those of `tf.image.crop_and_resize`.

    Args:
        scale: The area of the crop, as a fraction of the image.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.central_zoom(scale))


@built_in
def random_brightness(max_delta: float, **keys: Unpack[ImageKeys]) -> Step:
    """Adds one random number to all values of an image, which is uint8, or float32 from 0 to 1.

    Args:
        max_delta: The number is drawn from `-max_delta` to `max_delta`, on a scale where white is 1.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.colour("brightness", max_delta))


@built_in
def random_contrast(lower: float, upper: float, **keys: Unpack[ImageKeys]) -> Step:
    """Multiplies each value's distance from its channel's mean by one random factor for each image.

    It takes uint8, or float32 from 0 to 1.

    Args:
        lower: The smallest factor.
        upper: The largest factor.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.colour("contrast", lower, upper))


@built_in
def random_saturation(lower: float, upper: float, **keys: Unpack[ImageKeys]) -> Step:
    """Multiplies the saturation of an RGB image, which is uint8 or float32 from 0 to 1, by a random factor.

    Args:
        lower: The smallest factor.
        upper: The largest factor.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.colour("saturation", lower, upper))


@built_in
def random_hue(max_delta: float, **keys: Unpack[ImageKeys]) -> Step:
    """Shifts the hue of an RGB image, which is uint8 or float32 from 0 to 1, by a random amount.

    Args:
        max_delta: The largest shift in either direction, as a fraction of the colour circle. At most
            0.5.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.colour("hue", max_delta))
