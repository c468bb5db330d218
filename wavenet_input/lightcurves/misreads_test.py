"""Survey files give the right values, or a message that names the cause."""

import os

import numpy as np
import pytest

from feedline import core
from feedline.tools.testing import assert_same
from feedline.tools.testing.light_curve_files import converted
from feedline.wavenet_input import Recipe

ECLIPSE = [12.0, 12.0, 12.0, 14.5, 12.0, 12.0, 12.0]
DIP = pytest.approx([0, 0, 0, -0.9, 0, 0, 0])


def table(header, values, times=None):
    times = np.arange(len(values)) + 0.5 if times is None else times
    return header + "\n" + "".join(f"{t},{v}\n" for t, v in zip(times, values, strict=True))


def days(record):
    return record["time_offset"] + record["time"].astype(float) + record.get("time_remainder", 0)


@pytest.mark.parametrize("header", ["", "JD,V", "x,y", "time,brightness"])
@pytest.mark.parametrize("zero_point", [0, -25])
def test_values_that_could_be_magnitudes_need_a_flag(tmp_path, header, zero_point):
    text = table(header, np.add(ECLIPSE, zero_point))
    with pytest.raises(core.DataError, match="magnitudes or fluxes. Pass --magnitudes"):
        converted(tmp_path, text)
    assert converted(tmp_path, text, magnitudes=True)[0][0]["flux"] == DIP
    assert converted(tmp_path, text, magnitudes=False)[0][0]["flux"][3] > 0


def test_values_that_could_be_differential_magnitudes_need_a_flag(tmp_path):
    with pytest.raises(core.DataError, match="magnitudes or fluxes. Pass --magnitudes"):
        converted(tmp_path, table("", np.subtract(ECLIPSE, 11.5)))
    assert converted(tmp_path, table("", [1, 0.99, 1]))[0][0]["flux"][1] < 0


@pytest.mark.parametrize(
    ("header", "scale", "options"),
    [
        ("mjd,magpsf", 1, {}),
        ("mjd,MAG_APER_1", 1, {"flux_column": "MAG_APER_1"}),
        ("mjd,V\nd,mag", 1, {}),
        ("mjd,Flux [mag]", 1, {}),
        ("mjd,dV (mmag)", 1000, {}),
    ],
)
def test_a_name_or_a_unit_says_magnitudes(tmp_path, header, scale, options):
    (star,), done = converted(tmp_path, table(header, np.multiply(ECLIPSE, scale)), **options)
    assert star["flux"] == DIP
    assert "magnitude '" in next(iter(done.columns))


@pytest.mark.parametrize("name", ["flux (scaled to mag 12)", "imaging_flux", "counts", "V [mJy]"])
def test_a_name_or_a_unit_says_fluxes(tmp_path, name):
    assert converted(tmp_path, table(f"mjd,{name}", ECLIPSE))[0][0]["flux"][3] > 0


def test_parts_per_million_are_scaled(tmp_path):
    (star,), _ = converted(tmp_path, table("time,flux (ppm)", [-200, 0, 100]))
    assert star["flux"] == pytest.approx([-2e-4, 0, 1e-4])


def ztf(flags):
    header = "oid,expid,hjd,mjd,mag,magerr,catflags,filtercode,ccdid,limitmag,magzp\n"
    return header + "".join(
        f"68620340010656{n % 2},{n},{2458300.8 + n},{58300.3 + n},{15 + n % 2},0.01,{flag},"
        f"z{'rg'[n % 2]},0x9,20.5,26.2\n"
        for n, flag in enumerate(flags)
    )


def test_ztf_has_a_series_for_each_object_and_its_flags_mask(tmp_path):
    text = ztf([0, 0, 32768, 4, 0, 0])
    with pytest.warns(UserWarning, match="686203400106560 does not fit.*likewise 1 more"):
        (red, green), done = converted(tmp_path, text)
    assert [(each["name"], each["band"], each["kepler_id"]) for each in (red, green)] == [
        (b"686203400106560", b"zr", 1),
        (b"686203400106561", b"zg", 2),
    ]
    assert red["mask"].tolist() == green["mask"].tolist() == [1, 0, 1]
    assert not np.any([red["flux"], green["flux"]])
    assert done.masked_by == {"with a quality flag": 2}
    (green,), done = converted(tmp_path, text, quality_bitmask="default", band="zg")
    assert (green["mask"].all(), done.dropped) == (True, {"of other bands": 3})
    with pytest.raises(core.DataError, match="No row is in the band 'g'"):
        converted(tmp_path, text, band="g")


