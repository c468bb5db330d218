"""Encoding, where it needs no comparison with TensorFlow."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

from feedline import images


@pytest.mark.parametrize("channels", [1, 3])
def test_without_simplejpeg_a_jpeg_has_the_same_settings(channels, monkeypatch):
    ramp = np.add.outer(np.arange(33), np.arange(47))[..., None] * np.arange(1, channels + 1)
    pixels = ramp.astype(np.uint8)
    usual = images.encode_image(pixels, "jpeg")
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    other = images.encode_image(pixels, "jpeg")
    first, second = (Image.open(io.BytesIO(file)) for file in (usual, other))
    assert (second.quantization, second.layer) == (first.quantization, first.layer)
    errors = [np.abs(images.decode(file, channels) - ramp).mean() for file in (usual, other)]
    assert errors[1] <= 1.1 * errors[0]


def test_a_grey_image_with_an_added_axis_is_encoded():
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 4)[..., None]
    np.testing.assert_array_equal(images.decode(images.encode_image(pixels, "png"), 1), pixels)
