"""`decode`, `decode_and_crop` and `resize` against TensorFlow's ops."""

import pickle
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, images
from feedline.images import _formats, _libraries, operations
from feedline.tools.testing import assert_same, python
from feedline.tools.testing.oracle import tf
from feedline.tools.testing.pictures import JPEGS, jpeg, picture, saved

SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))
METHODS = ["bilinear", "area", "nearest", "bicubic", "lanczos3"]


@st.composite
def files_and_boxes(draw):
    size = draw(SIZES)
    y, x = (draw(st.integers(0, side - 1)) for side in size)
    box = (y, x, draw(st.integers(1, size[0] - y)), draw(st.integers(1, size[1] - x)))
    kind = draw(st.sampled_from([*JPEGS, "440", "411"]))
    if kind in JPEGS:
        return jpeg(kind, size), box
    return bytes(imagecodecs.jpeg8_encode(picture(*size, 3), subsampling=kind)), box


@settings(max_examples=1000)
@given(files_and_boxes())
def test_a_cropped_decode_is_tensorflows_and_a_fused_crop_is_a_slice(case):
    data, (y, x, height, width) = case
    assert_same(images.decode_and_crop(*case), tf.io.decode_and_crop_jpeg(*case, 3).numpy())
    chain = [operations.decode(), operations.given_crop()]
    fused = images.run(chain, [data], given=np.array([case[1]]))[0]
    assert_same(fused, tf.io.decode_jpeg(data, 3).numpy()[y : y + height, x : x + width])


@pytest.mark.parametrize("kind", JPEGS)
def test_the_precise_transform(kind):
    data = jpeg(kind, (40, 50))
    expected = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE").numpy()
    assert_same(images.run([operations.decode(precise=True)], [data])[0], expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [False, True])
@given(
    before=SIZES | st.just((300, 701)),
    after=SIZES,
    channels=st.sampled_from([1, 2, 3, 4, 7]),
    dtype=st.sampled_from([np.uint8, np.float32, np.int32, np.uint16, np.float64]),
)
def test_resize_is_tensorflows(method, antialias, before, after, channels, dtype):
    image = picture(*before, channels).astype(dtype)
    image = image / dtype(7) - 9 if image.dtype.kind == "f" else image
    expected = tf.image.resize(image, after, method, antialias=antialias).numpy()
    assert_same(images.resize(image, after, method, antialias), expected)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("after", [(8, 5), (17, 33), (70, 16)])
def test_shrinking_uint8_with_many_taps(channels, after):
    image = np.random.default_rng(0).integers(0, 256, (45, 131, channels), np.uint8)
    for method in ("bilinear", "bicubic", "lanczos3"):
        expected = tf.image.resize(image, after, method, antialias=True).numpy()
        assert_same(images.resize(image, after, method, True), expected)


@pytest.mark.parametrize("method", ["bilinear", "area", "lanczos3"])
def test_a_missing_depth_spreads_no_further_than_in_tensorflow(method):
    depth = np.float32(picture(31, 47, 1))
    depth[10, 10] = np.nan
    found, expected = (
        images.resize(depth, (20, 20), method),
        tf.image.resize(depth, (20, 20), method).numpy(),
    )
    assert np.isnan(found).any()
    assert_same(found[~np.isnan(expected)], expected[~np.isnan(expected)])


def test_batches():
    files = [jpeg("4:2:0", (20, 30)), saved("P", "GIF", (20, 30)), saved("RGB", "PNG", (9, 8))]
    singles = [images.decode(file) for file in files]
    assert_same(images.decode(files[:2]), np.stack(singles[:2]))
    assert_same(images.decode(core.object_array(files)), core.object_array(singles))
    assert_same(
        images.decode_and_crop(files[1:], (1, 2, 3, 4)),
        np.stack([x[1:4, 2:6] for x in singles[1:]]),
    )
    assert images.decode_and_crop(files[:2], [(0, 0, 3, 4), (5, 5, 2, 2)])[1].shape == (2, 2, 3)
    small = np.stack([images.resize(image, (4, 5)) for image in singles])
    for batch in (singles, core.object_array(singles)):
        assert_same(images.resize(batch, (4, 5)), small)
    assert_same(images.resize(np.stack(singles[:2])[:, ::1], (4, 5)), small[:2])
    assert_same(images.resize(np.asfortranarray(singles[0]), (4, 5)), small[0])
    assert (len(images.decode([])), images.resize(small[:0], 3).shape) == (0, (0, 3, 3, 3))


