"""Draws boxes and masks on RGB images of uint8, in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline import core

BOX_COLOUR = (0, 255, 0)
_HUES = np.array([97, 173, 59])  # A mask's number times these, modulo 256, is its colour.


def tint(image: core.Array, mask: core.Array, first_hue: int = 0) -> None:
    """Gives each number of a mask but 0 its own colour. The mask is stretched to the image."""
    ys, xs = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(image.shape[:2], mask.shape, strict=True)
    )
    ids = mask[np.ix_(ys, xs)].astype(np.int64)
    colours = (ids[ids != 0, None] + first_hue) * _HUES % 256
    image[ids != 0] = (image[ids != 0] + colours) // 2


def outline(image: core.Array, boxes: Iterable[Any], width: int = 1) -> None:
    """Draws boxes that are ymin, xmin, ymax and xmax, as fractions of the image."""
    size = np.array(image.shape[:2])
    for box in boxes:
        if box[0] < box[2] and box[1] < box[3]:  # Else it is padding.
            corners = np.reshape(box, (2, 2)) * size - [[0], [0.5]]
            (top, left), (bottom, right) = corners.clip(0, size - 1).astype(int)
            inner = image[top : bottom + 1, left : right + 1]
            inner[:width] = inner[-width:] = inner[:, :width] = inner[:, -width:] = BOX_COLOUR