AAVSO = """\
JD,Magnitude,Uncertainty,HQuncertainty,Band,Observer Code,Comment Code(s),Comp Star 1,Comp Star 2,\
Charts,Comments,Transfomed,Airmass,Validation Flag,Cmag,Kmag,HJD,Star Name,Observer Affiliation,\
Measurement Method,Grouping Method,ADS Reference,Digitizer,Credit
2459000.5,<13.5,,,Vis.,AB,,,,,,0,,Z,,,,SS CYG,AAVSO,STD,,,,
2459001.5,12.0,,,Vis.,AB,,119,123,X1,chart 5 # 2,0,,V,,,,SS CYG,AAVSO,STD,,,,
2459001.6,11.0,0.01,,B,CD,,119,123,X1,"thin cloud, 2"" seeing",1,1.2,Z,11.9,12.3,2459001.603,SS CYG,,STD,,,,
2459002.5,12.0:,,,Vis.,AB,U,119,123,X1,,0,,Z,,,,SS CYG,AAVSO,STD,,,,
2459002.5,<11.0,,,Vis.,EF,,119,123,X1,,0,,Z,,,,SS CYG,,STD,,,,
2459002.6,11.0,0.01,,B,CD,,119,123,X1,C = 12.206  K = 12.162,1,1.2,Z,11.9,12.3,,SS CYG,,STD,,,,BAA
2459003.5,14.5,,,Vis.,AB,,119,123,X1,,0,,Z,,,,SS\xa0 Cyg,AAVSO,STD,,,,
2459003.6,<15,,,U,CD,,119,123,X1,,0,,Z,,,,SS CYG,AAVSO,STD,,,,
"""


def test_an_aavso_download(tmp_path):
    with pytest.warns(UserWarning, match="no good cadence of SS CYG in U.*left out"):
        (visual, blue), done = converted(tmp_path, AAVSO)
    assert [(each["kepler_id"], each["name"], each["band"]) for each in (visual, blue)] == [
        (1, b"SS CYG", b"Vis."),
        (1, b"SS CYG", b"B"),
    ]
    assert (visual["mask"].tolist(), blue["flux"].tolist()) == ([0, 1, 1, 1], [0, 0])
    assert visual["flux"] == pytest.approx([0, 0, 0, -0.9])
    assert days(blue) == pytest.approx([2459001.6, 2459002.6], abs=1e-6, rel=0)
    assert (done.rows, done.masked_by) == (8, {"with only a limit": 1})
    assert sum(done.dropped.values()) == 2


def test_any_column_can_tell_stars_and_bands_apart(tmp_path):
    text = "time,flux,who,how\n" + "".join(f"{n // 4},5,{'ab'[n % 2]},{n & 2}\n" for n in range(8))
    with pytest.raises(core.DataError, match="more than once.*--star_column or --band_column"):
        converted(tmp_path, text)
    found, _ = converted(tmp_path, text, star_column="who", band_column="4")
    assert [each["name"] + each["band"] for each in found] == [b"a0", b"b0", b"a2", b"b2"]


@pytest.mark.parametrize(
    ("cells", "message"), [(["6.86203E+14"] * 2, "has been rounded"), (["7", ""], "in some rows")]
)
def test_stars_that_cannot_be_told_apart(tmp_path, cells, message):
    with pytest.raises(core.DataError, match=message):
        converted(tmp_path, table("time,flux,oid", [f"5,{cell}" for cell in cells]))


@pytest.mark.parametrize(
    ("name", "level", "stand_in"),
    [
        *[("mag", 15, each) for each in (99.99, 99, -99, 99.999, 999, -9999, 0, -1, 29.999)],
        *[("flux", 1500, each) for each in (0, -1, -99, 99.99, -999, -9999.9, 99999, 1e30)],
        ("flux", 0.001, -999),
    ],
)
def test_a_stand_in_is_masked_and_counted(tmp_path, name, level, stand_in):
    values = (level * (1 + np.arange(9) / 1000)).tolist()
    values[4] = stand_in
    (star,), done = converted(tmp_path, table(f"mjd,{name}", values))
    assert (star["mask"].tolist(), done.masked) == ([1] * 4 + [0] + [1] * 4, 1)
    assert np.abs(star["flux"]).max() < 0.1
    assert "stand-in" in next(iter(done.masked_by))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("flux", [100, 100, 100, 99, 100, 100]),
        ("flux", [1000, 1001, 999, 1002, 1000, 1001]),
        ("flux", [-3, 2, 0, 1, -1, 4, 5, 6]),
        ("mag", [10.01, 10.02, 9.99, 10, 10.01, 10.03]),
    ],
)
def test_a_real_value_that_looks_like_a_stand_in_is_kept(tmp_path, name, values):
    assert converted(tmp_path, table(f"time,{name}", values))[1].masked == 0


