"""FITS and CSV files, as archives and people save them, to records."""

import gzip
import re
from unittest import mock

import numpy as np
import pytest

from feedline import core, records
from feedline.tfds_source import decode_image
from feedline.tools.testing import assert_same, command, light_curve_files, python
from feedline.tools.testing.light_curve_files import converted
from feedline.wavenet_input import KeplerLightCurves
from feedline.wavenet_input.lightcurves import _jobs

NAN = float("nan")


def write_fits(path, time, flux, quality=None, *, tess=False, star=11):
    columns = {"TIME": time, "SAP_FLUX": np.ones(len(time)), "PDCSAP_FLUX": flux}
    columns["QUALITY" if tess else "SAP_QUALITY"] = quality or [0] * len(time)
    return light_curve_files.write_fits(path, {"TICID" if tess else "KEPLERID": star}, **columns)


def convert(tmp_path, *files, **settings):
    return converted(tmp_path, *files, **settings)[0]


def test_quarters_are_joined_normalised_and_masked(tmp_path):
    later = write_fits(tmp_path / "b.fits.gz", [8, 9, 10], [50, 100, 200])
    earlier = write_fits(
        tmp_path / "a.fits",
        [NAN, 1, 2, NAN, 4, 5, 6],
        [1, 10, NAN, NAN, 30, 20, 999],
        [0] * 6 + [128],
    )
    tess = write_fits(tmp_path / "c.fits", [1, 2], [4, 4], [0, 8], tess=True)
    star, other = convert(tmp_path, later, tess, earlier)
    assert star["time"].tolist() == list(range(1, 11))
    assert star["mask"].tolist() == [1, 0, 0, 1, 1, 0, 0, 1, 1, 1]
    assert star["flux"].tolist() == [-0.5, 0, 0, 0.5, 0, 0, 0, -0.5, 0, 1]
    assert (star["kepler_id"], other["kepler_id"], other["mask"].tolist()) == (11, 11, [1, 0])
    (star,) = convert(
        tmp_path, earlier, later, flux_column="sap_flux", quality_bitmask=1, max_gap=0
    )
    assert (star["time"].tolist(), star["mask"].all()) == ([1, 2, 4, 5, 6, 8, 9, 10], True)


ROWS = [
    ("1977.25", "37.5"),
    ("1977.5", "50"),
    ("1977.75", ""),
    ("1978.25", "62.5"),
    ("1978.5", "25"),
    ("1978.75", "75"),
]


def lines(separator=",", mark=".", cell="{}", end="\n", missing=""):
    return "".join(
        separator.join(cell.format((v or missing).replace(".", mark)) for v in row) + end
        for row in ROWS
    )


