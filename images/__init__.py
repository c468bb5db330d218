"""Image codecs and pixel kernels, with the pixels that TensorFlow gives."""

from feedline.images._codecs import (
    check_size,
    decode_image,
    decode_to_shape,
    encode_image,
    is_image_file,
)

__all__ = ["check_size", "decode_image", "decode_to_shape", "encode_image", "is_image_file"]
