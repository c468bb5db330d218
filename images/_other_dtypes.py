"""Applies an operation to images of a dtype that the native code lacks, as float32 or as bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import batches
from feedline.images._errors import ImageError
from feedline.images.operations import Kind, Operation


def applied(
    operation: Operation,
    pixels: list[Any],
    row: int,
    native: Callable[[Operation, list[Any]], list[Any]],
) -> list[Any]:
    """Returns the result for each image. `native` does the same for uint8 or float32.

    `row` is that of the first image, for errors.
    """
    dtype = pixels[0].dtype
    if operation.kind == Kind.CHANNELS_FIRST:
        return [np.moveaxis(image, 2, 0).copy() for image in pixels]
    if operation.kind in (Kind.RANDAUGMENT, Kind.EDITS):
        raise ImageError(f"This step takes uint8 with 3 channels, and the image is {dtype}.", row)
    if operation.kind == Kind.CONVERT and operation.numbers[0]:
        unit = np.float32(1 / np.iinfo(dtype).max if dtype.kind in "iu" else 1)
        return [image.astype(np.float32) * unit for image in pixels]
    if operation.retouches:
        raise ImageError(
            f"This step takes uint8 or float32, and the image is {dtype}. Put to_float before it.",
            row,
        )
    if operation.kind == Kind.PAD:
        # Padding an array of ones gives a mask of the positions that the values go to.
        *sizes, value = operation.numbers
        ones = [np.ones(image.shape, np.uint8) for image in pixels]
        places = native(operation._replace(numbers=(*sizes, 0)), ones)
        padded = [batches.full(place.shape, value, dtype) for place in places]
        for out, place, image in zip(padded, places, pixels, strict=True):
            out[place.view(bool)] = image.ravel()
        return padded
    if not operation.computes:
        return [x.view(dtype) for x in native(operation, [x.view(np.uint8) for x in pixels])]
    floats = native(operation, [image.astype(np.float32) for image in pixels])
    to_float, rounded = operation.numbers[5:7]
    if operation.kind == Kind.SCALE or to_float:
        return floats
    if dtype.kind in "iu":
        floats = [np.rint(image) for image in floats] if rounded else floats
        limits = np.iinfo(dtype)
        # The greatest value of a wide dtype rounds up in a float, so it is approached from below.
        most = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
        return [x.astype(np.float64).clip(limits.min, most).astype(dtype) for x in floats]
    return [image.astype(dtype) for image in floats]
