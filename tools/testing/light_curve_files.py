"""Writes light curve files, and converts them."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from feedline import records
from feedline.wavenet_input import Conversion, ReadOptions, convert_light_curves


def write_fits(path: Path, header: dict[str, Any], **columns: Any) -> Path:
    """Writes a binary table with astropy. TIME is float64, and other floats are float32."""
    fits = importlib.import_module("astropy.io.fits")
    primary = fits.PrimaryHDU()
    primary.header.update(header)
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    forms = {k: "D" if k == "TIME" else "E" if "FLUX" in k else "J" for k in arrays}
    table = fits.BinTableHDU.from_columns(
        [fits.Column(k, forms[k], array=arrays[k]) for k in arrays]
    )
    fits.HDUList([primary, table]).writeto(path)
    return path


def converted(folder: Path, *files: Any, **settings: Any) -> tuple[list[Any], Conversion]:
    """Returns the records of some files, and the summary. A `str` stands for a file of that text.

    The settings are those of `ReadOptions` and of `convert_light_curves`.
    """
    paths = []
    for number, file in enumerate(files):
        paths.append(folder / f"{'abcdefgh'[number]}.csv" if isinstance(file, str) else file)
        if isinstance(file, str):
            paths[-1].write_text(file)
    options = {name: settings.pop(name) for name in vars(ReadOptions()) if name in settings}
    done = convert_light_curves(paths, folder / "out" / "lc", ReadOptions(**options), **settings)
    return records.head(done.paths, 9999), done
