"""Converting light curves: the time for a row of CSV, FITS files against lightkurve, and memory."""

import functools
import math
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from feedline import core, measure
from feedline.tools.workloads import harness
from feedline.wavenet_input import ReadOptions, convert_light_curves

fits, lightkurve = map(harness.Module, ["astropy.io.fits", "lightkurve"])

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
    rng = np.random.default_rng([star, quarter])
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
    columns = [
        fits.Column(name, _FORMATS.get(name, "E"), array=values.get(name, np.ones(_ROWS)))
        for name in _KEPLER.split()
    ]
    table = fits.BinTableHDU.from_columns(columns, name="LIGHTCURVE")
    table.header.update({f"TDISP{n}": "E14.7" for n in range(4, 10)})
    table.header.update({"BJDREFI": 2454833, **{f"FACT{n}": n / 7 for n in range(90)}})
    fits.HDUList([primary, table, fits.ImageHDU(np.ones((6, 6), np.int32))]).writeto(path)


def _write_quarters(stars: int, folder: str) -> None:
    for star, quarter in np.ndindex(stars, _QUARTERS):
        _write_fits(f"{folder}/kplr{star}-{quarter}.fits", star, quarter)


def _narrow(star: int) -> Iterator[str]:
    rng = np.random.default_rng(star)
    yield "time,flux,flux_err,quality\n"
    flags = (128 * (rng.random(_ROWS) < 0.05)).tolist()
    for n, (flux, flag) in enumerate(zip(rng.normal(4e4, 12, _ROWS).tolist(), flags, strict=True)):
        yield f"{131.5 + 0.0204336 * n:.8f},{'' if n % 50 == 7 else f'{flux:.4f}'},5.2341,{flag}\n"


def _wide(star: int) -> Iterator[str]:
    rng = np.random.default_rng(star)
    yield f"{_ZTF}\n"
    days = (58200 + np.cumsum(rng.uniform(0.2, 0.6, _ROWS))).tolist()
    for n, (day, mag) in enumerate(zip(days, rng.normal(15, 0.1, _ROWS).tolist(), strict=True)):
        start = f"{100_000 + 2 * star + n % 2},{44850376 + n},{day + 2400000.5:.7f},{day:.7f}"
        yield f"{start},{mag:.6f},0.0123,0,z{'gr'[n % 2]},{_ZTF_REST}\n"


def _csv_folder(lines: Callable[[int], Iterator[str]], stars: int) -> str:
    def write(folder: str) -> None:
        for star in range(stars):
            Path(folder, f"star{star}.csv").write_text("".join(lines(star)))

    return harness.kept_folder(f"stars{lines.__name__}_{stars}", write)


def _with_lightkurve(paths: list[str]) -> int:
    """Reads one star's quarters and joins them. It fills no gaps, and writes nothing."""
    # Its reader for Kepler does not open each file a second time, as `lightkurve.read` does.
    curves = [lightkurve.io.kepler.read_kepler_lightcurve(path) for path in paths]
    flux = [curve.flux.value / np.nanmedian(curve.flux.value) - 1 for curve in curves]
    return len(paths) if len(np.concatenate(flux)) else 0


def _from_fits(count: int, output: str) -> Iterator[measure.Contender]:
    folder = harness.kept_folder(f"quarters_{count}", _write_quarters, count)
    options = ReadOptions(quality_bitmask="default")
    yield measure.Contender("feedline", lambda: convert_light_curves(folder, output, options).files)
    if lightkurve:
        stars = [[f"{folder}/kplr{s}-{q}.fits" for q in range(_QUARTERS)] for s in range(count)]
        # The warm-up round starts its processes, while feedline starts its own in every round.
        pool = ProcessPoolExecutor(core.usable_cpus(), multiprocessing.get_context("spawn"))
        run = functools.partial(pool.map, _with_lightkurve, stars)
        yield measure.Contender("lightkurve", lambda: sum(run()), target=3, close=pool.shutdown)


def measure_all() -> harness.Results:
    """Yields every result."""
    rounds, output = min(harness.ROUNDS.value, 3), f"{harness.DATA_DIR.value}/converted/curves"
    files, stars = (math.ceil(harness.SCALE.value * size) for size in (_CSV_FILES, _FITS_STARS))

    def time_of_a_row(folder: str, workers: int | None) -> float:
        convert = functools.partial(convert_light_curves, folder, output, workers=workers)
        return 1e6 / harness.timings(lambda: convert().rows, rounds=rounds)[0].rate

    for lines, columns in ((_narrow, 4), (_wide, 24)):
        folder, title = _csv_folder(lines, files), f"Converting a row of CSV with {columns} columns"
        yield measure.Figure(title, time_of_a_row(folder, None), "us", 3)
        yield measure.Figure("  on one core", time_of_a_row(folder, 0), "us")
    folders = [_csv_folder(_narrow, count) for count in (files, 10 * files)]
    small, large = (harness.peak_memory(_CONVERSION, folder, output) for folder in folders)
    yield measure.Figure(f"Memory of all processes, converting {files} stars", small, "MB")
    yield measure.Figure("  with ten times the stars", large, "MB", round(1.2 * small))
    if fits:
        title = f"Converting {stars * _QUARTERS} of Kepler's quarters"
        yield harness.compare(title, [*_from_fits(stars, output)], "files", rounds)
