"""Decodes and encodes image files, with the pixels that TensorFlow gives."""

import io
import struct
from typing import Any

import numpy as np

from feedline import core

# Height times width times channels. TensorFlow refuses a JPEG of this size too.
MOST_VALUES = 2**29

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">IIBB")  # Width, height, bit depth and colour type.
_PNG_HEADER_OFFSET = 16
_PNG_GREY, _PNG_RGB = 0, 2


def decode_image(data: bytes, channels: int | None = 3, dtype: Any = np.uint8) -> core.Array:
    """Returns the pixels of an image file, as TFDS and `tf.io.decode_image` give them.

    The codecs release the GIL, so a Loader's threads decode side by side.

    Args:
        data: A JPEG, PNG, BMP or WebP file, or a GIF, whose first frame is taken.
        channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA, or None for the file's.
        dtype: uint8 or uint16; or float32 for the one-channel floats that TFDS stores in a PNG.

    Returns:
        An array of `(height, width, channels)`.

    Raises:
        DamagedDataError: The file is damaged, of another format, or too large.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise core.ArgumentTypeError(
            f"decode_image takes the bytes of one image file, not {type(data).__name__}. "
            "For a batch, call it on each row, or leave the feature out of skip_decode."
        )
    core.check_choice("channels", channels, [1, 2, 3, 4, None, 0])
    dtype = core.as_dtype(dtype)
    core.check_choice("dtype", dtype.name, ["uint8", "uint16", "float32"])
    channels = 1 if dtype == np.float32 else channels or None
    return decode_to_shape(bytes(data), (None, None, channels), dtype)


def decode_to_shape(
    data: bytes, shape: tuple[int | None, ...], dtype: np.dtype[Any], out: core.Array | None = None
) -> core.Array:
    """Returns an image that must have `shape`, in `out` if that is given."""
    channels = shape[2]
    image: core.Array
    if dtype.kind == "f":
        image = _decode_png(data, 4, np.dtype(np.uint8)).view(np.float32)
    elif data.startswith(_PNG):
        image = _decode_png(data, channels, dtype)
    else:
        if data.startswith(_JPEG):
            image = _decode_jpeg(data, channels, out if dtype.itemsize == 1 else None)
        else:
            image = _decode_other(data, channels)
        if dtype.itemsize == 2:
            image = image.astype(np.uint16) << 8
    if image is out:
        return image
    if any(known not in (None, size) for known, size in zip(shape, image.shape, strict=True)):
        raise core.DamagedDataError(f"The image has the shape {image.shape}, not {shape}.")
    if out is None:
        return image
    out[...] = image
    return out


def is_image_file(data: bytes) -> bool:
    """Whether `data` begins as an image file does, in a way that no text would."""
    webp = data.startswith(b"RIFF") and data[8:12] == b"WEBP"
    bmp = data.startswith(b"BM") and data[6:10] == bytes(4)
    return webp or bmp or data.startswith((_JPEG, _PNG, b"GIF87a", b"GIF89a"))


def check_size(height: int, width: int, channels: int) -> None:
    """Refuses an image that is too large, before any memory is taken for it."""
    if height * width * channels >= MOST_VALUES:
        raise core.DamagedDataError(
            f"The image is {height} by {width} with {channels} channels, "
            f"past the limit of {MOST_VALUES:,} values."
        )


def _decode_jpeg(data: bytes, channels: int | None, out: core.Array | None) -> core.Array:
    simplejpeg = core.require("simplejpeg", "Decoding JPEG images")
    if channels not in (None, 1, 3):
        raise core.DataError(f"A JPEG has 1 or 3 channels, and {channels} were asked for.")
    try:
        height, width, stored, _ = simplejpeg.decode_jpeg_header(data, strict=False)
        inks = stored in ("CMYK", "YCCK")
        channels = channels or (1 if stored == "Gray" else 3)
        check_size(height, width, channels)
        direct = out is not None and not inks and out.shape == (height, width, channels)
        options = {
            "colorspace": "CMYK" if inks else "RGB" if channels == 3 else "GRAY",
            "fastdct": True,  # TensorFlow's default, and the reason that Pillow's pixels differ.
            "buffer": out if direct else None,
        }
        try:
            image: core.Array = simplejpeg.decode_jpeg(data, **options)
        except ValueError as warning:
            # TensorFlow passes over all of libjpeg's warnings, but not a file that ends early.
            if "Premature end of JPEG file" in str(warning):
                raise
            image = simplejpeg.decode_jpeg(data, strict=False, **options)
    except core.DataError:
        raise
    except (ValueError, KeyError) as error:
        raise core.DamagedDataError(f"The JPEG cannot be decoded: {error}.") from error
    if inks:
        return _from_inks(image, channels, inverted=b"\xff\xee\x00\x0eAdobe" in data)
    return out if direct and out is not None else image


def _from_inks(cmyk: core.Array, channels: int, *, inverted: bool) -> core.Array:
    if channels != 3:
        raise core.DamagedDataError("A CMYK JPEG decodes to 3 channels only, in TensorFlow too.")
    light = (cmyk if inverted else 255 - cmyk).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _decode_png(data: bytes, channels: int | None, dtype: np.dtype[Any]) -> core.Array:
    imagecodecs = core.require("imagecodecs", "Decoding PNG images")
    if not data.startswith(_PNG) or len(data) < _PNG_HEADER_OFFSET + _PNG_HEADER.size:
        raise core.DamagedDataError(f"The image is not a whole PNG: it begins with {data[:16]!r}.")
    width, height, bits, colour_type = _PNG_HEADER.unpack_from(data, _PNG_HEADER_OFFSET)
    check_size(height, width, max(channels or 1, 1 if colour_type == _PNG_GREY else 3))
    try:
        image: core.Array = imagecodecs.png_decode(data).reshape(height, width, -1)
    except (RuntimeError, ValueError) as error:
        raise core.DamagedDataError(f"The PNG cannot be decoded: {error}.") from error
    if channels is None and colour_type in (_PNG_GREY, _PNG_RGB):
        # A colour that is marked as transparent gives an alpha channel only on request.
        channels = 3 if colour_type == _PNG_RGB else 1
    # TensorFlow fills a new alpha channel at the file's depth, even where that is under 8 bits.
    image = _with_channels(image, channels, opaque=2**bits - 1)
    if image.dtype.itemsize > dtype.itemsize:
        image = image >> 8
    elif image.dtype.itemsize < dtype.itemsize:
        image = image * np.uint16(0x0101)
    return np.ascontiguousarray(image, dtype)


def _with_channels(image: core.Array, channels: int | None, opaque: int = 255) -> core.Array:
    """Adds or drops colour and alpha as libpng does."""
    found = image.shape[2]
    if channels in (None, found):
        return image
    colour = image[..., : 3 if found >= 3 else 1]
    if channels in (3, 4) and found < 3:
        colour = colour.repeat(3, axis=2)
    elif channels in (1, 2) and found >= 3:
        weights = np.array([[9797], [19234], [3737]], np.uint32)  # Rec. 601, in 15 bits.
        rounding = 0 if image.dtype.itemsize == 1 else 2**14
        colour = ((colour @ weights + rounding) >> 15).astype(image.dtype)
    if channels in (1, 3):
        return colour
    alpha = np.full_like(image[..., :1], opaque) if found % 2 else image[..., -1:]
    return np.concatenate([colour, alpha], axis=2)


def _decode_other(data: bytes, channels: int | None) -> core.Array:
    if not is_image_file(data) and not data.startswith(b"BM"):
        raise core.DamagedDataError(
            f"The image is not a JPEG, PNG, BMP, GIF or WebP file: it begins with {data[:16]!r}."
        )
    pillow = core.require("PIL.Image", "Decoding BMP, GIF and WebP images")
    try:
        with pillow.open(io.BytesIO(data), formats=["BMP", "GIF", "WEBP"]) as file:
            check_size(file.height, file.width, 3)
            mode = file.mode if file.mode in ("L", "RGBA") and file.format != "GIF" else "RGB"
            image = np.array(file.convert(mode)).reshape(file.height, file.width, -1)
    except (OSError, SyntaxError, pillow.DecompressionBombError) as error:
        raise core.DamagedDataError(f"The image cannot be decoded: {error}.") from error
    return np.ascontiguousarray(_with_channels(image, channels))


def encode_image(image: core.Array, encoding_format: str | None) -> bytes:
    """Returns pixels of `(height, width, channels)` as a PNG or a JPEG file."""
    image = np.ascontiguousarray(image)
    if encoding_format == "jpeg":
        if image.dtype != np.uint8 or image.shape[2] not in (1, 3):
            raise core.ArgumentError("A JPEG holds uint8 with 1 or 3 channels. Use 'png'.")
        simplejpeg = core.require("simplejpeg", "Encoding JPEG images")
        colours = ("RGB", "420") if image.shape[2] == 3 else ("GRAY", "Gray")
        return bytes(simplejpeg.encode_jpeg(image, 95, *colours))
    imagecodecs = core.require("imagecodecs", "Encoding PNG images")
    return bytes(imagecodecs.png_encode(image.view(np.uint8) if image.dtype.kind == "f" else image))
