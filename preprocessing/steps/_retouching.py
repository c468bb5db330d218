"""Octo's and OpenVLA's augmentations. They work on floats from 0 to 1, and clip to that range.

Given uint8, each converts there and back. Between `to_float` and `to_uint8` nothing is rounded.
"""

from collections.abc import Sequence
from typing import Unpack

from feedline.images import operations as ops
from feedline.preprocessing._step import ImageKeys, Step, built_in, image_step


@built_in
def to_float(**keys: Unpack[ImageKeys]) -> Step:
    """Gives float32 from 0 to 1, as `tf.image.convert_image_dtype` does. Floats keep their values."""
    return image_step(keys, ops.convert(to_float=True))


@built_in
def to_uint8(**keys: Unpack[ImageKeys]) -> Step:
    """Turns float32 from 0 to 1 into uint8, as `tf.image.convert_image_dtype` does with saturation."""
    return image_step(keys, ops.convert(to_float=False))


@built_in
def random_zoom(
    scale: Sequence[float] = (0.8, 1.0),
    ratio: Sequence[float] = (0.9, 1.1),
    **keys: Unpack[ImageKeys],
) -> Step:
    """Stretches a random box over the whole image, as `tf.image.crop_and_resize` does.

    Args:
        scale: The range of the box's share of the area.
        ratio: The range of its width over its height, both as shares of the image's.
        **keys: As for any image step.
    """
    return image_step(keys, ops.random_zoom(scale, ratio))


@built_in
def central_zoom(scale: float, **keys: Unpack[ImageKeys]) -> Step:
    """Stretches the middle, which has this share of the area, over the whole image."""
    return image_step(keys, ops.central_zoom(scale))


@built_in
def random_brightness(max_delta: float, **keys: Unpack[ImageKeys]) -> Step:
    """Adds one number from `-max_delta` to `max_delta` to all values."""
    return image_step(keys, ops.colour("brightness", max_delta))


@built_in
def random_contrast(lower: float, upper: float, **keys: Unpack[ImageKeys]) -> Step:
    """Multiplies each value's distance from its channel's mean by one factor from this range."""
    return image_step(keys, ops.colour("contrast", lower, upper))


@built_in
def random_saturation(lower: float, upper: float, **keys: Unpack[ImageKeys]) -> Step:
    """Multiplies the saturation of RGB by one factor from this range."""
    return image_step(keys, ops.colour("saturation", lower, upper))


@built_in
def random_hue(max_delta: float, **keys: Unpack[ImageKeys]) -> Step:
    """Turns the hue of RGB either way, by up to this share of the circle. The most is 0.5."""
    return image_step(keys, ops.colour("hue", max_delta))
