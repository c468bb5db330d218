"""Converting light curves: the time for a row of CSV, FITS files against lightkurve, and memory."""

import concurrent.futures
import contextlib
import functools
import importlib
import math
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure, wavenet_input
from feedline.tools.workloads import harness

_ROWS = 4400  # The rows in one Kepler quarter.
_CSV_FILES, _FITS_STARS, _QUARTERS = 200, 40, 4

_ZTF = (
    "oid,expid,hjd,mjd,mag,magerr,catflags,filtercode,ra,dec,chi,sharp,filefracday,field,ccdid,qid,"
    "limitmag,magzp,magzprms,clrcoeff,clrcounc,exptime,airmass,programid"
)
_ZTF_REST = (
    "298.0025131,29.8714629,0.657,-0.019,20180325503762,686,0x9,2,20.59,26.2231,0.0301,0.1134,"
    "1.52e-05,30,1.231,1"
)

# The columns of a Kepler file, of which these are float64 and int32, and the rest float32.
_KEPLER = (
    "TIME TIMECORR CADENCENO SAP_FLUX SAP_FLUX_ERR SAP_BKG SAP_BKG_ERR PDCSAP_FLUX PDCSAP_FLUX_ERR "
    "SAP_QUALITY PSF_CENTR1 PSF_CENTR1_ERR PSF_CENTR2 PSF_CENTR2_ERR MOM_CENTR1 MOM_CENTR1_ERR "
    "MOM_CENTR2 MOM_CENTR2_ERR POS_CORR1 POS_CORR2"
)
_FORMATS = dict.fromkeys(["TIME", "PSF_CENTR1", "PSF_CENTR2", "MOM_CENTR1", "MOM_CENTR2"], "D")
_FORMATS |= {"CADENCENO": "J", "SAP_QUALITY": "J"}

_CONVERSION = """
import sys
from feedline import core, wavenet_input
wavenet_input.convert_light_curves(sys.argv[1], sys.argv[2], workers=core.usable_cpus())
"""


def _write_fits(path: str, star: int, quarter: int) -> None:
    """Writes a quarter with the columns and about the header of Kepler's files."""
    fits, rng = importlib.import_module("astropy.io.fits"), np.random.default_rng([star, quarter])
    numbers = 1105 + (_ROWS + 100) * quarter + np.arange(_ROWS)
    values = {
        "TIME": np.where(rng.random(_ROWS) < 0.02, np.nan, 108.9 + 0.0204336 * numbers),
        "CADENCENO": numbers,
        "PDCSAP_FLUX": np.where(rng.random(_ROWS) < 0.02, np.nan, rng.normal(4e4, 12, _ROWS)),
        "SAP_QUALITY": (rng.random(_ROWS) < 0.1) << rng.integers(0, 21, _ROWS),
    }
    primary = fits.PrimaryHDU()
    primary.header.update(TELESCOP="Kepler", CREATOR="FluxExporter2PipelineModule", KEPLERID=star)
    primary.header.update(MISSION="Kepler", OBJECT=f"KIC {star}", QUARTER=quarter)
    primary.header.update({f"STAR{n}": n / 7 for n in range(45)})
    table = fits.BinTableHDU.from_columns(
        [
            fits.Column(name, _FORMATS.get(name, "E"), array=values.get(name, np.ones(_ROWS)))
            for name in _KEPLER.split()
        ],
        name="LIGHTCURVE",
    )
    table.header.update({f"TDISP{n}": "E14.7" for n in range(4, 10)})
    table.header.update({"BJDREFI": 2454833, **{f"FACT{n}": n / 7 for n in range(90)}})
    fits.HDUList([primary, table, fits.ImageHDU(np.ones((6, 6), np.int32))]).writeto(path)


def _narrow(star: int) -> Iterator[str]:
    rng = np.random.default_rng(star)
    yield "time,flux,flux_err,quality\n"
    flags = 128 * (rng.random(_ROWS) < 0.05)
    for n, (flux, flag) in enumerate(zip(rng.normal(4e4, 12, _ROWS).tolist(), flags, strict=True)):
        yield f"{131.5 + 0.0204336 * n:.8f},{'' if n % 50 == 7 else f'{flux:.4f}'},5.2341,{flag}\n"


