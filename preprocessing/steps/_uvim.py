"""The image steps of big_vision's UViM. Its crop and flip are drawn into a key, and applied from there."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from feedline import core, images
from feedline.core import batches
from feedline.images import operations as ops
from feedline.pipeline import BatchInfo, draws
from feedline.preprocessing._rows import as_leaf
from feedline.preprocessing._step import (
    Columns,
    ImageKeys,
    Keys,
    Step,
    as_key,
    built_in,
    image_step,
    on_leaves,
)

_GREY_WEIGHTS = np.array([0.2989, 0.5870, 0.1140], np.float32)
_BOX = [ops.MOVE.index(name) for name in ("y0", "x0", "height", "width")]


@built_in
def randu(key: str) -> Step:
    """Draws a float32 for each example, uniformly from 0 up to but not including 1.

    Args:
        key: The key to write.
    """

    def drawn(batch: Columns, info: BatchInfo) -> Columns:
        return batch | {key: (draws.integers(0, info.seeds) % 2**24 / 2**24).astype(np.float32)}

    return Step((), (as_key(key),), drawn, is_random=True)


@built_in
def det_fliplr(*, randkey: str = "fliplr", **keys: Unpack[ImageKeys]) -> Step:
    """Flips an image from left to right if its example has a number above 0.5.

    Args:
        randkey: The key of that number, as `randu` writes it.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.flip(as_given=True)._replace(given=as_key(randkey)))


@built_in
def inception_box(
    *,
    area: Sequence[float] = (0.05, 1.0),
    aspect: Sequence[float] = (0.75, 1.33),
    outkey: str = "box",
    inkey: str = "image",
) -> Step:
    """Draws a box as `inception_crop` does, and writes it for `crop_box`.

    Args:
        area: The range of the box's area, as a fraction of the image.
        aspect: The range of its width divided by its height.
        outkey: Where to write the tuple `((y, x), (height, width))`, in fractions of the image.
        inkey: The key of the decoded image.
    """
    percent = [100 * share for share in ops.as_range("area", area, 0, 1)]
    # Only the box matters, so the crop is of a blank image, and is cut to one pixel.
    chain = [ops.inception_crop(percent, aspect), ops.central_crop(1)]

    def drawn(batch: Columns, info: BatchInfo) -> Columns:
        sizes = [np.shape(image)[-3:-1] for image in batch[inkey]]
        if any(len(size) != 2 for size in sizes):
            raise core.DataError(f"{inkey!r} must hold decoded images, each with a channel axis.")
        blanks = {size: np.zeros((*size, 1), np.uint8) for size in {*sizes}}
        moves = [np.zeros((0, 1, len(ops.MOVE)))]
        if sizes:
            images.run(
                chain, [blanks[x] for x in sizes], draws.integers(0, info.seeds), moves=moves
            )
        origin, extent = np.split(moves[-1][:, 0, _BOX].astype(np.float32), 2, axis=1)
        whole = np.array(sizes, np.float32).reshape(-1, 2)
        return batch | {outkey: (origin / whole, (origin + extent) / whole - origin / whole)}

    return Step((as_key(inkey),), (as_key(outkey),), drawn, is_random=True)


@built_in
def crop_box(*, boxkey: str = "box", **keys: Unpack[ImageKeys]) -> Step:
    """Crops an image to its example's box. The origin and the size in pixels are rounded down.

    Args:
        boxkey: The key of y, x, height and width, in fractions of the image, as `inception_box` writes.
        **keys: `key`, `inkey`, `outkey` and `present`. The default key is "image".
    """
    return image_step(keys, ops.given_crop(in_fractions=True)._replace(given=as_key(boxkey)))


@built_in
def rgb_to_grayscale_to_rgb(**keys: Unpack[Keys]) -> Step:
    """Makes uint8 or float32 RGB images grey with TensorFlow's weights. They keep their three channels.

    Args:
        **keys: `key`, `inkey` and `outkey`. The default key is "image".
    """

    def grey(key: str, leaf: Any) -> Any:
        pixels = batches.values_of(leaf := as_leaf(key, leaf))
        if batches.holds_arrays(pixels):
            result = core.object_array([grey(key, x) for x in pixels.flat]).reshape(pixels.shape)
        elif pixels.shape[-1:] != (3,) or pixels.dtype not in (np.uint8, np.float32):
            raise core.DataError(
                f"{key!r} must be uint8 or float32 RGB, but is {pixels.dtype} of shape {pixels.shape}."
            )
        else:
            unit, scale = map(np.float32, (1 / 255, 255.5) if pixels.dtype == np.uint8 else (1, 1))
            red, green, blue = (pixels[..., n] * unit * _GREY_WEIGHTS[n] for n in range(3))
            result = np.stack([((red + green + blue) * scale).astype(pixels.dtype)] * 3, axis=-1)
        return batches.map_values(lambda _: result, leaf)

    return on_leaves(grey, keys)
