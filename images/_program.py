"""Runs a chain of operations on a batch of images, in one native call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.images import _formats, _libraries, _native, _other_dtypes
from feedline.images._errors import DamagedImageError, ImageError, NativeFault, Problem
from feedline.images.operations import MOVE, Kind, Operation, oriented

_NATIVE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32))


def run(
    chain: Sequence[Operation],
    images: Sequence[Any] | core.Array,
    seeds: core.Array | None = None,
    *,
    given: core.Array | None = None,
    moves: list[core.Array] | None = None,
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
        given: As many numbers for each image, for the one operation that takes some.
        moves: Gets arrays of the shape `(images, moves, len(MOVE))`, which say in order how each image
            was moved. Spare moves are zeros.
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
    count = len(images)
    rows = [*range(count)] if present is None else np.flatnonzero(present).tolist()
    if not rows:
        shape, dtype = _blank(tuple(chain), *_layout(chain[0], images))
        return np.zeros((count, *shape), dtype)

    def native(operations: Sequence[Operation], inputs: list[Any]) -> core.Array:
        placed = _placed(inputs, rows, count, None)
        results, moved = _native_run(operations, placed, seeds, given, spec)
        if moves is not None:
            moved[..., MOVE.index("operation")] += done
            moves.append(moved)
        return results

    def on_present(operation: Operation, inputs: list[Any]) -> list[Any]:
        return [*map(native([operation], inputs).__getitem__, rows)]

    try:
        own = images if len(rows) == count else [images[row] for row in rows]
        inputs, done = _files(own) if chain[0].kind == Kind.DECODE else _pixels(own), 0
        if chain[0].dtype != "uint8":
            inputs, done = (
                [_deep(chain[0], x, n, spec) for x, n in zip(inputs, rows, strict=True)],
                1,
            )
        while done < len(chain):
            if isinstance(inputs[0], bytes) or inputs[0].dtype in _NATIVE_DTYPES:
                return native(chain[done:], inputs)
            inputs, done = _other_dtypes.applied(chain[done], inputs, rows[0], on_present), done + 1
        return _with_blanks(inputs, rows, count, chain[-1])
    except ImageError as error:
        raise type(error)(error.problem, error.row, name(error.row)) from error.__cause__


def _placed(items: list[Any], rows: list[int], count: int, filler: Any) -> list[Any]:
    """Returns a list of `count` with `items` at `rows` and `filler` elsewhere."""
    if len(rows) == count:
        return items
    found = dict(zip(rows, items, strict=True))
    return [found.get(row, filler) for row in range(count)]


def _layout(first: Operation, images: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Returns the shape and the dtype that absent images are taken to have."""
    if first.kind == Kind.DECODE:
        return (1, 1, int(first.numbers[0]) or 3), np.dtype(first.dtype)
    (image,) = _pixels(images[:1])
    return tuple(size or 1 for size in image.shape), image.dtype


@functools.lru_cache(64)
def _blank(
    chain: tuple[Operation, ...], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Returns the shape and the dtype of the result for an absent image. It is never too small for a crop."""
    for operation in chain:
        if operation.kind in (Kind.CENTRAL_CROP, Kind.RANDOM_CROP) and operation.numbers[0]:
            shape = (*map(int, operation.numbers[:2]), shape[2])
        elif operation.kind in (
            Kind.INCEPTION_CROP,
            Kind.TORCHVISION_CROP,
            Kind.GIVEN_CROP,
            Kind.SSD_CROP,
        ):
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
    given: core.Array | None,
    spec: Any,
) -> tuple[core.Array, core.Array]:
    """Returns the results and the moves."""
    numbers = np.ascontiguousarray([] if given is None else given, np.float64)
    codecs = _libraries.codecs() if chain[0].kind == Kind.DECODE else _libraries.no_codecs()
    while True:
        try:
            operations = [each[:5] for each in chain]
            blocks, moves = _native.run(codecs.handle, operations, tuple(inputs), seeds, numbers)
        except NativeFault as fault:
            problem, text, rows = fault.args
        else:
            results = core.object_array([each[0] for each in blocks]) if blocks[1:] else blocks[0]
            return results, moves.reshape(len(inputs), -1, len(MOVE))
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


def _deep(decoding: Operation, data: bytes, row: int, spec: Callable[[], core.Spec]) -> core.Array:
    """Decodes to uint16, or to the floats whose four bytes TFDS stores as the channels of a PNG."""
    channels, dtype = int(decoding.numbers[0]) or None, np.dtype(decoding.dtype)
    try:
        if spec().meaning == "mask":
            pixels = _formats.decode_mask(data, channels, dtype)
        elif dtype.kind == "f":
            pixels = _formats.decode_png(data, 4, np.dtype(np.uint8)).view(np.float32)
        elif data.startswith(
            (_formats.JPEG, b"BM", b"GIF", b"RIFF")
        ):  # As TensorFlow widens these.
            narrow = oriented(decoding, False)._replace(dtype="uint8")
            pixels = run([narrow], [data])[0].astype(np.uint16) << 8
        else:
            pixels = _formats.decode(data, channels, dtype)
    except ImageError as error:
        raise type(error)(error.problem, row) from error.__cause__
    orient = spec().orient if decoding.orient is None else decoding.orient
    return _formats.upright(pixels, data, orient)


def _with_blanks(found: list[Any], rows: list[int], count: int, last: Operation) -> core.Array:
    """Stacks the results of these rows, with zeros in the others."""
    blank, alike = found[0], len({image.shape for image in found}) == 1
    if not alike:
        blank = blank[:, :1, :1] if last.kind == Kind.CHANNELS_FIRST else blank[:1, :1]
    placed = _placed(found, rows, count, np.zeros_like(blank))
    return np.stack(placed) if alike else core.object_array(placed)
