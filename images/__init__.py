"""Image codecs and pixel kernels, with the pixels that TensorFlow gives."""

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
    "decode_to_shape",
    "encode_image",
    "is_image_file",
    "operations",
    "resize",
    "run",
]
