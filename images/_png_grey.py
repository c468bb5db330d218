"""Turns a colour PNG into grey as libpng 1.6.43 does for TensorFlow.

If the file states its gamma, the colours are mixed as linear light, and not as they are stored.
"""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from feedline import core

_WEIGHTS = np.array([[9797], [19234], [3737]], np.uint32)  # Rec. 601, in 15 bits.
_ONE, _SRGB = 100_000, 45_455  # A PNG stores a gamma or a coordinate in units of 1e-5.
_TOLERANCE = 5000  # Gammas count as equal if their ratio is this close to one.

# The CRC-32 of each ICC profile that libpng takes for sRGB. It ignores all other profiles.
_SRGB_PROFILES = {
    *(0x3B8772B9, 0x427EBB21, 0x306FD8AE, 0xBBEF7812),
    *(0x5D5129CE, 0x182EA552, 0xF29E526D),
}
_LONGEST_PROFILE = 1 << 16  # None of those is longer.


def mixed(colour: core.Array, rounding: int = 0) -> core.Array:
    """Returns the weighted sum of red, green and blue, as one channel."""
    return ((colour @ _WEIGHTS + rounding) >> 15).astype(colour.dtype)


def grey(colour: core.Array, file: bytes, wanted_bits: int) -> core.Array:
    """Returns one channel for the RGB values of `file`, which will be cut to `wanted_bits`."""
    depth = 8 * colour.itemsize
    gamma = _gamma(file)
    screen = _rounded(_ONE**2 / gamma)
    if not (_differs(gamma) or _differs(screen)):
        return mixed(colour, 2**14 * (depth == 16))
    # The tables for 16 bits are indexed by the highest bits only.
    stated = next((body for kind, body in _chunks(file) if kind == b"sBIT"), b"")
    valid = len(stated) == 3 + (file[25] == 6) and 0 < min(stated) <= max(stated) <= depth
    bits = max(8, min(max(stated[:3]) if valid else depth, 11 if wanted_bits < depth else depth))
    shift = depth - bits

    def table(exponent: int) -> core.Array:
        shares = np.arange(2**bits) / (2**bits - 1)
        powers = shares ** (exponent / _ONE) if _differs(exponent) else shares
        return np.asarray((2**depth - 1) * powers + 0.5, colour.dtype)

    places = colour >> shift
    light = mixed(table(screen)[places], 2**14)
    result = table(_rounded(_ONE**2 / screen))[light >> shift]
    # Pixels that are grey already skip the mixing, and take a table of their own.
    if wanted_bits < depth:
        halves = np.arange(255) * 257 + 128
        bounds = np.floor(
            65535 * (halves / 65535) ** (_rounded(gamma * screen / _ONE) / _ONE) + 0.5
        )
        plain = 257 * np.searchsorted((bounds * (2**bits - 1) + 32768) // 65535, np.arange(2**bits))
    else:
        plain = table(_rounded(_ONE**3 / gamma / screen))
    neutral = (colour == colour[..., :1]).all(axis=2, keepdims=True)
    return np.asarray(np.where(neutral, plain[places[..., :1]], result), colour.dtype)


def _rounded(value: float) -> int:
    return int(value + 0.5)


def _differs(ratio: int) -> bool:
    return abs(ratio - _ONE) > _TOLERANCE


def _chunks(file: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields the type and the body of each intact chunk before the palette and the pixels."""
    start = 8
    while (kind := file[start + 4 : start + 8]) not in (b"PLTE", b"IDAT", b""):
        end = start + 8 + int.from_bytes(file[start : start + 4])
        if zlib.crc32(file[start + 4 : end]) == int.from_bytes(file[end : end + 4]):
            yield kind, file[start + 8 : end]
        start = end + 4


def _gamma(file: bytes) -> int:
    """Returns the file's gamma. After one invalid or repeated chunk about colour, none counts."""
    gamma, seen = _ONE, set[bytes]()
    for kind, body in _chunks(file):
        if kind == b"gAMA" and len(body) == 4:
            stated = int.from_bytes(body)
            if kind in seen or not 16 <= stated <= 625_000_000:
                break
            if b"sRGB" in seen and _differs(_rounded(_SRGB * _ONE / stated)):
                continue
            gamma = stated
        elif kind == b"cHRM" and len(body) == 32:
            if kind in seen or not _white_is_a_mixture(body):
                break
        elif kind == b"iCCP":
            profile = _profile(body)
            if b"sRGB" in seen or (profile[16:20], profile[36:40]) != (b"RGB ", b"acsp"):
                break
            if zlib.crc32(profile) in _SRGB_PROFILES:
                gamma, kind = _SRGB, b"sRGB"
        elif kind == b"sRGB" and len(body) == 1:
            if kind in seen or body[0] > 3:
                break
            gamma = _SRGB
        else:
            continue
        seen.add(kind)
    return gamma


def _white_is_a_mixture(chromaticities: bytes) -> bool:
    """Whether the white point lies inside the triangle of the three primaries."""
    x, y = np.reshape(struct.unpack(">8I", chromaticities), (4, 2)).T / _ONE
    across, up = x[1:] - x[0], y[1:] - y[0]
    turns = across * np.roll(up, 1) - up * np.roll(across, 1)
    return bool((x + y <= 1 + 1e-9).all() and ((turns > 0).all() or (turns < 0).all()))


def _profile(body: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _LONGEST_PROFILE)
    except zlib.error:
        return b""
