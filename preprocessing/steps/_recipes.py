"""The augmentations of timm, torchvision and DINO. Given the same draws, the pixels are Pillow's."""

from collections.abc import Sequence
from typing import Unpack

from feedline import core
from feedline.images import edits
from feedline.images.edits import Filling, WarpMethod
from feedline.preprocessing._step import ImageKeys, Step, built_in, image_step

Amount = float | Sequence[float]


@built_in
def timm_randaug(
    config: str = "rand-m9-mstd0.5-inc1",
    method: WarpMethod = "bicubic",
    fill: int | Sequence[int] = (124, 116, 104),
    **keys: Unpack[ImageKeys],
) -> Step:
    """Applies RandAugment to uint8 RGB images, as timm implements it.

    Args:
        config: timm's string: "rand", and any of the magnitude `m`, its deviation `mstd` and its limit
            `mmax`, the number of layers `n`, their probability `p`, and `inc`. The default is DeiT's.
        method: "nearest", "bilinear" or "bicubic", for the operations that move pixels.
        fill: The colour that those move in. The default is ImageNet's mean.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, edits.timm_randaugment(config, method, fill))


@built_in
def trivial_augment(
    method: WarpMethod = "nearest", fill: int | Sequence[int] = 0, **keys: Unpack[ImageKeys]
) -> Step:
    """Applies torchvision's `TrivialAugmentWide` to uint8 RGB images.

    Args:
        method: "nearest", "bilinear" or "bicubic", for the operations that move pixels.
        fill: The colour that those move in.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, edits.trivial_augment(method, fill))


@built_in
def color_jitter(
    brightness: Amount = 0,
    contrast: Amount = 0,
    saturation: Amount = 0,
    hue: Amount = 0,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Applies torchvision's `ColorJitter` to uint8 RGB images: four random changes, in a random order.

    Args:
        brightness: How far the factor may lie from 1, or its range.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        hue: The largest shift, as a fraction of the colour circle and at most 0.5, or its range.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    jitter = edits.jitter(brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
    return image_step(keys, jitter)


@built_in
def grayscale(**keys: Unpack[ImageKeys]) -> Step:
    """Makes uint8 RGB images grey. They keep their three channels.

    Args:
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, edits.grey())


@built_in
def gaussian_blur(sigma: Amount = (0.1, 2.0), **keys: Unpack[ImageKeys]) -> Step:
    """Blurs uint8 RGB images with Pillow's `GaussianBlur`, as DINO and timm do.

    Args:
        sigma: The standard deviation in pixels, or the range to draw it from.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, edits.blur(sigma))


@built_in
def solarize(threshold: float = 128, **keys: Unpack[ImageKeys]) -> Step:
    """Inverts the bright values of uint8 RGB images.

    Args:
        threshold: The least value that is inverted.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, edits.solarize(threshold))


@built_in
def random_erasing(
    p: float = 0.25,
    mode: Filling = "pixel",
    scale: Sequence[float] = (0.02, 1 / 3),
    ratio: Sequence[float] = (0.3, 1 / 0.3),
    max_count: int = 1,
    **keys: Unpack[ImageKeys],
) -> Step:
    """Erases a random box of some images, as timm's `RandomErasing` does. Put it after `normalize`.

    Args:
        p: The probability for each image. The default is DeiT's.
        mode: "const" for zeros, "rand" for one standard normal colour, or "pixel" for such noise.
        scale: The range of the area, as a fraction of the image.
        ratio: The range of the ratio of the box's height to its width.
        max_count: The area is shared among from 1 to this many boxes.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    erase = edits.erase(scale, ratio, mode, max_count)
    return image_step(keys, erase._replace(chance=core.as_number("p", p, 0, 1)))
