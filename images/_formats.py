"""Encodes images, and decodes the formats that the native code does not, through Python libraries."""

import contextlib
import functools
import io
import struct
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.images import _native, _png_grey
from feedline.images._errors import DamagedImageError, ImageError

# Height times width times channels. TensorFlow refuses a JPEG of this size too.
MOST_VALUES = 2**29

JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">IIBB")  # Width, height, bit depth and colour type.
_PNG_HEADER_OFFSET = 16
_PNG_GREY, _PNG_RGB = 0, 2
_ORIENTATION_TAG = 274

UNKNOWN_ORIENTATION = (
    "An image has an EXIF orientation, and its sources disagree on whether to apply that. Pass "
    "orient=True to the decoding step to turn every image upright, or orient=False to keep "
    "TensorFlow's pixels."
)


def decode(data: bytes, channels: int | None, dtype: Any = np.uint8) -> core.Array:
    """Returns the uint8 or uint16 pixels of any file but a JPEG."""
    if data.startswith(PNG):
        return decode_png(data, channels, np.dtype(dtype))
    with opened(data) as file:
        check_size(file.height, file.width, 3)
        # Pillow keeps 16-bit PGM files as 32-bit integers.
        if file.mode.startswith("I;16") or (file.mode, file.format) == ("I", "PPM"):
            image = np.array(file).astype(np.uint16)
        elif file.mode in ("I", "F"):
            raise DamagedImageError(
                f"The {file.format} image has signed or 32-bit values, which have no fixed range. "
                "Save it with 8 or 16 unsigned bits, or decode it in your own function."
            )
        else:
            kept = file.mode in ("L", "LA", "RGBA") and file.format != "GIF"
            image = np.array(file.convert(file.mode if kept else "RGB"))
    image = image.reshape(*image.shape[:2], -1)
    return _with_depth(_with_channels(image, channels, np.iinfo(image.dtype).max), np.dtype(dtype))


def class_numbers(data: bytes, orient: bool | None = False) -> core.Array:
    """Returns the numbers that a mask's file stores, as `(height, width)` unless it has colours.

    An empty file, which stands for no mask, gives a single 0.
    """
    if not data:
        return np.zeros((1, 1), np.uint8)
    with opened(data) as file:
        check_size(file.height, file.width, 3)
        numbers = np.array(file)
    return upright(numbers.astype(np.uint8) if numbers.dtype == bool else numbers, data, orient)


def decode_mask(data: bytes, channels: int | None, dtype: Any = np.uint8) -> core.Array:
    """As `decode`, but the numbers in a file with a palette or with 16 bits are its grey levels."""
    with opened(data) as file:
        is_plain = (
            file.mode == "P"
            or file.mode.startswith("I")
            or (file.mode == "L" and np.dtype(dtype) != np.uint8)
        )
    if not is_plain:
        return decode(data, channels, dtype)
    ids = class_numbers(data)
    if (ids.astype(dtype) != ids).any():
        raise ImageError(
            f"The mask has numbers from {ids.min()} to {ids.max()}, which do not fit "
            f"{np.dtype(dtype)}. Decode it with dtype='uint16'."
        )
    return _with_channels(ids.astype(dtype)[..., None], channels, 255)


def size_of(data: bytes, orient: bool | None) -> tuple[int, int]:
    """Returns the height and the width that a file decodes to, from its header."""
    with opened(data) as file:
        height, width = upright(np.empty((file.height, file.width, 0)), data, orient).shape[:2]
    return height, width


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Any]:
    """Opens a file with Pillow, and reports whatever goes wrong while it is open as damage."""
    pillow = core.require("PIL.Image", "Decoding images other than JPEG and PNG")
    pillow.init()
    # Pillow reads EPS by running it as a program.
    formats = [name for name in pillow.ID if name != "EPS"]
    try:
        with pillow.open(io.BytesIO(data), formats=formats) as file:
            yield file
    except pillow.UnidentifiedImageError:
        raise DamagedImageError(
            f"The image is in no format that Pillow reads: it begins with {data[:16]!r}."
            if data
            else "The image is empty. If some rows have none, filter them out, or pass present=."
        ) from None
    except (MemoryError, DamagedImageError):
        raise
    except Exception as error:  # Each of Pillow's readers has errors of its own.
        raise DamagedImageError(f"The image cannot be decoded: {error}.") from error


def orientation(data: bytes) -> int:
    """Returns a file's EXIF orientation, from 1 to 8. From 5, turning it exchanges its sides.

    It is 1 for a TIFF, which Pillow always turns upright itself.
    """
    if data.startswith((JPEG, PNG)):
        return _native.orientation(data)
    with contextlib.suppress(DamagedImageError), opened(data) as file:
        found = file.format != "TIFF" and file.getexif().get(_ORIENTATION_TAG)
        return int(found) if found in range(1, 9) else 1
    return 1


def upright(image: core.Array, data: bytes, orient: bool | None) -> core.Array:
    """Applies the orientation of the file `data` to its pixels, if `orient` says so."""
    found = 1 if orient is False else orientation(data)
    if found != 1 and orient is None:
        raise core.ArgumentError(UNKNOWN_ORIENTATION)
    image = image[:: -1 if found in (3, 4, 6, 7) else 1, :: -1 if found in (2, 3, 7, 8) else 1]
    return np.ascontiguousarray(image.swapaxes(0, 1) if found >= 5 else image)


