"""Decodes the leaves that are stored as bytes: images, audio files and encoded tensors."""

import math
import zlib
from typing import Any

import numpy as np

from feedline import core, images, records
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _audio, _columns
from feedline.tfds_source.decoding._columns import RowError

# A tf.Example, like any protobuf message, cannot hold more than this uncompressed either.
MOST_UNPACKED_BYTES = 2**31


def decode(feature: f.Feature, blobs: core.Array, shapes: core.Array | None = None) -> Any:
    """Returns a row for each of `blobs`. For a tensor with no encoding, they are pieces of its list.

    Raises:
        RowError: with the number of the value that cannot be decoded.
    """
    if isinstance(feature, f.Image):
        try:
            return images.decode_to_shape(
                blobs.tolist(), feature.shape, feature.dtype, feature.orient
            )
        except images.ImageError as error:
            raise RowError(error.row, error.problem.rstrip(".")) from error
    assert isinstance(feature, f.Tensor)
    arrays: list[core.Array] = []
    try:
        for row, blob in enumerate(blobs.tolist()):
            arrays.append(_array(feature, blob, None if shapes is None else shapes[row].tolist()))
    except core.DataError as error:
        raise RowError(len(arrays), str(error).rstrip(".")) from error
    if None in feature.shape[1:]:
        return core.object_array([np.array(array) for array in arrays])
    if None in feature.shape:
        values = np.concatenate([np.empty((0, *feature.shape[1:]), feature.dtype), *arrays])
        return core.Ragged.from_row_lengths(values, [len(array) for array in arrays])
    return np.array(arrays, feature.dtype).reshape(len(arrays), *feature.shape)


def _array(feature: f.Tensor, blob: bytes, stored_shape: list[int] | None) -> core.Array:
    """Returns one value, which may be a read-only view of `blob`."""
    if isinstance(feature, f.Audio) and feature.lazy_decode:
        return _audio.decode_audio(blob, feature)
    if feature.encoding == "none":
        return records.numbers_in(blob, feature.dtype).reshape(feature.shape)
    shape: f.Shape = feature.shape
    if stored_shape is not None:
        pairs = zip(feature.shape, stored_shape, strict=True)
        if any(size < 0 or known not in (None, size) for known, size in pairs):
            raise core.DataError(f"its stored shape {stored_shape} does not fit {feature.shape}")
        shape = tuple(stored_shape)
    itemsize = feature.dtype.itemsize
    if feature.encoding == "zlib":
        expected = None if None in shape else math.prod(_columns.filled(shape, 0)) * itemsize
        blob = _inflate(blob, expected)
    exact = _columns.filled(shape, len(blob) // itemsize)
    if math.prod(exact) * itemsize != len(blob):
        raise core.DataError(f"its {len(blob)} bytes do not fit {feature.dtype} of shape {shape}")
    return np.frombuffer(blob, feature.dtype).reshape(exact)


def _inflate(blob: bytes, expected: int | None) -> bytes:
    limit = MOST_UNPACKED_BYTES if expected is None else expected
    is_capped = limit >= MOST_UNPACKED_BYTES
    reason = "the limit for one tensor" if is_capped else "the size that its shape implies"
    too_large = core.DataError(
        f"it unpacks to more than {min(limit, MOST_UNPACKED_BYTES):,} bytes, {reason}"
    )
    if limit > MOST_UNPACKED_BYTES:
        raise too_large
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(blob, limit + 1)
    except zlib.error as error:
        raise core.DataError(f"its zlib stream is corrupt ({error})") from None
    if len(data) > limit:
        raise too_large
    if not inflater.eof:
        raise core.DataError("its zlib stream is cut short")
    return data
