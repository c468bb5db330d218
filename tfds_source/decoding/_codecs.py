"""Decodes the leaves that are stored as bytes: images, audio files and encoded tensors."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core, images, records
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _audio, _columns
from feedline.tfds_source.decoding._columns import RowError

# A tf.Example, like any protobuf message, cannot hold more than this uncompressed either.
MOST_UNPACKED_BYTES = 2**31


def decode(feature: f.Feature, parts: Sequence[core.Array]) -> Any:
    """Returns the values of a leaf from its stored parts, each of which has a row for each value.

    Raises:
        RowError: with the number of the value that cannot be decoded.
    """
    blobs = parts[0].tolist()
    if isinstance(feature, f.Image):
        return _decode_images(feature, blobs)
    assert isinstance(feature, f.Tensor)
    shapes = parts[1].tolist() if len(parts) > 1 else None
    if isinstance(feature, f.Audio) and feature.lazy_decode:
        arrays = _each(lambda i: _audio.decode_audio(blobs[i], feature), len(blobs))
    else:
        arrays = _each(lambda i: _tensor(feature, blobs[i], shapes and shapes[i]), len(blobs))
    if None in feature.shape[1:]:
        return core.object_array([np.array(array) for array in arrays])
    if None in feature.shape:
        values = np.concatenate([np.empty((0, *feature.shape[1:]), feature.dtype), *arrays])
        return core.Ragged.from_row_lengths(values, [len(array) for array in arrays])
    return np.array(arrays, feature.dtype).reshape(len(arrays), *feature.shape)


def decode_numbers(feature: f.Feature, parts: Sequence[core.Array]) -> core.Array:
    """The same for a tensor of known shape with no encoding, whose values are pieces of its stored list."""
    spec, (pieces,) = records.Fixed(feature.dtype, feature.shape), parts
    arrays = _each(lambda i: records.numbers_in(pieces[i], spec), len(pieces))
    return np.array(arrays, feature.dtype).reshape(len(arrays), *feature.shape)


def _each(function: Callable[[int], core.Array], count: int) -> list[core.Array]:
    results = []
    try:
        for index in range(count):
            results.append(function(index))
    except core.DataError as error:
        raise RowError(index, str(error).rstrip(".")) from error
    return results


def _decode_images(feature: f.Image, blobs: list[bytes]) -> core.Array:
    try:
        return images.decode_to_shape(blobs, feature.shape, feature.dtype, feature.orient)
    except images.ImageError as error:
        raise RowError(error.row, error.problem.rstrip(".")) from error


def _tensor(feature: f.Tensor, blob: bytes, stored_shape: list[int] | None) -> core.Array:
    """Returns a read-only view of one encoded tensor."""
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
    too_large = core.DataError(
        f"it unpacks to more than {min(limit, MOST_UNPACKED_BYTES):,} bytes, "
        + (
            "the limit for one tensor"
            if limit >= MOST_UNPACKED_BYTES
            else "the size that its shape implies"
        )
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
