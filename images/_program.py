"""Runs a chain of operations on a batch of images, in one native call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.images import _formats, _libraries, _native
from feedline.images._errors import DamagedImageError, ImageError, NativeFault, Problem
from feedline.images.operations import Kind, Operation, oriented

_NATIVE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32))
_NO_BOXES = np.zeros(0, np.int64)


def run(
    chain: Sequence[Operation],
    images: Sequence[Any] | core.Array,
    seeds: core.Array | None = None,
    *,
    boxes: core.Array = _NO_BOXES,
    present: core.Array | None = None,
    name: Callable[[int], str] = "Row {}".format,
    spec: Callable[[], core.Spec] = lambda: core.Spec(object),
) -> core.Array:
    """Applies a chain of operations to each image, with the GIL released.

    Only the part of an image that appears in the result is computed. If the same object occurs again
    with the same random draws, its result is copied.

    Args:
        chain: The operations.
        images: At least one image. These are files' bytes if the chain begins by decoding, and
            otherwise arrays of shape `(height, width, channels)`.
        seeds: One seed for each image, for the random operations.
        boxes: `(y, x, height, width)` for each image, for `given_crop`.
        present: A bool for each image. Where it is false, the image is not read and the result is
            zeros. The zeros have the shape of the other results, or are 1 by 1 if those differ. If all
            images are absent, the shape is the chain's output for the input's shape, where a file
            counts as 1 by 1.
        name: Returns the text that identifies a row in an error.
        spec: Returns the spec of the files. It is called only for a file that is not upright or is of a
            rarer kind, since some sources must read rows to find it.

    Returns:
        One array if the results have the same shape, and otherwise an object array.

    Raises:
        ImageError: For the first image that cannot be processed.
    """
    if seeds is None or not any(operation.is_random for operation in chain):
        seeds = np.zeros(len(images), np.int64)
    rows = None if present is None or present.all() else np.flatnonzero(present).tolist()
    try:
        if rows == []:
            shape, dtype = _blank(tuple(chain), *_layout(chain[0], images))
            return np.zeros((len(images), *shape), dtype)
        given = images if rows is None else [images[row] for row in rows]
        inputs = _files(given) if chain[0].kind == Kind.DECODE else _pixels(given)
        if chain[0].kind == Kind.DECODE or inputs[0].dtype in _NATIVE_DTYPES:
            return _native_run(chain, _placed(inputs, rows, len(images), None), seeds, boxes, spec)
        first = _on_present(chain[0], inputs, seeds, rows)
        return run(chain[1:], first, seeds, present=present, name=name) if chain[1:] else first
    except ImageError as error:
        raise type(error)(error.problem, error.row, name(error.row)) from error.__cause__


def _placed(items: list[Any], rows: list[int] | None, count: int, filler: Any) -> list[Any]:
    """Returns a list of `count` with `items` at `rows` and `filler` elsewhere. None means all rows."""
    if rows is None:
        return items
    found = dict(zip(rows, items, strict=True))
    return [found.get(row, filler) for row in range(count)]


def _layout(first: Operation, images: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Returns the shape and the dtype that absent images are taken to have."""
    if first.kind == Kind.DECODE:
        return (1, 1, int(first.numbers[0]) or 3), np.dtype(np.uint8)
    (image,) = _pixels(images[:1])
    return tuple(size or 1 for size in image.shape), image.dtype