def test_a_stand_in_for_a_time_drops_its_row(tmp_path):
    times = [1325.5, 1326.5, 0, 1328.5, 1329.5, 1330.5, "#N/A"]
    (star,), done = converted(tmp_path, table("time,flux", [5] * 7, times))
    assert (star["time"][0], done.dropped) == (1325.5, {"with no time": 2})


@pytest.mark.parametrize(
    "text",
    [
        table("jd,mag", [12, "<13.5", 12]),
        table("jd,mag", [12, "> 16", 12]),
        table("jd,Vmag,l_Vmag", ["12,", "13.5,>", "12,"]),
        table("jd,mag,fainterThan", ["12,0", "13.5,1", "12,0"]),
        "jd;mag\n1;12,5\n2;<13,5\n3;12,5\n",
    ],
)
def test_a_limit_is_masked(tmp_path, text):
    (star,), done = converted(tmp_path, text)
    assert (star["mask"].tolist(), done.masked_by) == ([1, 0, 1], {"with only a limit": 1})


@pytest.mark.parametrize(
    ("header", "per_day"),
    [
        ("time (s),flux", 86400),
        ("Time [sec],Flux", 86400),
        ("time_s,flux", 86400),
        ("t/s,flux", 86400),
        ("Time in minutes,flux", 1440),
        ("elapsedSeconds,flux", 86400),
        ("hours,flux", 24),
        ("time,flux\nh,e-/s", 24),
        ("# time (min) flux", 1440),
        ("Time (seconds since 2020),flux", 86400),
        ("Time - 2454833 (days),flux", 1),
        ("# Time is in seconds\ntime,flux", 86400),
        ("# time in minutes, flux in counts", 1440),
        ("# TIMEUNIT = 's'\n# Exposure time in minutes\ntime,flux", 86400),
        ("Unit of time: hours\nt,flux", 24),
        ("# Column 1: Time [min]\n# Column 2: Flux [e/s]\ntime,flux", 1440),
        ("# Units: s, e-/s\ntime,flux", 86400),
        ("# Times since the trigger in seconds\ntime,flux", 86400),
        ("# t in h\nt,flux", 24),
        ("# Time in seconds\ntime (h),flux", 24),
        ("# Exposure time (s)\n# Total time (h): 3\n# cadence: 30 min\ntime,flux", 1),
        ("# Period in hours, time in BJD, exposure in seconds\ntime,flux", 1),
        ("Time (BJD - 2457000),flux (e/s)", 1),
    ],
)
def test_a_unit_of_time_is_honoured(tmp_path, header, per_day):
    (star,), _ = converted(tmp_path, table(header, [5, 6, 7], [0, 60, 120]))
    assert star["time"] == pytest.approx(np.array([0, 60, 120]) / per_day)


@pytest.mark.parametrize(
    ("header", "start"),
    [
        ("time,flux", 1.6e9),
        ("time (1000 s),flux", 0),
        ("# Rise time in hours\ntime,flux", 0),
        ("# Time in s\n# Time in h\ntime,flux", 0),
    ],
)
def test_an_unclear_unit_of_time_needs_a_flag(tmp_path, header, start):
    text = table(header, [5, 6], [start, start + 60])
    with pytest.raises(core.DataError, match="--time_unit"):
        converted(tmp_path, text)
    (star,), _ = converted(tmp_path, text, time_unit="s")
    assert np.diff(days(star)) == pytest.approx(60 / 86400, rel=1e-3)


