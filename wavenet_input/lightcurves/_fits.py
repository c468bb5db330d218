"""Reads the light curve files of Kepler, K2 and TESS."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._segment import ReadOptions, Segment, flux_of, star_in

_FLUX = ("PDCSAP_FLUX", "FLUX", "KSPSAP_FLUX", "SAP_FLUX")
_QUALITY = ("SAP_QUALITY", "QUALITY")


def read_fits(path: str, content: bytes, options: ReadOptions) -> Segment:
    """Returns the first table of a FITS file that has a column of times."""
    fits = core.require("astropy.io.fits", "Reading FITS files")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # What matters of them comes up as an error.
            with fits.open(io.BytesIO(content), lazy_load_hdus=False) as units:
                return _segment(path, units, options)
    except core.FeedlineError:
        raise
    except (OSError, ValueError, TypeError, LookupError, fits.VerifyError) as error:
        raise core.DataError(
            f"{path} is a damaged or cut FITS file ({error}). Download it again."
        ) from error


def _segment(path: str, units: Any, options: ReadOptions) -> Segment:
    tables = [unit for unit in units if hasattr(unit, "columns")]
    if not tables:
        raise core.DataError(f"{path} holds no table. It is cut short, or it is not a light curve.")
    time_names = [options.time_column or "TIME"]
    table = next((each for each in tables if _find(each, time_names)), tables[0])

    def column(what: str, names: Sequence[str]) -> core.Array:
        name = _find(table, names)
        if name is None:
            hint = core.did_you_mean(names[0].upper(), table.columns.names)
            raise core.DataError(f"{path} has no {what} column {names[0]!r}. {hint}")
        if table.data[name].ndim != 1:
            raise core.DataError(
                f"{path}: {name} holds an image for each cadence, so this is a target pixel file. "
                "Give the star's light curve file."
            )
        return np.array(table.data[name], np.float64)

    time = column("time", time_names)
    flux = column("flux", [options.flux_column] if options.flux_column else _FLUX)
    chosen = table.columns[_find(table, [options.flux_column] if options.flux_column else _FLUX)]
    if (chosen.unit or "").lower() == "mag" or chosen.name.upper().endswith("MAG"):
        flux = flux_of(flux)
    flagged = np.zeros(len(time), bool)
    if quality := _find(table, _QUALITY):
        flagged = table.data[quality].astype(np.int64) & options.quality_bitmask != 0
    return Segment(path, _star(units[0].header) or star_in(path), time, flux, flagged)


def _find(table: Any, wanted: Sequence[str]) -> str | None:
    names = {name.upper(): name for name in table.columns.names}
    return next((names[name.upper()] for name in wanted if name.upper() in names), None)


def _star(header: Any) -> tuple[str, int] | None:
    if isinstance(header.get("TICID"), int):
        return "TIC", header["TICID"]
    if isinstance(header.get("KEPLERID"), int):
        # K2's files keep their EPIC number under Kepler's keyword.
        return "EPIC" if header["KEPLERID"] > 200_000_000 else "KIC", header["KEPLERID"]
    return star_in(str(header.get("OBJECT", "")))
