"""decode_image gives TensorFlow's very pixels, for files as cameras and editors save them."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest

from feedline import core
from feedline.images import decode_image
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import tf
from feedline.tools.testing.pictures import picture, saved


def check(data, channels, dtype=np.uint8):
    expected = tf.io.decode_image(data, channels or 0, dtype, expand_animations=False).numpy()
    assert_same(decode_image(data, channels, dtype), expected)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (16, 16), (17, 33), (120, 95)])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("quality", [30, 95, 100])
def test_jpeg(size, progressive, quality):
    options = {"size": size, "progressive": progressive, "quality": quality}
    for channels in (None, 1, 3):
        check(saved("L", "JPEG", **options), channels)
        for subsampling in ("4:4:4", "4:2:2", "4:2:0"):
            check(saved("RGB", "JPEG", subsampling=subsampling, **options), channels)
    check(saved("CMYK", "JPEG", **options), 3)


@pytest.mark.parametrize("subsampling", ["440", "411"])
def test_jpeg_with_rare_subsampling(subsampling):
    check(imagecodecs.jpeg8_encode(picture(40, 41, 3), subsampling=subsampling), 3)


def test_jpeg_with_oddities_that_tensorflow_passes_over():
    whole = saved("RGB", "JPEG")
    check(whole + b"trailing bytes", 3)
    check(whole[:-2] + b"\0\0\0" + whole[-2:], 3)
    check(saved("RGB", "JPEG", keep_rgb=True, subsampling=0), 3)
    check(whole, 3, np.uint16)


@pytest.mark.parametrize("channels", [None, 1, 3, 4])
@pytest.mark.parametrize(
    "data",
    [
        *(saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        saved("P", "PNG", transparency=3),
        saved("P", "PNG", bits=4),
        saved("L", "PNG", transparency=0),
        saved("RGB", "PNG", transparency=(0, 0, 0)),
        *(
            bytes(imagecodecs.png_encode(picture(9, 7, channels, np.uint16)))
            for channels in (1, 3, 4)
        ),
    ],
    ids=range(13),
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png(data, channels, dtype):
    check(data, channels, dtype)


@pytest.mark.parametrize(
    "data",
    [
        saved("RGB", "BMP"),
        saved("P", "GIF"),
        saved("RGB", "WEBP"),
        saved("RGB", "WEBP", lossless=True),
    ],
    ids=["bmp", "gif", "webp", "lossless webp"],
)
def test_other_formats(data):
    check(data, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP"])
def test_a_cut_file_is_an_error(kind):
    whole = saved("RGB", kind)
    for size in (0, 5, 30, len(whole) // 2, len(whole) * 9 // 10):
        with pytest.raises(core.DataError):
            decode_image(whole[:size])


def test_a_huge_image_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0)
    png = (
        b"\x89PNG\r\n\x1a\n"
        + struct.pack(">I", 13)
        + header
        + struct.pack(">I", zlib.crc32(header))
    )
    jpeg = saved("RGB", "JPEG").replace(
        struct.pack(">BHH", 8, 37, 29), struct.pack(">BHH", 8, 50_000, 50_000)
    )
    for data in (png, jpeg):
        with pytest.raises(core.DataError, match=r"50000 by 50000.*past the limit"):
            decode_image(data)
