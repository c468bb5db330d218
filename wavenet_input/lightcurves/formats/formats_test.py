"""Each format's reader gives what astropy, `csv` and `float` do."""

import csv
import io
import math

import numpy as np
import pytest
from astropy import table, time, timeseries, units
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.storage import _text
from feedline.tools.testing import assert_same
from feedline.tools.testing.light_curve_files import converted, write_fits
from feedline.wavenet_input import ReadOptions
from feedline.wavenet_input.lightcurves.formats import _open
from feedline.wavenet_input.lightcurves.formats._cells import Cells


def tables(content):
    return [*_open.tables_of("f", io.BytesIO(content), ReadOptions())]


def texts(found, column):
    return [labels[code] for labels, codes in (t.labels(column) for t in found) for code in codes]


@given(
    st.lists(
        st.from_regex(r"[-+]?[0-9]{0,22}(\.[0-9]{0,22})?([eE][-+]?[0-9]{0,3})?", fullmatch=True)
        | st.floats(allow_nan=False, allow_infinity=False).map(repr)
    ),
    st.sampled_from(".,"),
)
def test_numbers_have_the_bits_that_float_gives(cells, mark):
    values, others = Cells.of([cell.replace(".", mark) for cell in cells]).plain_numbers(mark)
    for row, cell in enumerate(cells):
        try:
            expected = float(cell or "nan")
        except ValueError:
            assert row in others
        else:
            assert (repr(float(values[row])), row in others) == (repr(expected), False)


@given(
    st.lists(st.text('ab1 ,;\t"\n#\xe9', max_size=6), min_size=6, max_size=40),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_are_those_that_csv_wrote_in_blocks_of_any_size(notes, separator, quoting):
    rows = [[f"{n}.5", f"<{note}>", "7"] for n, note in enumerate(notes)]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        [["time", "note", "flux"], *rows]
    )
    for size in (80, 9999):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_text, "_BYTES_PER_BLOCK", size)
            found = tables(text.getvalue().encode())
        assert [*zip(*(texts(found, n) for n in range(3)), strict=True)] == [*map(tuple, rows)]
        assert [*found[-1].rows()][-1].line == 1 + len(rows) + "".join(notes[:-1]).count("\n")


def test_a_long_file_is_read_in_pieces(tmp_path, monkeypatch):
    rows = [f"{n // 3};{100 + n}{',5' * (n > 200)};{n % 3};x\n" for n in range(300)]
    text = "time;flux;star;note\n" + "".join(rows[:150]) + "\ufefftime;flux;star;note\n# more\n"
    whole, _ = converted(tmp_path, text + "".join(rows[150:]))
    monkeypatch.setattr(_text, "_BYTES_PER_BLOCK", 100)
    assert_same(converted(tmp_path, tmp_path / "a.csv")[0], whole)
    assert [len(star["flux"]) for star in whole] == [100] * 3


DTYPES = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "?", "S5", "3f4", "c8"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(DTYPES), min_size=1, max_size=6), st.integers(1, 5), st.booleans())
def test_fits_columns_are_those_of_astropy(dtypes, rows, image_first):
    rng = np.random.default_rng(rows)
    data = np.zeros(rows, [(f"C{n}", dtype) for n, dtype in enumerate(dtypes)])
    for name in data.dtype.names:
        data[name] = rng.integers(-(2**62), 2**62, data[name].shape).astype(data[name].dtype)
    before = [fits.PrimaryHDU(np.ones((3, 700))), fits.ImageHDU(np.ones(5, "i2"))][
        : 1 + image_first
    ]
    fits.HDUList([*before, fits.BinTableHDU(data)]).writeto(file := io.BytesIO())
    expected = fits.HDUList.fromstring(file.getvalue(), uint=True)[-1].data
    (found,) = tables(file.getvalue())
    assert found.names == expected.names
    for column, dtype in enumerate(dtypes):
        if dtype in ("3f4", "c8"):
            with pytest.raises(core.DataError, match="many values|cannot be read"):
                found.column(column)
        elif dtype == "S5":
            assert texts([found], column) == expected.field(column).tolist()
        else:
            assert found.column(column).tolist() == expected.field(column).tolist()


