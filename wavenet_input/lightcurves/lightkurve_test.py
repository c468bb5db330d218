"""The names of the quality masks, and the files that lightkurve reads and writes."""

import lightkurve
import numpy as np
import pytest

from feedline import core
from feedline.tools.testing.light_curve_files import converted, write_fits

MISSIONS = {
    "Kepler": ({"KEPLERID": 7}, "SAP_QUALITY", lightkurve.io.kepler.read_kepler_lightcurve),
    "K2": ({"KEPLERID": 201367065}, "SAP_QUALITY", lightkurve.io.kepler.read_kepler_lightcurve),
    "TESS": ({"TICID": 7}, "QUALITY", lightkurve.io.tess.read_tess_lightcurve),
}


@pytest.mark.parametrize("mission", MISSIONS)
@pytest.mark.parametrize("name", ["none", "default", "hard", "hardest"])
def test_a_name_masks_the_cadences_that_lightkurve_drops(tmp_path, mission, name):
    header, column, read = MISSIONS[mission]
    columns = {"TIME": np.arange(1.0, 33), "PDCSAP_FLUX": 500.0 + np.arange(32)}
    path = write_fits(tmp_path / "a.fits", header, **columns, **{column: 2 ** np.arange(32) // 2})
    expected = read(str(path), quality_bitmask=name)
    (star,), _ = converted(tmp_path, path, quality_bitmask=name)
    assert star["time"][star["mask"] == 1].tolist() == expected.time.value.tolist()
    flux = expected.flux.value / np.median(expected.flux.value) - 1
    assert star["flux"][star["mask"] == 1] == pytest.approx(flux, abs=1e-6)


@pytest.mark.parametrize(
    ("header", "fluxes"),
    [
        ({"ORIGIN": "MIT/QLP", "TICID": 42}, "KSPSAP_FLUX SAP_FLUX KSPSAP_FLUX_ERR"),
        ({"ORIGIN": "MIT/QLP", "TICID": 42, "SECTOR": 56}, "DET_FLUX SAP_FLUX DET_FLUX_ERR"),
        ({"LITE": True, "PCORIGIN": "MAST", "TIC_ID": 42}, "RAW_FLUX CORR_FLUX FLUX_ERR PCA_FLUX"),
    ],
)
def test_the_flux_and_the_star_are_those_that_lightkurve_takes(tmp_path, header, fluxes):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(90, 110, 5) for name in fluxes.split()}
    header = {"TELESCOP": "TESS", **header}
    path = write_fits(tmp_path / "a.fits", header, TIME=range(5), QUALITY=[0] * 5, **columns)
    expected = lightkurve.read(str(path)).normalize()
    (star,), _ = converted(tmp_path, path)
    assert star["flux"] == pytest.approx(np.asarray(expected.flux.value) - 1, abs=1e-6)
    assert star["kepler_id"] == expected.targetid == 42


@pytest.mark.parametrize("form", ["ecsv", "csv"])
def test_the_tables_that_lightkurve_saves(tmp_path, form):
    curve = lightkurve.TessLightCurve(
        time=[1325.5, 1326, 1326.5], flux=[1, 3, 9], quality=[0, 64, 128]
    )
    curve.to_table().write(path := tmp_path / f"TIC 7.{form}")
    (star,), _ = converted(tmp_path, path, quality_bitmask="default")
    assert (star["time"].tolist(), star["flux"].tolist()) == (
        [1325.5, 1326, 1326.5],
        [-0.5, 0.5, 0],
    )


def test_a_name_needs_a_mission(tmp_path):
    text = "time,flux,quality\n1,5,0\n2,5,128\n"
    with pytest.raises(core.DataError, match="whether it is from Kepler, K2, TESS or ZTF"):
        converted(tmp_path, text, quality_bitmask="default")
    for header, masked in (("bkjd", 0), ("btjd", 1)):
        assert (
            converted(tmp_path, text.replace("time", header), quality_bitmask="default")[1].masked
            == masked
        )