FORMS = {
    "no header": lines(),
    "header": "TIME,Flux\n" + lines(),
    "units": "Time (BJD - 2454833),PDCSAP_FLUX [e-/s]\ndays,e/s\n" + lines(),
    "title": "Light curve of K2-3, campaign 1\n\n# reduced in 2015\n,\ntime,flux\n"
    + lines(end="\n\n,\n"),
    "header in a comment": "# time flux\n" + lines("   ", missing="nan") + "# the end",
    "other words": "Zeit;Helligkeit\r\n" + lines(";", ",", end="\r\n"),
    "Excel": "\ufeffsep=;\ntime;flux;;\n" + lines(";", ",", end=";;\n", missing="#N/A"),
    "quoted decimal commas": '"time","flux"\n' + lines(",", ",", '"{}"'),
    "tabs": lines("\t", ",", end="\r"),
    "bars": "time | flux\n" + lines(" | "),
    "thousands": lines(";", ",").replace("197", "1.97"),
    "spaced thousands": lines("\t").replace("197", "1\N{NO-BREAK SPACE}97"),
    "backwards": "".join(lines().splitlines(True)[::-1]),
    "joined files": "time,flux\n" + lines().replace("\n1978.5", "\ntime,flux\n1978.5"),
    "more columns": ",flux_err,flux,note,time\n"
    + "".join(f'{n},0.1,{f},"a, b",{t}\n' for n, (t, f) in enumerate(ROWS)),
    "title with numbers": "K2-3, 2014, 2015\nPeriod,3.5,0.1\ntime,flux\n" + lines(),
    "title in words": "# time and flux of K2-3\n" + lines(" ", missing="nan"),
    "labelled comment": "# Columns: time flux\n" + lines(),
    "comment and header": "# flux, time\nx,y\n" + lines(),
    "spaces and decimal commas": lines(" ", ",", missing="nan"),
    "remarks": lines().replace("37.5\n", "37.5 # the first\n"),
    "named star and flags": "star,time,flux,Quality Flag\n"
    + "".join(f"K2-3,{t},{f or 9},{not f}\n" for t, f in ROWS),
    "other separators in a note": "time,flux,note\n" + lines(end=",a b;c|d\n"),
    "only spaces and decimal commas": lines(" ", ",", missing="-999.0"),
    "errors": lines(end=",0.01\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "pack"), [(None, bytes), ("utf-16", bytes), (None, gzip.compress)]
)
def test_csv_forms(tmp_path, form, encoding, pack):
    (path := tmp_path / "EPIC 201367065.csv").write_bytes(
        pack(FORMS[form].encode(encoding or "utf-8"))
    )
    expected = {
        "time": np.arange(1977.25, 1979, 0.25, np.float32),
        "flux": np.float32([-0.25, 0, 0, 0, 0.25, -0.5, 0.5]),
        "mask": np.array([1, 1, 0, 0, 1, 1, 1]),
    }
    expected |= {"kepler_id": 201367065, "time_offset": 0}
    assert_same(convert(tmp_path, path, encoding=encoding), [expected])


def test_text_that_is_not_utf_8_needs_its_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_text("time,flux,star\n1,5,Щит\n2,6,Щит\n", "cp1251")
    start = ["lightcurves", "convert", path, "--output", tmp_path / "lc"]
    assert re.search("a.csv, line 2 .*--encoding.*cp1252", command(*start, status=2).stderr)
    command(*start, "--encoding", "cp1251")
    assert records.head(tmp_path / "lc@1", 1)[0]["name"].decode() == "Щит"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1977,25,1,5\n1977,5,2,25\n", "ambiguous.*4 columns and no header"),
        ("time,flux\n1977,25,1,5\n1977,5,2,25\n", "has 2 columns.*decimal commas"),
        ("time\tflux\n1\t1977.25\t5\n2\t1977.5\t6\n", "line 2 has 3 cells, and the table has 2"),
        ("time flux err\n1.5 5 1\n2.5 1\n3.5 6 1\n", "line 3 has 2 cells"),
        ("1977,25,15\n1977,5,22\n", "commas could be decimal"),
        ("1,250;1,005\n1,500;1,004\n", "line 1: it is ambiguous whether 1,250.*--decimal"),
        ("".join(f"{f or 1},{t}\n" for t, f in ROWS), "only rises or only falls"),
        ("time,a,b\n1,2,3\n", "the columns time, a, b"),
        ("Zeit;Fehler;Fluss\n1;2;3\n", "the columns zeit, fehler, fluss"),
        ("time,flux_err\n1,2\n", "the columns time, fluxerr"),
        ("JD,Bmag,Vmag\n1,2,3\n", "several columns are magnitudes"),
        ("time,flux,flux\n1,2,3\n", "several columns are 'flux'"),
        (lines() + "Total,10\n", "line 7, column 1: 'Total'"),
        (lines() + "1979", "line 7 has 1 cells"),
        ("1.5;2.5\n2,5;3\n", "line 2, column 1"),
        ("time,flux\n2015-01-01,1\n", "line 2, column 1: '2015-01-01' is not a number"),
        (lines() * 2, "more than once"),
        ("1,nan\n2,nan\n", "no good cadence"),
        ("", "no line with two numbers"),
        ("PK\3\4\0\0", "spreadsheet"),
    ],
)
def test_an_unclear_csv_gets_its_cause_and_nothing_is_written(tmp_path, text, message):
    (tmp_path / "good.csv").write_text(lines())
    (tmp_path / "unclear.csv").write_text(text)
    with pytest.raises(core.DataError, match=f"unclear.csv.*{message}"):
        convert(tmp_path, tmp_path)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("header", ["JD,Vmag", "Time,Brightness (mag)"])
def test_a_rise_in_magnitude_is_a_dip(tmp_path, header):
    (path := tmp_path / "a.csv").write_text(f"{header}\n1,10\n2,12.5\n3,10\n")
    assert convert(tmp_path, path)[0]["flux"] == pytest.approx([0, -0.9, 0])


def test_a_header_of_numbers_and_zeros_for_missing_cadences(tmp_path):
    rows = "".join(f"{2000.5 + n},{5000 * (n % 3 > 0)}\n" for n in range(9))
    (path := tmp_path / "a.csv").write_text("0,1\n" + rows)
    with pytest.warns(UserWarning, match="line 1 is skipped.* title"):
        (star,) = convert(tmp_path, path)
    assert (star["mask"].tolist(), star["flux"].any()) == ([0, 1, 1] * 3, False)


