"""Decodes and resizes images, with the same pixels as TensorFlow.

`decode`, `decode_and_crop` and `resize` take one image or a batch, and release the GIL while they work.
Decoding needs the `images` extra. To process images in a `Loader`, use the steps in
`feedline.preprocessing`, which run the same code.
"""

from feedline.images import operations
from feedline.images._errors import DamagedImageError, ImageError
from feedline.images._formats import encode_image, is_image_file
from feedline.images._functions import (
    decode,
    decode_and_crop,
    decode_image,
    decode_to_shape,
    resize,
)
from feedline.images._program import run

__all__ = [
    "DamagedImageError",
    "ImageError",
    "decode",
    "decode_and_crop",
    "decode_image",
    "encode_image",
    "resize",
]

# For feedline's other components. These are not in the reference.
__all__ += ["decode_to_shape", "is_image_file", "operations", "run"]
