"""Reads the text formats that describe their own columns, IPAC and ECSV, through astropy."""

import contextlib
import re
import warnings
from typing import Any

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves.formats._cells import Cells
from feedline.wavenet_input.lightcurves.formats._table import Table

# An IPAC table has its keywords, then its names between bars, and no bars in its rows.
_IPAC = re.compile(rb"\s*(\\.*\n\s*)*+(\|.*\n\s*){1,4}+[^|\n]*(\n|$)")


def format_of(start: bytes) -> str | None:
    """Returns astropy's name for the format of a file that starts like this, or None for CSV."""
    if re.match(rb"\s*#\s*%ECSV", start):
        return "ecsv"
    return "ipac" if (found := _IPAC.match(start)) and found.end() < len(start) else None


def read_ascii(path: str, text: str, form: str) -> Table:
    """Returns the table of a file in one of those formats."""
    read = core.require("astropy.io.ascii", f"Reading {form.upper()} tables").read
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about units that astropy does not know.
            header, rows = (_ipac if form == "ipac" else _ecsv)(read, text)
            if not len(rows):
                raise ValueError("It has no rows.")
            names = header.colnames
            units = [str(header[name].unit or "") for name in names]
            keywords = header.meta.get("keywords", {}) if form == "ipac" else {}
            facts = {**header.meta, **{key: each["value"] for key, each in keywords.items()}}
            columns = [_values(rows, name) for name in names]
    except Exception as error:  # astropy and YAML raise many kinds.
        cause = " ".join(str(error).split())
        raise core.DataError(f"{path} is not a valid {form.upper()} table: {cause:.300}") from error
    facts = {str(key).upper(): value for key, value in facts.items()}
    remarks = "\n".join(re.findall(r"(?m)^[#\\].*", text))
    return Table(path, names, units, columns.__getitem__, facts, remarks)


def _ecsv(read: Any, text: str) -> tuple[Any, Any]:
    # With this key astropy would rebuild the writer's classes, and fail on lightkurve's times.
    lines = text.replace("__serialized_columns__", "serialized_columns").split("\n")
    table = read(lines, format="ecsv", guess=False)
    if "time" in table.colnames and table["time"].dtype.kind == "U":
        with contextlib.suppress(ValueError):  # A TimeSeries writes dates.
            table["time"] = core.require("astropy.time", "Reading dates").Time(table["time"]).jd
    return table, table


def _ipac(read: Any, text: str) -> tuple[Any, Any]:
    lines = [line for line in text.split("\n") if line.strip()]
    header = [line.strip() for line in lines if line.lstrip()[0] in "\\|"]
    rows = [line for line in lines if line.lstrip()[0] not in "\\|"]
    ruler = next(line for line in lines if line.lstrip()[0] == "|")
    bars = [place for place, character in enumerate(ruler) if character == "|"]
    outside = (row[bars[-1] :] + "".join(row[bar : bar + 1] for bar in bars) for row in rows)
    if not bars[0] and not any(map(str.strip, outside)):
        table = read(header + rows, format="ipac", guess=False)
        return table, table
    # astropy would cut off the digits that stand under a bar, so these rows are split at spaces.
    table = read(header, format="ipac", guess=False)
    nulls = [line for line in header if line[0] == "|"][3:4] or ["|null" * len(table.colnames)]
    fill = [(n.strip(), "0", name) for n, name in zip(nulls[0].split("|")[1:], table.colnames)]  # noqa: B905
    options = {"names": table.colnames, "fill_values": fill, "guess": False}
    return table, read(rows, format="no_header", fast_reader=False, **options)


def _values(table: Any, name: str) -> core.Array | Cells:
    values, missing = np.asarray(table[name]), np.ma.getmaskarray(table[name])
    if f"{name}.mask" in table.colnames:
        missing = missing | np.asarray(table[f"{name}.mask"], bool)
    if values.ndim == 1 and values.dtype.kind in "fb":
        return np.where(missing, np.nan, values)
    # As floats with NaN for the missing ones, ids of 19 digits would be rounded. Text keeps them.
    cells = zip(values.tolist(), missing.reshape(len(values), -1)[:, 0], strict=True)
    return Cells.of(["" if absent else str(value) for value, absent in cells])