@pytest.mark.parametrize(
    "cell", ["\u0661\u0662", "\uff11.\uff15", "1_5", "1.5x", "#REF!", "####", "<3"]
)
@pytest.mark.parametrize("header", ["time,flux", "time,flux\nd,e/s", ""])
@pytest.mark.parametrize("place", [0, 1, 7])
def test_a_time_that_is_no_number_is_named(tmp_path, cell, header, place):
    times = [f"{n}.5" for n in range(8)]
    times[place] = cell
    line = place + 2 + header.count("\n")
    with pytest.raises(core.DataError, match=f"line {line}, column 1: '{cell}' is not a number. "):
        converted(tmp_path, table(header, [100, 102, 101, 103] * 2, times))


def test_a_first_row_with_no_flux_is_data(tmp_path):
    (star,), _ = converted(tmp_path, table("time,flux,note", [",cloud", "5,a", "5,b"]))
    assert star["mask"].tolist() == [0, 1, 1]


def test_line_breaks_in_cells_and_stray_quotes(tmp_path):
    plain, _ = converted(tmp_path, table("time,flux", [5, 6, 7]))
    for notes in (['"clear\nsky"', "a", '"1,2\n\n# b"'], ['"open', 'a"b', "c"]):
        text = table("time,flux,note", [f"{n},{note}" for n, note in enumerate(notes, 5)])
        assert_same(converted(tmp_path, text)[0], plain)
    with pytest.raises(core.DataError, match="line 2 opens a quote"):
        converted(tmp_path, table("time,flux,note", ['5,"open', "6,a", '7,seeing 2"', "8,b"]))


@pytest.mark.parametrize("longest", [0.01, 3, 400])
def test_julian_dates_at_uneven_steps_keep_their_seconds(tmp_path, longest):
    times = 2430000.3 + np.cumsum(np.random.default_rng(0).uniform(0.1, 1, 200) * longest)
    (star,), _ = converted(tmp_path, table("jd,mag", [12] * 200, times))
    assert 86400 * np.abs(days(star)[star["mask"] == 1] - times).max() < 15
    assert ("time_remainder" in star) == (longest == 400)


@pytest.mark.parametrize(("slow", "fast"), [(100, 100), (5, 60), (40, 3000), (3000, 40)])
def test_two_cadences_in_one_file_are_refused_or_averaged(tmp_path, slow, fast):
    minutes = np.concatenate([30 * np.arange(slow), 30 * slow - 14 + 2 * np.arange(fast)])
    values = [100] * slow + [*np.resize([90, 100, 110], fast)]
    text = table("time,flux", values, (1400 + minutes / 1440).round(7))
    with pytest.raises(core.DataError, match="of 2 minutes .* of 30 .*--cadence=30 "):
        converted(tmp_path, text)
    (star,), done = converted(tmp_path, text, recipe=Recipe(cadence=30))
    assert np.diff(days(star)) * 1440 == pytest.approx(30, abs=0.3)
    assert star["mask"].all()
    assert star["flux"][:-1] == pytest.approx(0)
    assert done.rows == done.steps + done.dropped["averaged with others of the same step"]


def test_rows_missing_at_random_are_not_a_second_cadence(tmp_path):
    times = np.flatnonzero(np.random.default_rng(0).random(20_000) < 0.6) / 48
    assert converted(tmp_path, table("time,flux", [5] * len(times), times))[1].rows == len(times)


@pytest.mark.parametrize("options", [{}, {"magnitudes": True}])
@pytest.mark.parametrize("cells", [">16.8,99.990,0.7", "16.8,99.999,0.7", "99.99,99.99,99.99"])
def test_an_asas_sn_non_detection_is_masked(tmp_path, cells, options):
    rows = ["13.1,0.02,98", cells, "13.1,n.d.,98"]
    (star,), _ = converted(tmp_path, table("HJD,mag,mag_err,flux(mJy)", rows), **options)
    assert (star["mask"].tolist(), star["flux"].tolist()) == ([1, 0, 1], [0, 0, 0])


