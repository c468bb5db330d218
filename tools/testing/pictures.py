"""Seeded images, and files of them in the forms that a dataset such as ImageNet holds."""

import importlib
import io
from typing import Any

import numpy as np

from feedline import core

# The mode and the options of each kind of JPEG.
JPEGS: dict[str, tuple[str, dict[str, Any]]] = {
    "4:2:0": ("RGB", {"subsampling": "4:2:0", "quality": 90}),
    "4:2:2": ("RGB", {"subsampling": "4:2:2"}),
    "4:4:4": ("RGB", {"subsampling": "4:4:4", "quality": 97}),
    "progressive": ("RGB", {"subsampling": "4:2:0", "progressive": True}),
    "restarts": ("RGB", {"subsampling": "4:2:0", "restart_marker_blocks": 3}),
    "grey": ("L", {}),
    "CMYK": ("CMYK", {}),
}


def picture(height: int, width: int, channels: int = 4, dtype: Any = np.uint8) -> core.Array:
    """Half smooth and half noise, so that rounding and clipping both show."""
    rng = np.random.default_rng(height * width)
    ramp = np.add.outer(np.arange(height) * 3, np.arange(width) * 5)[..., None] * rng.random(
        channels
    )
    noise = rng.integers(np.iinfo(dtype).max, size=(height, width, channels))
    return np.where(np.arange(width)[:, None] < width / 2, ramp.astype(int), noise).astype(dtype)


def saved(mode: str, kind: str, size: tuple[int, int] = (37, 29), **options: Any) -> bytes:
    """Returns a picture as Pillow saves it."""
    file = io.BytesIO()
    image = importlib.import_module("PIL.Image").fromarray(picture(*size))
    (image if "A" in mode else image.convert("RGB")).convert(mode).save(file, kind, **options)
    return file.getvalue()


def jpeg(kind: str, size: tuple[int, int]) -> bytes:
    """Returns a picture as one of `JPEGS`."""
    mode, options = JPEGS[kind]
    return saved(mode, "JPEG", size, **options)
