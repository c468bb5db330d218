"""The quality flags that lightkurve's names stand for, in each mission."""

from feedline import core


def _bits(*numbers: int) -> int:
    return sum(1 << (number - 1) for number in numbers)


# The bits count from 1, as in the missions' manuals. K2 has Kepler's.
_KEPLER = _bits(1, 2, 3, 4, 6, 9, 15, 17, 21)
_TESS = _bits(1, 2, 3, 4, 5, 6, 8, 10, 15)
_OF_MISSIONS = {
    "Kepler": {
        "default": _KEPLER,
        "hard": _KEPLER | _bits(8, 11, 14, 20),
        "hardest": _bits(*range(1, 10), *range(11, 22)),
    },
    "TESS": {
        "default": _TESS,
        "hard": _TESS | _bits(7, 11, 12, 13),
        "hardest": _bits(*range(1, 17)),
    },
    # Bit 16 marks an exposure that clouds or the Moon have spoilt.
    "ZTF": {"default": _bits(16), "hard": -1},
}
_OF_ANY = {"none": 0, "hardest": -1, "all": -1}

NAMES = ("none", "default", "hard", "hardest", "all")


def check(bitmask: int | str) -> None:
    """Requires a number or one of the names."""
    if isinstance(bitmask, str):
        core.check_choice("quality_bitmask, unless it is a number,", bitmask, NAMES)
    else:
        core.as_integer("quality_bitmask", bitmask, -1, 2**63 - 1)


def bits_of(path: str, bitmask: int | str, mission: str | None) -> int:
    """Returns the bits that mask a cadence of this mission."""
    if not isinstance(bitmask, str):
        return bitmask
    named = _OF_ANY | _OF_MISSIONS.get(mission or "", {})
    if bitmask not in named:
        raise core.DataError(
            f"{path} does not show whether it is from Kepler, K2, TESS or ZTF, so the flags that "
            f"{bitmask!r} stands for are not known. Give --quality_bitmask as a number."
        )
    return named[bitmask]