def test_errors_that_are_all_unknown_mask_nothing(tmp_path):
    assert converted(tmp_path, table("jd,mag,magerr", ["12,99.99"] * 3))[1].masked == 0


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("Quality", "G", "B"), ("rejected_by_variability", "false", "true")]
)
def test_a_flag_in_words_masks(tmp_path, name, good, bad):
    text = table(f"jd,flux,{name}", [f"5,{flag}" for flag in (good, bad, good)])
    assert converted(tmp_path, text)[0][0]["mask"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("cell", [30, 32.767, 50, "INDEF"])
def test_a_magnitude_that_was_not_measured_is_masked(tmp_path, cell):
    (star,), _ = converted(tmp_path, table("jd,mag", [12, cell, 12.1]))
    assert star["mask"].tolist() == [1, 0, 1]


def test_instrumental_magnitudes_around_30_are_kept(tmp_path):
    assert converted(tmp_path, table("jd,mag", [29.5, 30, 31.5]))[1].masked == 0


@pytest.mark.parametrize("name", ["MasterID", "FILT"])
def test_catalina_stars_and_aavso_report_bands_are_told_apart(tmp_path, name):
    found, _ = converted(tmp_path, table(f"mjd,mag,{name}", ["12,1", "13,2"] * 3))
    assert [each["flux"].any() for each in found] == [False, False]


@pytest.mark.parametrize("header", ["jd,mag,ID", "jd,mag,name", "jd,mag,F", ""])
def test_a_column_that_may_tell_series_apart_needs_a_flag(tmp_path, header):
    text = table(header, ["12,o", "13,c"] * 3)
    with pytest.raises(core.DataError, match="'o' and 'c'.*--band_column=3.*--band_column=none"):
        converted(tmp_path, text, magnitudes=True)
    for column, records in {"3": 2, "none": 1}.items():
        assert converted(tmp_path, text, magnitudes=True, band_column=column)[1].stars == records


def test_a_column_that_only_names_the_stars_again_needs_none(tmp_path):
    assert converted(tmp_path, table("jd,mag,TIC,name", ["12,1,a", "13,2,b"] * 3))[1].stars == 2


@pytest.mark.filterwarnings("error")
def test_a_column_that_numbers_the_rows_needs_none(tmp_path):
    converted(tmp_path, table("time (UTC),mag,ID", [f"12,{n}" for n in range(6)]))


@pytest.mark.parametrize(
    ("unit", "per_day"), [("us", 86400e6), ("\u00b5s", 86400e6), ("ns", 86400e9), ("weeks", 1 / 7)]
)
def test_a_rare_unit_of_time_is_honoured(tmp_path, unit, per_day):
    (star,), _ = converted(tmp_path, table(f"time [{unit}],flux", [5, 6], [0, per_day]))
    assert star["time"] == pytest.approx([0, 1])


def test_an_unknown_unit_of_time_needs_a_flag(tmp_path):
    with pytest.raises(core.DataError, match="says 'Sekunden'.*--time_unit"):
        converted(tmp_path, table("Zeit (Sekunden),flux", [5, 6, 5]))


def test_a_backslash_starts_a_comment(tmp_path):
    text = "\\ 2020 12\n0.5 100\n\\ 1 2\n1.5 101\n\\ cloud\n2.5 100\n"
    assert converted(tmp_path, text)[1].rows == 3


@pytest.mark.parametrize("text", [ztf([0] * 6), ztf([0] * 6).replace("zg", "zr")])
@pytest.mark.filterwarnings("ignore:.*does not fit")
def test_stars_are_not_split_by_ztfs_ids_unless_that_is_asked_for(tmp_path, text):
    recipe = Recipe(split=(80, 10, 10))
    with pytest.raises(core.DataError, match="ZTF .* could land in several splits"):
        converted(tmp_path, text, recipe=recipe)
    assert converted(tmp_path, text, recipe=recipe, star_column="oid")[1].stars == 2


def test_no_shard_of_an_earlier_conversion_remains(tmp_path):
    files = [table("time,flux", [5, 6, 5])] * 2
    converted(tmp_path, *files, recipe=Recipe(split=(1, 0, 0)))
    converted(tmp_path, *files, num_shards=2)
    (tmp_path / "out/lc2-00000-of-00001").touch()
    converted(tmp_path, *files)
    assert sorted(os.listdir(tmp_path / "out")) == ["lc-00000-of-00001", "lc2-00000-of-00001"]


@pytest.mark.filterwarnings("ignore:.*near or below 0")
def test_quarters_that_would_differ_in_scale_are_not_joined(tmp_path):
    rows = [f"{flux},7,{n // 3}" for n, flux in enumerate([90, 100, 110, -10, 0, 10])]
    with pytest.raises(core.DataError, match="TIC 7 is near or below 0.*differ in scale"):
        converted(tmp_path, table("time,flux,TIC,sector", rows))


def test_a_band_is_the_same_with_its_accent_apart_or_a_space(tmp_path):
    assert converted(tmp_path, table("time,flux,band", ["5,\u00e9", "6,e\u0301\xa0"]))[1].stars == 1
