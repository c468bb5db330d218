"""decode_image gives TensorFlow's very pixels, for files as cameras and editors save them."""

import importlib.util
import itertools
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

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


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def gamma(value):
    return chunk(b"gAMA", struct.pack(">I", value))


def profile(content):
    return chunk(b"iCCP", b"name\0\0" + zlib.compress(content))


def chromaticities(*white):
    primaries = (64000, 33000, 30000, 60000, 15000, 6000)
    return chunk(b"cHRM", struct.pack(">8I", *white, *primaries))


def profile_of(photograph):
    folder = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/images"
    with Image.open(folder / photograph) as image:
        return profile(image.info["icc_profile"])


SRGB = chunk(b"sRGB", b"\0")
OTHER_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
COLOUR_CHUNKS = {
    "sRGB": SRGB,
    **{f"gamma {n}": gamma(n) for n in (0, 16, 45455, 95100, 96000, 100000, 250000, 600_000_000)},
    "sRGB, then a near gamma": SRGB + gamma(46500),
    "sRGB, then a far gamma": SRGB + gamma(70000),
    "gamma, then sRGB": gamma(70000) + SRGB,
    "two gammas": gamma(70000) + gamma(30000) + SRGB,
    "no such intent": chunk(b"sRGB", b"\7") + gamma(70000),
    "wrong checksum": SRGB[:-4] + bytes(4),
    "chromaticities": chromaticities(31270, 32900),
    "chromaticities, then gamma": chromaticities(34570, 35850) + gamma(55555),
    "impossible white, then gamma": chromaticities(5000, 5000) + gamma(55555),
    "sRGB's profile": profile_of("flower.jpg"),
    "sRGB's profile, edited": profile_of("china.jpg"),
    "other profile": profile(OTHER_PROFILE),
    "other profile, then gamma": profile(OTHER_PROFILE) + gamma(55555),
    "broken profile, then gamma": profile(OTHER_PROFILE[30:]) + gamma(55555),
    **{f"{n} bits": chunk(b"sBIT", bytes([n, n - 1, 1])) + SRGB for n in (5, 10, 13, 17)},
}


@pytest.mark.parametrize("chunks", COLOUR_CHUNKS.values(), ids=COLOUR_CHUNKS)
def test_a_colour_png_that_states_its_gamma(chunks):
    files = [saved("P", "PNG"), saved("P", "PNG", transparency=3), saved("LA", "PNG")]
    for channels, dtype in itertools.product((3, 4), (np.uint8, np.uint16)):
        pixels = picture(64, 64, channels, dtype)
        pixels[:16] = pixels[:16, :, :1]  # libpng treats grey pixels apart.
        files.append(bytes(imagecodecs.png_encode(pixels)))
    for file, channels, dtype in itertools.product(files, (1, 3), (np.uint8, np.uint16)):
        check(file[:33] + chunks + file[33:], channels, dtype)


def test_an_interlaced_png_prints_nothing(caplog, capfd):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 8, 0, 0, 0, 1))
    passes = chunk(b"IDAT", zlib.compress(bytes([0, 10, 0, 20])))
    file = b"\x89PNG\r\n\x1a\n" + header + passes + chunk(b"IEND", b"")
    assert decode_image(file, 1).tolist() == [[[10], [20]]]
    assert not caplog.records
    assert capfd.readouterr() == ("", "")
    imagecodecs.png_decode(file)
    assert caplog.records  # The program's own calls still warn.


def test_only_the_files_own_adobe_marker_inverts_inks():
    whole = saved("CMYK", "JPEG")
    start = whole.index(b"\xff\xee\x00\x0eAdobe")
    marker, rest = whole[start : start + 16], whole[start + 16 :]
    thumbnail = b"\xff\xe1\x00\x12" + marker
    longer = b"\xff\xee\x00\x10" + marker[4:] + bytes(2)
    for middle, end in [(b"", b""), (thumbnail, b""), (b"", marker), (longer, b"")]:
        check(whole[:start] + middle + rest + end, 3)