def is_image_file(data: bytes) -> bool:
    """Whether `data` starts with the signature of an image format. Ordinary text never matches."""
    webp = data.startswith(b"RIFF") and data[8:12] == b"WEBP"
    bmp = data.startswith(b"BM") and data[6:10] == bytes(4)
    return webp or bmp or data.startswith((JPEG, PNG, b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*"))


def check_size(height: int, width: int, channels: int) -> None:
    """Raises if an image is too large. Call it before allocating memory for the image."""
    if height * width * channels >= MOST_VALUES:
        raise DamagedImageError(
            f"The image is {height} by {width} with {channels} channels, "
            f"past the limit of {MOST_VALUES:,} values."
        )


@functools.cache
def _muting() -> threading.local:
    """Returns an object whose `on` drops what imagecodecs logs on this thread.

    It logs libpng's warnings, such as one for every interlaced file. None of them names the file.
    """
    import logging  # Slow to import.

    muting = threading.local()
    logging.getLogger("imagecodecs").addFilter(lambda _: not getattr(muting, "on", False))
    return muting


def decode_png(data: bytes, channels: int | None, dtype: np.dtype[Any]) -> core.Array:
    """Decodes a PNG with libpng, to uint8 or uint16."""
    imagecodecs = core.require("imagecodecs", "Decoding PNG images")
    if not data.startswith(PNG) or len(data) < _PNG_HEADER_OFFSET + _PNG_HEADER.size:
        raise DamagedImageError(
            f"The image has no complete PNG header: it begins with {data[:16]!r}."
        )
    width, height, bits, colour_type = _PNG_HEADER.unpack_from(data, _PNG_HEADER_OFFSET)
    check_size(height, width, max(channels or 1, 1 if colour_type == _PNG_GREY else 3))
    muting = _muting()
    muting.on = True
    try:
        image: core.Array = imagecodecs.png_decode(data).reshape(height, width, -1)
    except (RuntimeError, ValueError) as error:
        raise DamagedImageError(f"The PNG cannot be decoded: {error}.") from error
    finally:
        muting.on = False
    if channels in (1, 2) and image.shape[2] >= 3:
        grey = _png_grey.grey(image[..., :3], data, 8 * dtype.itemsize)
        image = np.concatenate([grey, image[..., 3:]], axis=2)
    if channels is None and colour_type in (_PNG_GREY, _PNG_RGB):
        # A colour that is marked as transparent gives an alpha channel only on request.
        channels = 3 if colour_type == _PNG_RGB else 1
    # TensorFlow fills a new alpha channel at the file's depth, even where that is under 8 bits.
    return _with_depth(_with_channels(image, channels, opaque=2**bits - 1), dtype)


def _with_depth(image: core.Array, dtype: np.dtype[Any]) -> core.Array:
    if image.dtype.itemsize > dtype.itemsize:
        image = image >> 8
    elif image.dtype.itemsize < dtype.itemsize:
        image = image * np.uint16(0x0101)
    return np.ascontiguousarray(image, dtype)


def _with_channels(image: core.Array, channels: int | None, opaque: int) -> core.Array:
    """Adds or drops colour and alpha as libpng does."""
    found = image.shape[2]
    if channels in (None, found):
        return image
    colour = image[..., : 3 if found >= 3 else 1]
    if channels in (3, 4) and found < 3:
        colour = colour.repeat(3, axis=2)
    elif channels in (1, 2) and found >= 3:
        colour = _png_grey.mixed(colour)
    if channels in (1, 3):
        return colour
    alpha = np.full_like(image[..., :1], opaque) if found % 2 else image[..., -1:]
    return np.concatenate([colour, alpha], axis=2)


def encode_image(image: core.Array, encoding_format: str | None) -> bytes:
    """Encodes an image as a PNG or a JPEG file.

    Args:
        image: An array of shape `(height, width, channels)`. A JPEG holds uint8 with 1 or 3 channels. A
            PNG holds uint8 or uint16, or one channel of float32, which is stored as TFDS stores it.
        encoding_format: "jpeg" for a JPEG of quality 95. "png" or None for a PNG. A JPEG is made by
            simplejpeg if that is installed, and otherwise by imagecodecs, which rounds differently.

    Returns:
        The bytes of the file.
    """
    shape: tuple[Any, ...] = np.shape(image)
    image = np.ravel(image).reshape(shape)  # imagecodecs refuses a stride of 0.
    if encoding_format == "jpeg":
        if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
            raise core.ArgumentError(
                f"A JPEG holds uint8 with 1 or 3 channels, but the image is {image.dtype} of shape "
                f"{image.shape}. Use 'png'."
            )
        return _encode_jpeg(image)
    imagecodecs = core.require("imagecodecs", "Encoding PNG images")
    return bytes(imagecodecs.png_encode(image.view(np.uint8) if image.dtype.kind == "f" else image))


def _encode_jpeg(image: core.Array) -> bytes:
    coloured = image.shape[2] == 3
    try:
        simplejpeg = core.require("simplejpeg", "Encoding JPEG images")
    except core.MissingDependencyError:  # It has no wheel for the newest Pythons.
        imagecodecs = core.require("imagecodecs", "Encoding JPEG images")
        return bytes(imagecodecs.jpeg8_encode(image, 95, subsampling="420" if coloured else None))
    colours = ("RGB", "420") if coloured else ("GRAY", "Gray")
    return bytes(simplejpeg.encode_jpeg(image, 95, *colours))
