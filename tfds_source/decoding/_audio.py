"""Gives the integers that TFDS gives for the files of an Audio feature with `lazy_decode`."""

import numpy as np

from feedline import core
from feedline.core import sounds
from feedline.tfds_source import features as f

# TFDS gives samples at the width that the file stores, except that 24 bits are widened to 32.
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 24, "PCM_32": 32, "FLOAT": 32, "DOUBLE": 32}


def decode_audio(data: bytes, feature: f.Audio) -> core.Array:
    """Returns the samples of a WAV, FLAC, Ogg or MP3 file, in the feature's shape and dtype."""
    channels = feature.shape[1] if len(feature.shape) > 1 else 1
    samples, _, subtype = sounds.decode(data, allow_cut=True)  # As in TFDS.
    bits = _BITS.get(subtype, 16)
    if samples.dtype.kind == "i":
        samples = samples.astype(np.int64) << (32 - 8 * samples.itemsize)
    else:
        limit = 2 ** (bits - 1)
        scaled = np.rint(samples.astype(np.float64) * limit)
        samples = scaled.clip(-limit, limit - 1).astype(np.int64) << (32 - bits)
    if bits == 24 and feature.file_format != "flac":
        samples |= np.where(samples < 0, 0xFF, 0)  # As pydub pads them.
    elif bits != 24:
        samples >>= 32 - bits
    found = samples.shape[1]
    if found == 1:
        samples = samples.repeat(channels or 1, axis=1)
    elif channels == 1:
        samples = samples.sum(axis=1, keepdims=True) // found
    elif channels not in (None, found):
        raise core.DataError(
            f"The audio has {found} channels, but its feature declares {channels}."
        )
    if feature.shape[0] not in (None, len(samples)):
        raise core.DataError(f"The audio has {len(samples)} samples, not {feature.shape[0]}.")
    return np.array(samples if len(feature.shape) > 1 else samples[:, 0], feature.dtype)