def test_options_settle_what_is_unclear(tmp_path):
    (path := tmp_path / "a.csv").write_text("0;1,000;x;1,250\n1;3,000;y;1,500\n")
    (star,) = convert(tmp_path, path, time_column="4", flux_column="2", decimal=",")
    assert (star["time"].tolist(), star["flux"].tolist()) == ([1.25, 1.5], [-0.5, 0.5])


def test_stars_quarters_flags_magnitudes_and_julian_dates_in_one_csv(tmp_path):
    rows = [
        (7, 1, 0, 10, 0),
        (8, 1, 0, 5, 0),
        (7, 1, 1, 10, 0),
        (7, 2, 2, 12, 0),
        (7, 2, 3, 1, 4),
        (8, 1, 1, 7.5, 0),
    ]
    text = "".join(
        f"{star},{quarter},{2458000.5 + n / 64},{mag},{flag}\n"
        for star, quarter, n, mag, flag in rows
    )
    (path := tmp_path / "a.csv").write_text("KepID,Quarter,BJD,Mag,Quality\n" + text)
    seven, eight = convert(tmp_path, path)
    assert (seven["flux"].tolist(), seven["mask"].tolist()) == ([0] * 4, [1, 1, 1, 0])
    assert (eight["time"].tolist(), eight["time_offset"]) == ([0.5, 0.515625], 2458000)
    assert eight["flux"] == pytest.approx([9 / 11, -9 / 11])


def test_fits_files_that_cannot_be_joined_or_read(tmp_path):
    whole = write_fits(tmp_path / "a.fits", np.arange(900.0), np.ones(900))
    with pytest.raises(core.DataError, match="both hold KIC 11"):
        convert(tmp_path, whole, write_fits(tmp_path / "b.fits", [899, 900], [1, 1]))
    with pytest.raises(core.DataError, match="Convert each cadence separately"):
        convert(tmp_path, whole, write_fits(tmp_path / "c.fits", [990, 990.1], [1, 1]))
    for size in (100, 2880, 4000, 9000):
        (tmp_path / "cut.fits").write_bytes(whole.read_bytes()[:size])
        with pytest.raises(core.DataError, match="cut.fits .*truncated"):
            convert(tmp_path, tmp_path / "cut.fits")


def test_the_command(tmp_path):
    for star in range(3):
        write_fits(tmp_path / f"{star}.fits", [1, 2, 4, 5], [1, 2, 3, 4], star=star)
    (tmp_path / "$a^$.csv").write_text(lines())
    done = command(
        "lightcurves", "convert", tmp_path, "--output", tmp_path / "lc", "--num_shards", 2, "--plot"
    )
    assert done.stdout.startswith("Converted 4 stars from 4 files: 22 steps, 22.7% of them masked.")
    (batch,) = KeplerLightCurves(tmp_path / "lc@2", "eval").build(4)
    assert sorted(batch["example_id"]) == [0, 1, 2, 3]
    assert decode_image((tmp_path / "lc.png").read_bytes()).std() > 0
    assert (
        "No file matches"
        in command(
            "lightcurves", "convert", tmp_path / "x", "--output", tmp_path / "lc", status=2
        ).stderr
    )


def test_the_command_with_the_recipe_past_bad_files(tmp_path):
    rng = np.random.default_rng(0)
    for star in range(1, 12):
        flux = rng.normal(1e4, 3, 50)
        write_fits(tmp_path / f"{star}.fits", [NAN, *range(49)], flux, [0] * 49 + [4], star=star)
    (tmp_path / "cut.fits").write_bytes((tmp_path / "1.fits").read_bytes()[:3000])
    (tmp_path / "short.csv").write_text("time,flux\n1,5\n2,6\n")
    start = ["lightcurves", "convert", tmp_path, "--output", tmp_path / "out/lc"]
    start += ["--recipe", "astrowavenet"]
    assert "cut.fits" in command(*start, status=2).stderr
    assert not list(tmp_path.glob("out/*"))
    changes = ["--skip_bad", "--clip_below=0.1", "--quality_bitmask=-1", "--split=1/0/1", "--plot"]
    printed = command(*start, *changes).stdout.replace(f"{tmp_path}/", "")
    assert printed.splitlines() == [
        "Converted 11 stars from 11 files: 528 steps, 0.0% of them masked.",
        "Columns of 11 files: time 'TIME' in days, flux 'PDCSAP_FLUX', quality 'SAP_QUALITY'.",
        "Columns of 1 file: time 'time' in days, flux 'flux'.",
        "Read 552 rows, and dropped 11 with no time; 11 before the first usable row or after the "
        "last; 2 of skipped files.",
        "Masked steps: none.",
        "Splits: 7 in train, 0 in val, 4 in test.",
        "Skipped 2 files, entirely or in part:",
        "  cut.fits is a damaged or truncated FITS file: a header has no end. Download it again.",
        "  short.csv: short.csv has 2 usable fluxes, too few to raise the lowest 20. Leave it out, "
        "or pass a smaller --clip_lowest.",
        "out/lc-train-00000-of-00001",
        "out/lc-test-00000-of-00001",
        "out/lc.png",
    ]
    (batch,) = KeplerLightCurves(tmp_path / "out/lc-*", "eval").build(11)
    assert batch["autoregressive_input"].min() == pytest.approx(-0.1)