@functools.lru_cache(64)
def _blank(
    chain: tuple[Operation, ...], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Returns the shape and the dtype of the result for an absent image. It is never too small for a crop."""
    for operation in chain:
        if operation.kind in (Kind.CENTRAL_CROP, Kind.RANDOM_CROP) and operation.numbers[0]:
            shape = (*map(int, operation.numbers), shape[2])
        elif operation.kind in (Kind.INCEPTION_CROP, Kind.TORCHVISION_CROP, Kind.GIVEN_CROP):
            shape = (1, 1, shape[2])
        elif operation.kind != Kind.DECODE:
            (result,) = run([operation], [np.zeros(shape, dtype)])
            shape, dtype = result.shape, result.dtype
    return shape, dtype


def _files(images: Sequence[Any] | core.Array) -> list[Any]:
    files = images.tolist() if isinstance(images, np.ndarray) and images.ndim == 1 else list(images)
    if set(map(type, files)) != {bytes}:
        for file in files:
            if not isinstance(file, bytes | bytearray | memoryview):
                raise core.ArgumentTypeError(
                    f"Decoding takes the bytes of an image file, not {type(file).__name__}. If a "
                    "DataSource has decoded it already, name the feature in skip_decode."
                )
        files = [*map(bytes, files)]
    return files


def _pixels(images: Sequence[Any] | core.Array) -> list[Any]:
    if isinstance(images[0], bytes | str):
        raise core.ArgumentTypeError("These images are still encoded files. Decode them first.")
    pixels = [np.require(image, requirements=["C", "A", "E"]) for image in images]
    for image in pixels:
        if image.ndim != 3 or image.dtype.kind not in "biuf" or image.dtype != pixels[0].dtype:
            raise core.ArgumentError(
                "An image must be an array of (height, width, channels), and all images must have the "
                f"same numeric dtype. Found {image.dtype} of shape {image.shape}."
            )
    return pixels


def _native_run(
    chain: Sequence[Operation],
    inputs: list[Any],
    seeds: core.Array,
    boxes: core.Array = _NO_BOXES,
    spec: Any = None,
) -> core.Array:
    codecs = _libraries.codecs() if chain[0].kind == Kind.DECODE else _libraries.no_codecs()
    while True:
        try:
            blocks = _native.run(codecs.handle, [*chain], tuple(inputs), seeds, boxes)
        except NativeFault as fault:
            problem, text, rows = fault.args
        else:
            return (
                blocks[0] if len(blocks) == 1 else core.object_array([each[0] for each in blocks])
            )
        if problem not in (Problem.FOREIGN, Problem.TURNED):
            raise (ImageError if problem == Problem.UNFIT else DamagedImageError)(
                text, int(rows[0])
            )
        if chain[0].orient is None and spec().orient is not None:
            chain = [oriented(chain[0], spec().orient), *chain[1:]]
        elif problem == Problem.TURNED:
            raise core.ArgumentError(_formats.UNKNOWN_ORIENTATION)
        if problem == Problem.TURNED:
            continue
        # The rarer formats are decoded here, and then pass through the rest of the chain.
        decode = _formats.decode_mask if spec().meaning == "mask" else _formats.decode
        decoded = {}
        for row in rows.tolist():
            if inputs[row].startswith(_formats.JPEG):
                raise core.MissingDependencyError(codecs.jpeg_error, name="PIL")
            try:
                pixels = decode(inputs[row], int(chain[0].numbers[0]) or None)
            except ImageError as error:
                raise type(error)(error.problem, row) from error.__cause__
            decoded[id(inputs[row])] = _formats.upright(pixels, inputs[row], chain[0].orient)
        inputs = [decoded.get(id(each), each) for each in inputs]


def _on_present(
    operation: Operation, pixels: list[Any], seeds: core.Array, rows: list[int] | None
) -> core.Array:
    """`_on_other_dtype` for the images of these rows, with zeros in the others."""
    if rows is None:
        return _on_other_dtype(operation, pixels, seeds)
    try:
        found = _on_other_dtype(operation, pixels, seeds[rows])
    except ImageError as error:
        raise ImageError(error.problem, rows[error.row]) from None
    blank = found[0]
    if found.ndim == 1:
        blank = blank[:, :1, :1] if operation.kind == Kind.CHANNELS_FIRST else blank[:1, :1]
    return _stacked(_placed([*found], rows, len(seeds), np.zeros_like(blank)))


def _on_other_dtype(operation: Operation, pixels: list[Any], seeds: core.Array) -> core.Array:
    """Applies one operation to a dtype that the native code lacks, by converting to float32 or to bytes."""
    dtype = pixels[0].dtype
    if operation.kind == Kind.CHANNELS_FIRST:
        return _stacked([np.moveaxis(image, 2, 0).copy() for image in pixels])
    if operation.kind == Kind.RANDAUGMENT:
        raise ImageError(f"randaug takes uint8 with 3 channels, and the image is {dtype}.")
    if operation.kind == Kind.CONVERT and operation.numbers[0]:
        unit = np.float32(1 / np.iinfo(dtype).max if dtype.kind in "iu" else 1)
        return _stacked([image.astype(np.float32) * unit for image in pixels])
    if operation.retouches:
        raise ImageError(
            f"This step takes uint8 or float32, and the image is {dtype}. Put to_float before it."
        )
    if operation.kind == Kind.PAD:
        # Padding an array of ones gives a mask of the positions that the values go to.
        *sizes, value = operation.numbers
        ones = [np.ones(image.shape, np.uint8) for image in pixels]
        places = _native_run([Operation(Kind.PAD, (*sizes, 0))], ones, seeds)
        padded = [batches.full(place.shape, value, dtype) for place in places]
        for out, place, image in zip(padded, places, pixels, strict=True):
            out[place.view(bool)] = image.ravel()
        return _stacked(padded)
    if not operation.computes:
        moved = _native_run([operation], [image.view(np.uint8) for image in pixels], seeds)
        return _stacked([image.view(dtype) for image in moved])
    floats = _native_run([operation], [image.astype(np.float32) for image in pixels], seeds)
    *_, to_float, rounded = operation.numbers
    if operation.kind == Kind.SCALE or to_float:
        return floats
    if dtype.kind in "iu":
        floats = _stacked([np.rint(image) for image in floats]) if rounded else floats
        limits = np.iinfo(dtype)
        # The greatest value of a wide dtype rounds up in a float, so it is approached from below.
        most = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
        return _stacked([x.astype(np.float64).clip(limits.min, most).astype(dtype) for x in floats])
    return _stacked([image.astype(dtype) for image in floats])


def _stacked(images: list[core.Array]) -> core.Array:
    alike = len({image.shape for image in images}) == 1
    return np.stack(images) if alike else core.object_array(images)
