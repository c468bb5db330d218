"""Decodes the audio files of an Audio feature with `lazy_decode`."""

import io

import numpy as np

from feedline import core
from feedline.tfds_source import features as f

_MOST_SAMPLES = 2**29

# TFDS gives samples at the width that the file stores, except that 24 bits are widened to 32.
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 24, "PCM_32": 32, "FLOAT": 32, "DOUBLE": 32}


def decode_audio(data: bytes, feature: f.Audio) -> core.Array:
    """Returns the samples of a WAV, FLAC, Ogg or MP3 file, in the feature's shape and dtype."""
    soundfile = core.require("soundfile", "Decoding audio files")
    channels = feature.shape[1] if len(feature.shape) > 1 else 1
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            if file.frames * file.channels > _MOST_SAMPLES:
                raise core.DataError(f"The audio has more than {_MOST_SAMPLES:,} samples.")
            bits = _BITS.get(file.subtype, 16)
            if file.subtype.startswith("PCM"):
                samples = file.read(dtype="int32", always_2d=True).astype(np.int64)
            else:  # libsndfile would not scale, or not clip, these.
                scaled = np.rint(file.read(always_2d=True) * 2.0 ** (bits - 1))
                limit = 2 ** (bits - 1)
                samples = scaled.clip(-limit, limit - 1).astype(np.int64) << (32 - bits)
    except soundfile.SoundFileError as error:
        raise core.DataError(f"The audio file cannot be decoded: {error}") from error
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
