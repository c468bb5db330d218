"""What a light curve's file holds, whatever its format."""

import dataclasses
import os
import re

from feedline import core

# The catalogue that each prefix of a name stands for.
_CATALOGUES = {
    "kplr": "KIC",
    "kic": "KIC",
    "kid": "KIC",
    "ktwo": "EPIC",
    "epic": "EPIC",
    "tic": "TIC",
}
_NAMED = re.compile(rf"(?<![a-z])({'|'.join(_CATALOGUES)})[ _-]*(\d+)", re.IGNORECASE)
_TESS_FILE = re.compile(r"tess\d+-s\d+-(\d{16})-", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read the files.

    Attributes:
        time_column: Its name, or in a CSV file its number from 1. If None, it is recognised.
        flux_column: Likewise. In a FITS file, None is PDCSAP_FLUX where there is one.
        decimal: "." or ",", for a CSV file that does not show which it uses.
        quality_bitmask: The quality flags that mask a cadence. By default, all.
    """

    time_column: str | None = None
    flux_column: str | None = None
    decimal: str | None = None
    quality_bitmask: int = -1

    def __post_init__(self) -> None:
        core.check_choice("decimal", self.decimal, [".", ",", None])
        core.as_integer("quality_bitmask", self.quality_bitmask, -1, 2**63 - 1)


@dataclasses.dataclass(frozen=True)
class Segment:
    """One star's part of one file, such as a quarter or a sector.

    Attributes:
        path: The file.
        star: The catalogue, which may be "", and the star's number in it. None if it is not known.
        time: In days, as float64. NaN where it is missing.
        flux: As float64, not normalised.
        flagged: Which cadences the file marks as bad.
    """

    path: str
    star: tuple[str, int] | None
    time: core.Array
    flux: core.Array
    flagged: core.Array


def flux_of(magnitudes: core.Array) -> core.Array:
    """Returns the flux that these magnitudes stand for, in an arbitrary unit."""
    return 10 ** (-0.4 * magnitudes)


def star_in(text: str) -> tuple[str, int] | None:
    """Returns the star that a name such as "KIC 11442793", or an archive's file name, stands for."""
    name = os.path.basename(text)
    if named := _NAMED.search(name):
        return _CATALOGUES[named[1].lower()], int(named[2])
    return ("TIC", int(tess[1])) if (tess := _TESS_FILE.search(name)) else None
