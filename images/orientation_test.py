"""Compares turned images, and the rarer formats, with Pillow's."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from feedline import core, images
from feedline.images import operations as ops

PIXELS = np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8)


def saved(kind, orientation=1, pixels=PIXELS, endian="<", **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif.endian, exif[271], exif[274] = endian, "A maker", orientation
    Image.fromarray(pixels).save(file, kind, **({"exif": exif.tobytes()} | options))
    return file.getvalue()


def by_pillow(data):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def decoded(data, *more, seed=0, **options):
    chain = [ops.decode(precise=True, **options), *more]
    return images.run(chain, [data], np.int64([seed]))[0]


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"endian": ">", "progressive": True}),
        ("PNG", {}),
        ("PNG", {"transparency": (1, 2, 3)}),
        ("WEBP", {}),
        ("TIFF", {}),
    ],
)
def test_each_orientation_is_turned_as_pillow_turns_it(kind, options, orientation):
    data = saved(kind, orientation, **options)
    np.testing.assert_array_equal(decoded(data, orient=True), by_pillow(data))
    if kind != "TIFF":
        assert decoded(data).shape == PIXELS.shape
        assert images.orientation(data) == (orientation if 1 <= orientation <= 8 else 1)


@pytest.mark.parametrize("xmp", [b'<a tiff:Orientation="6"/>', b"<tiff:Orientation>6</a>"])
def test_xmp_counts_only_without_exif(xmp):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    for kind, options in [("JPEG", {"xmp": xmp}), ("PNG", {"pnginfo": text})]:
        alone, both = saved(kind, exif=b"", **options), saved(kind, 3, **options)
        assert (images.orientation(alone), images.orientation(both)) == (6, 3)
        np.testing.assert_array_equal(decoded(alone, orient=True), by_pillow(alone))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 8),
    st.integers(0, 2**32),
    st.sampled_from(["JPEG", "PNG"]),
    st.sampled_from(["bilinear", "area", "nearest"]),
    st.sampled_from([1, 3, 4]),
)
def test_a_fused_crop_is_a_crop_of_the_upright_image(orientation, seed, kind, method, channels):
    data = saved(kind, orientation)
    channels = 3 if (kind, channels) == ("JPEG", 4) else channels
    steps = [ops.inception_crop((5, 100), (0.75, 1.33)), ops.flip(), ops.resize(40, method, False)]
    whole = decoded(data, orient=True, channels=channels)
    np.testing.assert_array_equal(
        decoded(data, *steps, seed=seed, orient=True, channels=channels, cropped=orientation > 1),
        images.run(steps, [whole], np.int64([seed]))[0],
    )


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_an_unknown_choice_matters_only_for_a_file_that_is_not_upright(kind):
    chain, unknown = [ops.decode(orient=None)], core.Spec(object, orient=None)
    assert images.run(chain, [saved(kind)], spec=lambda: unknown)[0].shape == PIXELS.shape
    with pytest.raises(core.ArgumentError, match="orient=True"):
        images.run(chain, [saved(kind, 6)], spec=lambda: unknown)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
def test_a_mask_keeps_its_numbers(kind):
    def as_mask(data):
        return images.run([ops.decode(1)], [data], spec=lambda: core.Spec(object, meaning="mask"))

    ids = PIXELS[..., 0] % 21
    picture, file = Image.fromarray(ids), io.BytesIO()
    picture.putpalette(PIXELS.ravel()[:63].tolist())
    picture.save(file, kind)
    assert not np.array_equal(images.decode(file.getvalue(), 1)[..., 0], ids)
    for data in (file.getvalue(), saved("PNG", pixels=ids), saved("PNG", pixels=np.uint16(ids))):
        np.testing.assert_array_equal(as_mask(data)[0, ..., 0], ids)
    with pytest.raises(images.ImageError, match="from 0 to 2000"):
        as_mask(saved("PNG", pixels=np.uint16(ids) * 100))


def test_exif_data_that_is_cut_anywhere_is_upright_or_right():
    exif = Image.open(io.BytesIO(saved("JPEG", 8))).info["exif"]
    found = [images.orientation(saved("JPEG", exif=exif[:size])) for size in range(len(exif))]
    assert found == sorted(found)
    assert {*found} == {1, 8}


@pytest.mark.parametrize("kind", ["PPM", "TIFF", "TGA", "PCX", "JPEG2000"])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0]])
def test_reads_what_pillow_reads(kind, pixels):
    data = saved(kind, pixels=pixels)
    np.testing.assert_array_equal(images.decode(data, None), np.atleast_3d(pixels))
    assert images.decode(data).shape == PIXELS.shape
    with pytest.raises(images.DamagedImageError, match="cannot be decoded|no format"):
        images.decode(data[: len(data) // 2])


@pytest.mark.parametrize("kind", ["PPM", "TIFF", "PNG"])
def test_sixteen_bits_are_kept_or_scaled_and_never_clipped(kind):
    depth = PIXELS[..., 0].astype(np.uint16) * 251
    data = saved(kind, pixels=depth)
    np.testing.assert_array_equal(images.decode_image(data, 1, np.uint16)[..., 0], depth)
    np.testing.assert_array_equal(images.decode(data, 1)[..., 0], depth >> 8)


def test_a_deep_image_is_turned_too():
    depth = PIXELS[..., 0].astype(np.uint16) * 251
    files = [saved("PNG", 6, depth)]
    (found,) = images.decode_to_shape(files, (None, None, 1), depth.dtype, orient=True)
    np.testing.assert_array_equal(found[..., 0], np.rot90(depth, -1))


def test_values_without_a_range_and_programs_are_refused():
    with pytest.raises(images.DamagedImageError, match="no fixed range"):
        images.decode(saved("TIFF", pixels=np.float32(PIXELS[..., 0])))
    with pytest.raises(images.DamagedImageError, match="no format that Pillow reads"):
        images.decode(saved("EPS"))


def test_the_empty_image_of_a_row_that_lacks_one_is_named():
    with pytest.raises(images.DamagedImageError, match="is empty.*present="):
        images.decode(b"")
