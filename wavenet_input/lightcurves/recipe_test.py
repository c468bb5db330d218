"""AstroWaveNet's recipe, its variants and its splits."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, records
from feedline.tools.testing.light_curve_files import converted, write_fits
from feedline.wavenet_input import KeplerLightCurves, Recipe
from feedline.wavenet_input.lightcurves import _recipe

NAN = float("nan")


def quarter(folder, number, cadences, flux, time=None, quality=0):
    return write_fits(
        folder / f"q{number}.fits",
        {"KEPLERID": 7, "QUARTER": number},
        TIME=np.divide(cadences, 48) if time is None else time,
        CADENCENO=cadences,
        PDCSAP_FLUX=flux,
        SAP_QUALITY=np.broadcast_to(quality, len(flux)),
    )


def test_each_step_on_a_star_small_enough_to_follow(tmp_path):
    first = quarter(tmp_path, 1, [10, 11, 12, 13, 14], [NAN, 8, 16, 24, 160], quality=128)
    second = quarter(tmp_path, 2, [9000, 9001, 9002], [1, 4, 5])
    # Over the medians 20 and 4, less 1. Their median absolute value is 0.25.
    centred, sigma = np.array([-0.6, -0.2, 0.2, 7, -0.75, 0, 0.25]), 1.4826 * 0.25
    for changes, expected in [
        ({"clip_lowest": 1}, centred.clip(-0.6, 5 * sigma) / sigma),
        ({"clip_lowest": 0, "clip_above": 0, "divide_by_sigma": False}, centred),
        ({"clip_lowest": 0, "clip_below": 1}, (centred / sigma).clip(-1, 5)),
        ({"clip_lowest": 2, "invert": True}, (-centred).clip(-0.2, None) / sigma),
    ]:
        recipe = Recipe.named("astrowavenet", **changes)
        (star,), done = converted(tmp_path, second, first, recipe=recipe)
        assert star["flux"][star["mask"] == 1] == pytest.approx(expected, abs=1e-6)
    assert star["cadence_no"].tolist() == list(range(11, 9003))
    assert star["cadence_no"][star["mask"] == 1].tolist() == [11, 12, 13, 14, 9000, 9001, 9002]
    assert star["time"] == pytest.approx(star["mask"] * star["cadence_no"] / 48)
    assert not star["flux"][star["mask"] == 0].any()
    assert (done.rows, sum(done.dropped.values())) == (8, 1)
    with pytest.warns(UserWarning, match="no good cadence"):
        (star,), _ = converted(tmp_path, second, first, recipe=recipe, quality_bitmask="hard")
    assert star["cadence_no"].tolist() == [9000, 9001, 9002]


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(60, 300))
def test_the_recipe_bounds_the_flux_and_sets_its_spread(tmp_path_factory, seed, size):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("star")
    cadences = np.cumsum(1 + 40 * (rng.random(size) < 0.02))
    flux = np.where(rng.random(size) < 0.1, NAN, 4e4 + 12 * rng.standard_cauchy(size).clip(-99, 99))
    path = quarter(folder, 3, cadences, flux, quality=rng.integers(0, 2**20, size))
    (star,), done = converted(folder, path, recipe="astrowavenet")
    values = star["flux"][star["mask"] == 1]
    assert len(values) == np.isfinite(flux).sum() == done.steps - done.masked
    assert values.max() < 5.00001
    assert (values == values.min()).sum() >= 21
    assert np.array_equal(np.sort(values), values[np.argsort(flux[np.isfinite(flux)])])
    (batch,) = KeplerLightCurves(done.paths, "eval").build(1)
    assert np.array_equal(batch["autoregressive_input"].ravel(), star["flux"])


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("SCR1", [0, 13, 16, 9, 5, 1, 4, 17]),
        ("SCR2", [0, 1, 4, 13, 16, 9, 5, 17]),
        ("SCR3", [0, 16, 13, 9, 5, 4, 1, 17]),
    ],
)
def test_scrambling_moves_the_flux_and_not_the_time(tmp_path, order, expected):
    files = [
        quarter(tmp_path, q, np.arange(3) + 3 * n, [128, 128, 128 + q], np.arange(3.0) + 3 * n)
        for n, q in enumerate(sorted(expected))
    ]
    (star,), _ = converted(tmp_path, *files, recipe=Recipe(scramble=order))
    assert (128 * star["flux"][2::3]).tolist() == expected
    assert star["time"].tolist() == list(range(24))


def test_a_scrambled_flux_gets_the_time_that_was_missing(tmp_path):
    first = quarter(tmp_path, 1, [0, 1, 2], [NAN, 4, 4], [NAN, 11, 12])
    second = quarter(tmp_path, 2, [3, 4], [1, 3], [13, 14])
    recipe = Recipe(scramble="SCR3", by_cadence_no=True)
    (star,), _ = converted(tmp_path, first, second, recipe=recipe)
    assert star["flux"].tolist() == [-0.5, 0.5, 0, 0, 0]
    assert (star["time"].tolist(), star["mask"].tolist()) == ([10, 11, 0, 13, 14], [1, 1, 0, 1, 1])


def test_a_file_with_no_cadence_numbers_counts_them_from_its_times(tmp_path):
    (star,), _ = converted(
        tmp_path, "time,flux\n1,4\n2,5\n3,4\n6,5\n", recipe=Recipe(by_cadence_no=True)
    )
    assert (star["cadence_no"].tolist(), star["mask"].tolist()) == ([*range(6)], [1, 1, 1, 0, 0, 1])


@pytest.mark.parametrize(
    ("text", "recipe", "message"),
    [
        ("time,flux\n1,4\n2,4\n3,5\n", Recipe(divide_by_sigma=True), "its sigma is 0"),
        ("time,flux\n1,4\n2,5\n3,6\n", "astrowavenet", "too few to raise the lowest 20"),
        ("time,flux\n1,4\n2,5\n", Recipe(scramble="SCR1"), "which of Kepler's quarters"),
        ("time,flux,cadenceno\n1,4,7\n2,5,7\n", Recipe(by_cadence_no=True), "number 7 after 7"),
        ("time,flux,cadenceno\n1,4,7\n2,5,9e9\n", Recipe(by_cadence_no=True), "would have more"),
    ],
)
def test_a_star_that_the_recipe_does_not_fit(tmp_path, text, recipe, message):
    with pytest.raises(core.DataError, match=message):
        converted(tmp_path, text, recipe=recipe)


@pytest.mark.parametrize(
    "change",
    [{"clip_above": -1}, {"cadence": NAN}, {"split": (1, 2)}, {"scramble": "1"}],
)
def test_a_wrong_option_is_named(change):
    with pytest.raises(core.ArgumentError, match=next(iter(change))):
        Recipe.named("astrowavenet", **change)


def test_an_unknown_option_is_a_type_error():
    with pytest.raises(core.ArgumentTypeError, match="no option 'clip'"):
        Recipe.named("astrowavenet", clip=1)


def test_a_star_stays_in_its_split_with_all_its_bands(tmp_path):
    def splits(stars):
        rows = "".join(f"{s},{band},{t},5\n" for s in stars for band in "gr" for t in (1, 2))
        _, done = converted(
            tmp_path, "kic,band,time,flux\n" + rows, recipe=Recipe(split=(80, 10, 10))
        )
        assert done.splits["val"] == (f"{tmp_path}/out/lc-val-00000-of-00001",)
        found = [(r["kepler_id"], k) for k, v in done.splits.items() for r in records.head(v, 999)]
        assert collections.Counter(split for _, split in found) == done.split_sizes
        return set(found)

    few, many = splits(range(40)), splits(range(100)[::-1])
    assert (len(few), len(many), few < many) == (40, 100, True)


def test_the_splits_have_their_shares_and_never_change():
    splits = [_recipe.split_of(str(star), (80, 10, 10)) for star in range(11_440_000, 11_460_000)]
    assert collections.Counter(splits) == {"train": 16061, "val": 1945, "test": 1994}
    assert "".join(split[1] for split in splits[:40]) == "rrerrrarrrerarrrrrrarrrraerrrerrrrrerrrr"