def _wide(star: int) -> Iterator[str]:
    rng = np.random.default_rng(star)
    yield f"{_ZTF}\n"
    days = 58200 + np.cumsum(rng.uniform(0.2, 0.6, _ROWS))
    for n, (day, mag) in enumerate(zip(days, rng.normal(15, 0.1, _ROWS), strict=True)):
        start = f"{2 * star + n % 2},{44850376 + n},{day + 2400000.5:.7f},{day:.7f}"
        yield f"{start},{mag:.6f},0.0123,0,z{'gr'[n % 2]},{_ZTF_REST}\n"


def _csv_folder(folder: str, lines: Callable[[int], Iterator[str]], files: int) -> str:
    """Writes ten different files, and copies of them."""
    os.makedirs(folder)
    texts = ["".join(lines(star)) for star in range(10)]
    for star in range(files):
        # The ids in the rows must differ from file to file.
        text = texts[star % 10]
        if lines is _wide:
            text = text.replace("\n", f"\n{star + 1}000").removesuffix(f"{star + 1}000")
        with open(os.path.join(folder, f"star{star}.csv"), "w") as file:
            file.write(text)
    return folder


def _with_lightkurve(paths: list[str]) -> int:
    """Reads one star's quarters and joins them. It fills no gaps, and writes nothing."""
    library = importlib.import_module("lightkurve")
    # Its reader for Kepler does not open each file a second time, as `lightkurve.read` does.
    curves = [library.io.kepler.read_kepler_lightcurve(path) for path in paths]
    flux = [curve.flux.value / np.nanmedian(curve.flux.value) - 1 for curve in curves]
    return len(paths) if len(np.concatenate(flux)) else 0


def _fits(folder: str, count: int, rounds: int) -> measure.Comparison:
    os.makedirs(files := os.path.join(folder, "fits"))
    stars = [[f"{files}/kplr{s}-{q}.fits" for q in range(_QUARTERS)] for s in range(count)]
    for star, paths in enumerate(stars):
        for quarter, path in enumerate(paths):
            _write_fits(path, star, quarter)
    options, output = wavenet_input.ReadOptions(quality_bitmask="default"), f"{folder}/out/fits"
    contenders = [
        measure.Contender(
            "feedline", lambda: wavenet_input.convert_light_curves([files], output, options).files
        )
    ]
    with contextlib.ExitStack() as stack:
        if harness.installed("lightkurve"):
            # The warm-up round starts its processes, while feedline starts its own in every round.
            pool: Any = concurrent.futures.ProcessPoolExecutor(
                core.usable_cpus(), multiprocessing.get_context("spawn")
            )
            run = functools.partial(stack.enter_context(pool).map, _with_lightkurve, stars)
            contenders += [measure.Contender("lightkurve, all cores", lambda: sum(run()), target=3)]
        title = f"Converting {count * _QUARTERS} of Kepler's quarters"
        return harness.compare(title, contenders, "files", rounds)


def _time_of_a_row(files: str, output: str, rounds: int, workers: int | None) -> float:
    convert = functools.partial(wavenet_input.convert_light_curves, files, output, workers=workers)
    return 1e6 / harness.timings(lambda: convert().rows, rounds=rounds)[0].rate


def measure_all(scale: float) -> harness.Results:
    """Yields every result. `scale` multiplies the number of files."""
    rounds, files = min(harness.ROUNDS.value, 3), math.ceil(scale * _CSV_FILES)
    folder = os.path.join(harness.DATA_DIR.value, "light_curves")
    shutil.rmtree(folder, ignore_errors=True)
    output = f"{folder}/out/csv"
    for lines, columns in ((_narrow, 4), (_wide, 24)):
        path = _csv_folder(f"{folder}/{columns}", lines, files)
        title = f"Converting a row of CSV with {columns} columns"
        yield measure.Figure(title, _time_of_a_row(path, output, rounds, None), "us", 3)
        yield measure.Figure("  on one core", _time_of_a_row(path, output, rounds, 0), "us")
    paths = [f"{folder}/4", _csv_folder(f"{folder}/many", _narrow, 10 * files)]
    small, large = (harness.peak_memory(_CONVERSION, path, output) for path in paths)
    yield measure.Figure(f"Memory of all processes, converting {files} stars", small, "MB")
    yield measure.Figure("  with ten times the stars", large, "MB", round(1.2 * small))
    if harness.installed("astropy"):
        yield _fits(folder, math.ceil(scale * _FITS_STARS), rounds)