def test_scaled_and_missing_integers_in_fits():
    column = fits.Column("FLUX", "I", null=-7, array=np.array([4, -7, 6]))
    unit = fits.BinTableHDU.from_columns(
        [column, fits.Column("BITS", "11X", array=np.ones((3, 11)))]
    )
    unit.header.update(TSCAL1=0.5, TZERO1=1e3)
    unit.writeto(file := io.BytesIO())
    np.testing.assert_array_equal(tables(file.getvalue())[0].numbers(0), [1002, math.nan, 1003])


def survey():
    mags = table.MaskedColumn([12, 12, 1, 14.5, 12], unit="mag", mask=[0, 0, 1, 0, 0])
    columns = {
        "time": np.arange(5) * 6 * units.h,
        "V": mags,
        "band": ["V"] * 5,
        "quality": [0] * 4 + [8],
    }
    return table.Table(columns | {"oid": [2**62 + 1] * 5})


@pytest.mark.parametrize(
    "form", ["ascii.ipac", "ascii.ecsv", "masks", "commas", "fits", "text fits"]
)
def test_the_units_and_the_masks_that_astropy_writes(tmp_path, form):
    path, data = tmp_path / "star.dat", survey()
    if form == "text fits":
        data["V"] = data["V"].filled(99.99)
        forms = {"time": "F6.1", "V": "D12.4", "band": "A2", "quality": "I3", "oid": "I20"}
        fits.TableHDU.from_columns(
            [fits.Column(k, forms[k], str(data[k].unit or ""), array=data[k].data) for k in forms]
        ).writeto(path)
    else:
        more = {"masks": {"serialize_method": "data_mask"}, "commas": {"delimiter": ","}}
        data.write(path, format="ascii.ecsv" if form in more else form, **more.get(form, {}))
    (star,), _ = converted(tmp_path, path, flux_column="V")
    assert (star["time"].tolist(), star["mask"].tolist()) == (
        [0, 0.25, 0.5, 0.75, 1],
        [1, 1, 0, 1, 0],
    )
    assert star["flux"] == pytest.approx([0, 0, 0, -0.9, 0])
    assert (star["name"], star["band"]) == (b"%d" % (2**62 + 1), b"V")


def test_a_time_series_with_dates(tmp_path):
    dates = time.Time(["2020-01-01T00:00:00", "2020-01-01T06:00:00"])
    timeseries.TimeSeries(time=dates, data={"flux": [1.0, 3.0]}).write(tmp_path / "a.ecsv")
    (star,), _ = converted(tmp_path, tmp_path)
    assert (star["time_offset"] + star["time"].astype(float)).tolist() == [2458849.5, 2458849.75]


IPAC = """\\STAR_ID = 'KIC 7'
\\ A comment
|        HJD | Relative_Flux | Relative_Flux_Uncertainty | Accepted |
|     double |        double |     double |  int |
|       days |               |            |      |
"""


def test_an_ipac_table_whose_rows_do_not_follow_its_bars(tmp_path):
    rows = " 2451659.81255  0.5  0.0001  1\n 2451659.87505  null  0.0001  1\n 2451659.93755  1.5  0.1  1\n"
    (star,), _ = converted(tmp_path, IPAC + rows)
    assert (star["kepler_id"], star["flux"].tolist()) == (7, [-0.5, 0, 0.5])
    assert star["time"] == pytest.approx([0.81255, 0.87505, 0.93755], abs=1e-7)
    with pytest.raises(core.DataError, match="a.csv is not a valid IPAC table"):
        converted(tmp_path, IPAC + rows + " 2451660  1\n")


@pytest.mark.parametrize(
    ("columns", "mask"),
    [({"FLAG": [32] * 3}, [1, 1, 1]), ({"QUALITY": [0] * 3, "SAP_QUALITY": [0, 1, 0]}, [1, 0, 1])],
)
def test_which_fits_column_is_the_quality(tmp_path, columns, mask):
    path = write_fits(tmp_path / "a.fits", {}, TIME=[1, 2, 3], FLUX=[5, 6, 7], **columns)
    assert converted(tmp_path, path)[0][0]["mask"].tolist() == mask


@pytest.mark.filterwarnings("error")  # Such as that of a file that is left open.
def test_the_primary_header_may_give_the_unit_of_time(tmp_path):
    path = write_fits(tmp_path / "a.fits", {"TIMEUNIT": "h"}, TIME=[0, 24], FLUX=[5, 6])
    assert converted(tmp_path, path)[0][0]["time"].tolist() == [0, 1]
