"""What a user can say about the files."""

import dataclasses

from feedline import core
from feedline.wavenet_input.lightcurves import _names, _quality


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read the files. What is None is worked out from each file.

    Attributes:
        time_column: Its name, or its number from 1.
        flux_column: Likewise. In a FITS file, None is PDCSAP_FLUX where there is one.
        decimal: "." or ",", for a CSV file that does not show which it uses.
        quality_bitmask: The quality flags that mask a cadence: a number, "all", or lightkurve's
            "none", "default", "hard" or "hardest". -1 leaves it to the recipe, and so means all
            unless the recipe says otherwise.
        magnitudes: Whether the flux column holds magnitudes.
        time_unit: Such as "s", "min", "h" or "d". Times with no unit in their header are days.
        star_column: The column that tells the stars of a file apart.
        band_column: The column that tells its bands apart.
        band: The only band to keep, in files that name their bands.
    """

    time_column: str | None = None
    flux_column: str | None = None
    decimal: str | None = None
    quality_bitmask: int | str = -1
    magnitudes: bool | None = None
    time_unit: str | None = None
    star_column: str | None = None
    band_column: str | None = None
    band: str | None = None

    def __post_init__(self) -> None:
        core.check_choice("decimal", self.decimal, [".", ",", None])
        core.check_choice("magnitudes", self.magnitudes, [True, False, None])
        core.check_choice("time_unit", self.time_unit, [*_names.PER_DAY, None])
        _quality.check(self.quality_bitmask)
