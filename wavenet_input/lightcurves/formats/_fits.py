"""Reads FITS tables, such as the light curve files of Kepler, K2 and TESS."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats._table import Table

_FACTS = ("TICID", "KEPLERID", "OBJECT", "TELESCOP", "QUARTER")


def read_fits(path: str, content: bytes, options: ReadOptions) -> Table:
    """Returns the first table that has a column of times, or else the first."""
    fits = core.require("astropy.io.fits", "Reading FITS files")

    @contextlib.contextmanager
    def checked() -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # What matters of them comes up as an error.
                yield
        except core.FeedlineError:
            raise
        except Exception as error:  # astropy raises many kinds for a damaged header.
            raise core.DataError(
                f"{path} is a damaged or cut FITS file ({error}). Download it again."
            ) from error

    def column(number: int) -> core.Array | list[str]:
        with checked():
            return _values(path, columns[number], data.field(number))

    with checked(), fits.open(io.BytesIO(content)) as units:
        table = _table_in(path, units, (options.time_column or "TIME").upper())
        columns, data, header = list(table.columns), table.data, units[0].header
        facts = {key: header[key] for key in _FACTS if key in header}
        names = [each.name for each in columns]
        time_unit = str(table.header.get("TIMEUNIT", ""))
        stated = [str(each.unit or time_unit * (each.name.upper() == "TIME")) for each in columns]
    return Table(path, names, stated, column, facts, fits=True)


def _table_in(path: str, units: Any, time_name: str) -> Any:
    first = None
    for unit in units:
        if hasattr(unit, "columns"):
            if time_name in map(str.upper, unit.columns.names):
                return unit
            first = unit if first is None else first
    if first is None:
        raise core.DataError(f"{path} holds no table. It is cut short, or it is not a light curve.")
    return first


def _values(path: str, column: Any, values: core.Array) -> core.Array | list[str]:
    if values.ndim != 1 or values.dtype.kind == "O":
        raise core.DataError(
            f"{path}: {column.name} holds an image for each cadence, so this is a target pixel "
            "file. Give the star's light curve file."
        )
    if values.dtype.kind in "SU":
        return [*np.asarray(values).astype(str).tolist()]
    if isinstance(column.null, int) and (missing := values == column.null).any():
        return np.where(missing, np.nan, values)
    return np.asarray(values)
