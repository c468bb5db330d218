"""The options for reading light curve files."""

import dataclasses

from feedline import core, storage
from feedline.wavenet_input.lightcurves import _names, _quality


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read light curve files. An option that is `None` is detected from each file.

    Attributes:
        time_column: The column of times: its name, or its number from 1 as a string.
        flux_column: The column of fluxes or magnitudes, given in the same way. In a FITS file, the
            default is the one that lightkurve takes, such as `PDCSAP_FLUX`.
        decimal: The decimal mark, `"."` or `","`, for CSV files in which it is ambiguous.
        quality_bitmask: The quality flags that mask a row: a number, `"all"`, or lightkurve's
            `"none"`, `"default"`, `"hard"` or `"hardest"`. -1 uses the recipe's value, which is
            `"all"` in the plain recipe.
        magnitudes: Whether the flux column holds magnitudes.
        time_unit: The unit of the times, such as `"s"`, `"min"`, `"h"` or `"d"`. Times with no unit
            in their header or its comments are read as days.
        star_column: The column that identifies the star, in a file with several stars, or `"none"`.
        band_column: The column that identifies the band, in a file with several bands, or `"none"`.
        band: The only band to keep. It has no effect on files that do not name their bands.
        encoding: The encoding of text files, such as `"cp1252"` or `"utf-16"`. It is not detected:
            the default is UTF-8.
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
    encoding: str | None = None

    def __post_init__(self) -> None:
        core.check_choice("decimal", self.decimal, [".", ",", None])
        core.check_choice("magnitudes", self.magnitudes, [True, False, None])
        core.check_choice("time_unit", self.time_unit, [*_names.PER_DAY, None])
        storage.as_encoding(self.encoding)
        _quality.check(self.quality_bitmask)
