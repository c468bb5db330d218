"""Chooses the feature for some image files, and stores a file so that TFDS decodes the same values."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline import core, images
from feedline.tfds_source import features as f

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"

# Pillow's modes whose pixels are numbers and not colours. "P" is a palette's.
_DEEP = {"I;16", "I;16B", "I"}
_NUMBERS = {"P", "F", *_DEEP}


def feature_of(spec: core.Spec, files: Iterable[bytes]) -> f.Image:
    """Returns the feature that keeps the values of a leaf of files, given a sample of them."""
    if (orient := spec.orient) is None:
        raise core.ArgumentError(
            "EXIF orientation applies to only some of these images' sources. Write them apart, or "
            "give write_dataset features with Image(orient=True) or Image(orient=False)."
        )
    modes = {*map(_mode, files)} - {None}
    if modes == {"F"}:
        return f.Image(shape=(None, None, 1), dtype=np.float32, orient=orient)
    dtype = np.uint16 if modes and modes <= _DEEP else np.uint8
    if spec.meaning == "mask" and modes <= {"L", "1", *_NUMBERS}:
        labels = f.ClassLabel(names=spec.class_names)
        return f.LabeledImage(labels=labels, dtype=dtype, orient=orient)
    return f.Image(shape=(None, None, 3 if dtype is np.uint8 else 1), dtype=dtype, orient=orient)


def file_or_pixels(feature: f.Image, file: bytes) -> Any:
    """Returns the file if TFDS reads it rightly, and otherwise its pixels. It must decode.

    TensorFlow gives a GIF or a WebP another axis, and a palette's colours in place of its numbers.
    """
    is_png = file.startswith(_PNG)
    has_numbers = isinstance(feature, f.LabeledImage) or feature.dtype != np.uint8
    if has_numbers and (mode := _mode(file)) in _NUMBERS and (mode == "P" or not is_png):
        turn = core.require("PIL.ImageOps", "Converting images").exif_transpose
        with images.opened(file) as image:
            return np.asarray(turn(image) if feature.orient else image)
    (pixels,) = images.decode_to_shape([file], feature.shape, feature.dtype, feature.orient)
    return file if is_png or file.startswith(_JPEG) else pixels


def _mode(file: bytes) -> Any:
    """Returns Pillow's name for the kind of pixels, or None for a damaged file."""
    if file.startswith(_JPEG):
        return "RGB"
    with contextlib.suppress(images.DamagedImageError), images.opened(file) as image:
        return image.mode
    return None
