"""Decodes sound files with libsndfile, and reads their lengths from their headers."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline.core._errors import DamagedDataError, DataError
from feedline.core._extras import require
from feedline.core._leaves import Array

MOST_SAMPLES = 2**29

# The usual header of mono 16-bit speech. Through libsndfile, log-mels of a second take a quarter longer.
_PLAIN_WAV = re.compile(
    rb"RIFF....WAVEfmt \x10\0\0\0\x01\0\x01\0(...\0)....\x02\0\x10\0data(....)", re.S
)

# libsndfile reads a file that is cut short without an error, and says so only in its log.
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)")
_NO_END = re.compile(r"(lacks|without) an end-of-stream", re.IGNORECASE)
_UNKNOWN_SIZE = 0x7F000000  # Or more. A program that writes to a pipe puts it in the header.

# Without this tag, the length of an MP3 is an estimate from its first frame.
_MP3_LENGTH = re.compile(rb"\0\0(Xing|Info)\0\0\0")
_LARGEST_MP3_FRAME = 1441


class Sound(NamedTuple):
    """A decoded file."""

    samples: Array  # Of shape [length, channels]. Integers span their dtype's range.
    rate: int
    subtype: str  # How the file stores them, such as "PCM_24".


def decode(data: bytes, allow_cut: bool = False) -> Sound:
    """Decodes a file. One that ends before its header says is damaged, unless `allow_cut` is true."""
    if plain := _PLAIN_WAV.match(data):
        rate, size = (int.from_bytes(field, "little") for field in plain.groups())
        if rate and size == len(data) - plain.end() <= MOST_SAMPLES:
            samples = np.frombuffer(data, "<i2", size // 2, plain.end())
            return Sound(samples[:, None], rate, "PCM_16")
    with _opened(stream := io.BytesIO(data)) as file:
        subtype = file.subtype
        other = "int32" if subtype.startswith("PCM") else "float32"
        dtype = {"PCM_16": "int16", "DOUBLE": "float64"}.get(subtype, other)
        samples = file.read(file.frames, dtype, always_2d=True)
        if not allow_cut:
            _check_whole(file, len(samples), data, stream.tell())
        return Sound(samples, file.samplerate, subtype)


def header(stream: BinaryIO) -> tuple[int, int]:
    """Returns the number of samples that a file states, and their rate."""
    with _opened(stream) as file:
        return file.frames, file.samplerate


@contextlib.contextmanager
def _opened(stream: BinaryIO) -> Iterator[Any]:
    soundfile = require("soundfile", "Decoding audio files")
    try:
        with soundfile.SoundFile(stream) as file:
            if file.frames * file.channels > MOST_SAMPLES:
                raise DamagedDataError(
                    f"The audio file states no length, or more than {MOST_SAMPLES:,} samples."
                )
            yield file
    except soundfile.LibsndfileError as error:
        stream.seek(0)
        if (start := stream.read(8))[4:] == b"ftyp":  # No damage, so it must not be skipped.
            raise DataError("M4A audio cannot be decoded. Convert the files to FLAC.") from error
        problem = error.error_string if start else "It is empty."
        raise DamagedDataError(f"The audio file cannot be decoded: {problem}") from error


def _check_whole(file: Any, count: int, data: bytes, position: int) -> None:
    """Raises unless the `count` samples, which were read up to `position`, are the whole sound."""
    log, is_mp3 = file.extra_info, file.format == "MP3"
    sizes = _WRONG_SIZE.findall(log) if "should" in log else ()
    if (
        any(int(found) < int(stated) < _UNKNOWN_SIZE for stated, found in sizes)
        or (file.format == "OGG" and _NO_END.search(log))
        or (count < file.frames and (not is_mp3 or _MP3_LENGTH.search(data)))
    ):
        raise DamagedDataError(
            f"The audio file is cut short after {count:,} samples. To use those, pass allow_cut=True."
        )
    if is_mp3 and len(data) - position > 2 * _LARGEST_MP3_FRAME and data[position] == 0xFF:
        raise DamagedDataError(
            f"The MP3 file does not state its whole length, so only {count:,} samples can be read. "
            "Convert it to FLAC, or pass allow_cut=True."
        )
