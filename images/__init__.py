"""Decodes and resizes images, with the same pixels as TensorFlow.

`decode`, `decode_and_crop` and `resize` take one image or a batch, and release the GIL while they work.
Decoding needs the `images` extra. To process images in a `Loader`, use the steps in
`feedline.preprocessing`, which run the same code.
"""

from feedline.images import edits as edits
from feedline.images import operations as operations
from feedline.images._errors import DamagedImageError, ImageError
from feedline.images._formats import class_numbers as class_numbers
from feedline.images._formats import encode_image
from feedline.images._formats import is_image_file as is_image_file
from feedline.images._formats import opened as opened
from feedline.images._formats import orientation as orientation
from feedline.images._formats import size_of as size_of
from feedline.images._functions import decode, decode_and_crop, decode_image, resize
from feedline.images._functions import decode_to_shape as decode_to_shape
from feedline.images._program import run as run
from feedline.images._video import Video as Video

__all__ = [
    "DamagedImageError",
    "ImageError",
    "decode",
    "decode_and_crop",
    "decode_image",
    "encode_image",
    "resize",
]
