"""Decoding and resizing, for one image or a batch, with the pixels that TensorFlow gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.images import operations
from feedline.images._errors import DamagedImageError
from feedline.images._program import run
from feedline.images.operations import Method, Operation, Size


def decode(data: Any, channels: int | None = 3, orient: bool = False) -> core.Array:
    """Decodes one image file or a batch of them to uint8, as `tf.io.decode_image` does.

    Args:
        data: The bytes of a file that Pillow reads, or a list or an array of such files.
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or None to keep the file's.
        orient: Whether to turn the image upright, as its EXIF orientation says.

    Returns:
        An array of shape `(height, width, channels)`. For a batch, the images are stacked along a new
        first axis, or are returned in an object array if their sizes differ.

    Raises:
        DamagedImageError: A file is damaged, has another format, or is too large.
    """
    return _on_files([operations.decode(channels, orient=orient)], data)


def decode_and_crop(data: Any, box: Any, channels: int | None = 3) -> core.Array:
    """Decodes only a part of a JPEG file, or of each in a batch, as `tf.io.decode_and_crop_jpeg` does.

    As in TensorFlow, the first and the last column may differ from a slice of the fully decoded image.
    A file in another format is decoded fully and then sliced.

    Args:
        data: The bytes of an image file, or a list or an array of such files.
        box: `(y, x, height, width)`. For a batch, give one box for all files, or one for each.
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or None to keep the file's.

    Returns:
        uint8 pixels, in the same form as from `decode`.

    Raises:
        ImageError: The box is not inside the image, or a file cannot be decoded.
    """
    boxes = np.asarray(box)
    rows = len(data) if isinstance(data, list | tuple | np.ndarray) else 1
    if boxes.dtype.kind not in "iu" or boxes.shape not in [(4,), (rows, 4)]:
        raise core.ArgumentError(
            "A box must be four integers (y, x, height, width), given once or for each file, not "
            f"{box!r}."
        )
    chain = [operations.decode(channels, cropped=True), operations.given_crop()]
    return _on_files(chain, data, given=np.broadcast_to(boxes, (rows, 4)))


def _on_files(chain: list[Operation], data: Any, **options: Any) -> core.Array:
    if not isinstance(data, list | tuple | np.ndarray):
        image: core.Array = run(chain, [data], name=lambda _: "", **options)[0]
        return image
    return run(chain, data, **options) if len(data) else core.object_array([])


def resize(
    image: Any, size: Size, method: Method = "bilinear", antialias: bool = False
) -> core.Array:
    """Resizes one image or a batch of them, as `tf.image.resize` does.

    Args:
        image: An array of shape `(height, width, channels)`, or a batch. A batch is an array with one
            more axis, or a list or an object array of images of any sizes.
        size: One number for a square, or `(height, width)`.
        method: "bilinear", "area", "nearest", "bicubic" or "lanczos3".
        antialias: Whether to widen the filter when shrinking. "area" and "nearest" ignore it.

    Returns:
        The resized image or batch, as float32. With "nearest" it has the input's dtype.

    Examples:
        >>> resize(np.uint8([[[0], [100]]]), (1, 4)).ravel().tolist()
        [0.0, 25.0, 75.0, 100.0]
    """
    operation = operations.resize(size, method, antialias, to_float=True)
    several = isinstance(image, list | tuple) and all(np.ndim(each) == 3 for each in image)
    batch = core.object_array(image) if several else np.asarray(image)
    if batch.ndim != 4 and not (batch.ndim == 1 and batch.dtype.kind == "O"):
        resized: core.Array = run([operation], [batch], name=lambda _: "")[0]
        return resized
    if not len(batch):
        dtype = np.float32 if operation.computes or batch.ndim == 1 else batch.dtype
        return np.zeros((0, *map(int, operation.numbers[1:3]), batch.shape[-1]), dtype)
    return run([operation], batch)


def decode_image(data: bytes, channels: int | None = 3, dtype: Any = np.uint8) -> core.Array:
    """Decodes one image file, as TFDS and `tf.io.decode_image` do.

    Unlike `decode`, it can also return uint16 and float32. It releases the GIL, so a Loader's threads
    decode in parallel.

    Args:
        data: The bytes of a file that Pillow reads. Only a GIF's first frame is decoded.
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or None to keep the file's.
        dtype: uint8, uint16, or float32 for the one-channel float images that TFDS stores in a PNG.

    Returns:
        An array of shape `(height, width, channels)`.

    Raises:
        DamagedImageError: The file is damaged, has another format, or is too large.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise core.ArgumentTypeError(
            f"decode_image takes the bytes of one image file, not {type(data).__name__}. "
            "For a batch, use images.decode, or leave the feature out of skip_decode."
        )
    return _on_files([operations.decode(channels, dtype=dtype)], data)


def decode_to_shape(
    files: Sequence[bytes],
    shape: tuple[int | None, ...],
    dtype: np.dtype[Any],
    orient: bool = False,
) -> core.Array:
    """Decodes a batch of images that must have `shape`. If that has a None, it returns an object array."""
    decoding = operations.decode(shape[2], orient=orient, dtype=dtype)
    found: Any = run([decoding], files) if files else []
    one_shape = isinstance(found, np.ndarray) and found.ndim == 4
    for row, image in enumerate(found[:1] if one_shape else found):
        if any(known not in (None, size) for known, size in zip(shape, image.shape, strict=True)):
            problem = f"The image has the shape {image.shape}, not {shape}."
            raise DamagedImageError(problem, row, f"Row {row}")
    if None in shape:
        return core.object_array(found)
    return np.asarray(found, dtype).reshape(len(files), *map(int, shape))  # type: ignore[arg-type]