def test_skipping_keeps_the_good_files_of_a_star(tmp_path):
    good = write_fits(tmp_path / "a.fits", [1, 2], [1, 3])
    repeats = write_fits(tmp_path / "b.fits", [5, 5], [1, 3])
    flagged = write_fits(tmp_path / "c.fits", [1, 2], [1, 3], [1, 1], star=12)
    (star,), done = converted(tmp_path, good, repeats, flagged, skip_bad=True)
    assert (star["time"].tolist(), done.files) == ([1, 2], 1)
    assert [*done.skipped] == [str(repeats), str(flagged)]
    with pytest.raises(core.DataError, match="No light curve is left.*more than once"):
        converted(tmp_path, repeats, skip_bad=True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["lc-00000-of-00001"]


def test_workers_give_the_same_records_warnings_and_errors(tmp_path):
    files = [
        write_fits(tmp_path / f"{n}.fits", [n, n + 0.5], [1, 3], star=n % 3) for n in range(20)
    ]
    files.insert(7, "time,flux\n1,-1\n2,1\n")
    results = []
    for workers in (0, 2):
        with pytest.warns(UserWarning, match="h.csv: the flux is near or below 0"):
            results.append(converted(tmp_path, *files, workers=workers, num_shards=2))
    assert_same(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    with pytest.raises(core.DataError, match="b.csv has no line with two numbers"):
        converted(tmp_path, files[0], "words", workers=2)


@pytest.mark.parametrize(
    ("cpus", "gib", "seconds", "expected"),
    [(8, 64, 100, 8), (200, 1, 100, 4), (200, 64, 3, 6), (200, 0, 100, 50), (1, 64, 100, 0)],
)
def test_the_default_workers_suit_the_host_and_the_work(monkeypatch, cpus, gib, seconds, expected):
    monkeypatch.setattr(core, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(core, "free_memory", lambda: gib << 30)
    with mock.patch.object(_jobs.pipeline, "in_workers") as in_workers:
        list(_jobs.in_order(str, range(50), seconds, None, None))
    assert in_workers.call_args.args[2] == expected


def test_each_file_is_opened_once_and_fits_needs_no_astropy(tmp_path):
    for n in range(4):
        write_fits(tmp_path / f"{n}.fits", [n, n + 0.5], [1, 3], star=n % 2)
    (tmp_path / "4.csv").write_text("time,flux\n1,5\n")
    code = """
        import sys
        from feedline import wavenet_input
        sys.modules["astropy"] = None
        sys.addaudithook(lambda event, given: event == "open" and print(given[0]))
        wavenet_input.convert_light_curves(sys.argv[1], sys.argv[1] + "/out/lc")
    """
    opened = [path for path in python(code, tmp_path).split() if path.endswith((".fits", ".csv"))]
    assert opened == sorted(map(str, tmp_path.glob("?.*")))


def test_without_pyarrow_fits_converts_and_csv_says_what_to_do(tmp_path):
    write_fits(tmp_path / "a.fits", [1, 2], [1, 3])
    (tmp_path / "b.csv").write_text(lines())
    code = """
        import sys
        sys.modules["pyarrow"] = None
        from feedline.wavenet_input import convert_light_curves
        convert_light_curves(sys.argv[1] + "/a.fits", sys.argv[1] + "/lc")
        try:
            convert_light_curves(sys.argv[1], sys.argv[1] + "/lc", skip_bad=True)
        except ImportError as error:
            print(error)
    """
    assert re.search("light curves.*pip install pyarrow.*on a PC", python(code, tmp_path))
