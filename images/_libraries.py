"""Finds libjpeg-turbo in Pillow's wheel, and libdeflate in the wheel of imagecodecs.

Neither package exposes the functions that feedline needs, so they are looked up through an extension
module that links the library. Nothing has to be installed on the system.
"""

import base64
import functools
import zlib
from typing import NamedTuple

import numpy as np

from feedline import core
from feedline.images import _native, operations
from feedline.images._errors import NativeFault

JPEG_MODULE, DEFLATE_MODULE = "PIL._imaging", "imagecodecs._deflate"

# In the order of `Functions` in libjpeg.h, and of `DeflateFunctions` in png.h.
JPEG_FUNCTIONS = (
    *("jpeg_std_error", "jpeg_CreateDecompress", "jpeg_resync_to_restart", "jpeg_read_header"),
    *("jpeg_start_decompress", "jpeg_crop_scanline", "jpeg_skip_scanlines", "jpeg_read_scanlines"),
    *("jpeg_finish_decompress", "jpeg_destroy_decompress"),
)
DEFLATE_FUNCTIONS = (
    *("libdeflate_alloc_decompressor", "libdeflate_zlib_decompress"),
    *("libdeflate_free_decompressor", "libdeflate_crc32"),
)

# A small JPEG with subsampled colours, a box, and the CRC-32 of what TensorFlow decodes of that box.
PROBE = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDABALDA4MChAODQ4SERATGCgaGBYWGDEjJR0oOjM9PDkzODdASFxOQERXRTc4"
    "UG1RV19iZ2hnPk1xeXBkeFxlZ2P/2wBDARESEhgVGC8aGi9jQjhCY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2Nj"
    "Y2NjY2NjY2NjY2NjY2NjY2NjY2P/wAARCAAYACADASIAAhEBAxEB/8QAFwABAAMAAAAAAAAAAAAAAAAAAAEFBv/EAB4Q"
    "AQEAAQQDAQAAAAAAAAAAAAABAwIEESEkQpGx/8QAFgEBAQEAAAAAAAAAAAAAAAAAAAQF/8QAHBEAAgICAwAAAAAAAAAA"
    "AAAAAAIBEQMSIXGx/9oADAMBAAIRAxEAPwCsAAAAAABqtWy8THzPeflTn29twTROJ338BBEymiLxdmQ2RqbpfYP/2Q=="
)
PROBE_BOX, PROBE_CRC = (17, 19, 6, 9), 0x4EB3DF39


class Codecs(NamedTuple):
    """The native decoders.

    Attributes:
        handle: For `_native.run`.
        jpeg_error: Why JPEG files cannot be decoded, if they cannot.
    """

    handle: object
    jpeg_error: str | None


@functools.cache
def codecs() -> Codecs:
    """Returns the decoders. libdeflate is optional: without it, PNG files take longer to decode."""
    try:
        deflate = _addresses(DEFLATE_MODULE, DEFLATE_FUNCTIONS)
    except (ImportError, OSError, AttributeError):
        deflate = None
    try:
        handle = _native.new_codecs(_addresses(JPEG_MODULE, JPEG_FUNCTIONS), deflate)
        chain = [operations.decode(cropped=True, decoder="libjpeg"), operations.given_crop()]
        (pixels,), _ = _native.run(
            handle,
            [each[:5] for each in chain],
            (PROBE,),
            np.zeros(1, np.int64),
            np.array(PROBE_BOX),
        )
        if zlib.crc32(pixels.data) == PROBE_CRC:
            return Codecs(handle, None)
        problem = "its pixels differ from TensorFlow's"
    except core.MissingDependencyError as error:
        return Codecs(_native.new_codecs(None, deflate), str(error))
    except NativeFault as fault:
        problem = fault.args[1]
    except (ImportError, OSError, AttributeError) as error:
        problem = str(error)
    return Codecs(
        _native.new_codecs(None, deflate),
        f"Decoding JPEG images needs libjpeg-turbo, but the installed Pillow's library cannot be used "
        f"({problem}). Install Pillow's own wheel: pip install --force-reinstall --only-binary=pillow pillow",
    )


@functools.cache
def no_codecs() -> Codecs:
    """Returns an empty set of decoders, for images that are already decoded. It imports nothing."""
    return Codecs(_native.new_codecs(None, None), None)


def _addresses(module: str, functions: tuple[str, ...]) -> list[int]:
    import ctypes  # Slow to import.

    library = ctypes.CDLL(core.require(module, "Decoding JPEG images").__file__)
    return [ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in functions]