def png(rows, width, colours, *chunks):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    packed = zlib.compress(rows.tobytes())
    header = struct.pack(">IIBBBBB", width, len(rows), 8, colours, 0, 0, 0)
    every = [
        (b"IHDR", header),
        *chunks,
        (b"IDAT", packed[:9]),
        (b"IDAT", packed[9:]),
        (b"IEND", b""),
    ]
    return _formats.PNG + b"".join(chunk(*each) for each in every)


@pytest.mark.parametrize(("colours", "stored"), [(0, 1), (4, 2), (2, 3), (6, 4)])
@pytest.mark.parametrize("channels", [None, 3])
def test_each_filter_of_a_plain_png_is_undone_natively(colours, stored, channels, monkeypatch):
    rows = np.random.default_rng(0).integers(0, 256, (60, 1 + 13 * stored), np.uint8)
    rows[:, 0] %= 5
    data = png(rows, 13, colours, (b"tEXt", b"a\0b"), (b"gAMA", struct.pack(">I", 45455)))
    expected = _formats.decode(data, channels)
    assert_same(expected, tf.io.decode_png(data, channels or 0).numpy())
    monkeypatch.delattr(
        _formats, "decode"
    )  # So this also notices if libdeflate is no longer found.
    assert_same(images.decode(data, channels), expected)


def test_a_damaged_file_names_its_row():
    whole, plain = jpeg("4:2:0", (90, 90)), saved("RGB", "PNG")
    flipped = plain[:100] + bytes([plain[100] ^ 1]) + plain[101:]
    for bad in (whole[:900], whole[:-2], whole[:20], flipped, plain[:200], b"", b"<html>"):
        with pytest.raises(core.DamagedDataError, match="^Row 1: The") as caught:
            images.decode([whole, bad, plain])
        assert pickle.loads(pickle.dumps(caught.value)).row == 1


def test_a_cut_file_is_an_error_only_if_the_box_reaches_the_cut():
    cut = jpeg("4:2:0", (160, 90))[:-300]
    assert_same(
        images.decode_and_crop(cut, (0, 0, 9, 9)),
        tf.io.decode_and_crop_jpeg(cut, (0, 0, 9, 9), 3).numpy(),
    )
    with pytest.raises(core.DamagedDataError, match="Premature end"):
        images.decode_and_crop(cut, (150, 0, 9, 9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda file: images.decode_and_crop(file, (0, 0, 21, 5)), "does not lie within.*20 by 30"),
        (lambda file: images.decode_and_crop(file, (-1, 0, 2, 5)), "does not lie within"),
        (lambda file: images.decode_and_crop(file, (0, 0, 0.5, 5)), "four integers"),
        (lambda file: images.decode(file, 4), "1 or 3 channels"),
        (lambda file: images.decode("a.jpg"), "bytes of an image file, not str"),
        (lambda file: images.resize([file], 3), "Decode them first|height, width"),
        (lambda file: images.resize(np.ones((4, 4)), 3), "height, width, channels"),
        (lambda file: images.resize(np.ones((0, 4, 3)), 3), "no pixels"),
        (lambda file: images.resize(np.ones((4, 4, 3)), (0, 3)), "from 1 to"),
        (lambda file: images.resize(np.ones((4, 4, 3)), (3, (4, 5))), "A size"),
        (lambda file: operations.inception_crop((5, (6, 7)), (1, 2)), "must be a number"),
        (lambda file: images.resize(np.ones((4, 4, 3)), 20_000), "past the limit"),
        (lambda file: images.resize(np.ones((4, 4, 3)), 3, "cubic"), "method must be one of"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(core.FeedlineError, match=message):
        call(jpeg("grey", (20, 30)))


def test_the_probe_of_the_library_is_what_tensorflow_decodes():
    pixels = tf.io.decode_and_crop_jpeg(_libraries.PROBE, _libraries.PROBE_BOX, 3).numpy()
    assert zlib.crc32(pixels) == _libraries.PROBE_CRC


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("found.PROBE_CRC += 1", "cannot be used (its pixels differ"),
        ("found.JPEG_MODULE = 'PIL._imagingmath'", "undefined symbol"),
        ("sys.modules['PIL'] = None", "pip install pillow"),
    ],
)
def test_a_library_that_does_not_fit_is_an_error_and_png_still_works(change, message):
    code = f"""
        import sys, numpy, pytest
        from feedline import images
        from feedline.images import _libraries as found
        {change}
        assert images.decode(images.encode_image(numpy.ones((2, 2, 3), "uint8"), "png")).sum() == 12
        print(pytest.raises(ImportError, images.decode, found.PROBE).value)
    """
    assert message in python(code)


def test_the_library_of_another_interface_version_gives_the_same_pixels():
    code = """
        from feedline.images import _libraries as found
        found.JPEG_MODULE = "imagecodecs._jpeg8"
        print(found.codecs().jpeg_error)
    """
    assert python(code) == "None"
