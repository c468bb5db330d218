"""Statistics against NumPy's."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.pipeline import Filter, Map, Statistics, Subset, statistics
from feedline.pipeline.scans import _statistics
from feedline.tools.testing import Numbers

LEVELS = [0, 0.01, 0.12345, 0.5, 0.99, 1]


def source_of(leaf):
    return Map(Numbers(len(leaf)), lambda batch: {"nest": {"x": batches.take(leaf, batch["id"])}})


def check(found, values):
    values = values.astype(float)
    assert found.count == len(values)
    for name in ("mean", "std", "min", "max"):
        expected = getattr(np, f"nan{name}")(values, axis=0)
        np.testing.assert_allclose(getattr(found, name), expected, 1e-9, 1e-9, strict=True)
    np.testing.assert_allclose(
        found.quantile(LEVELS), np.nanquantile(values, LEVELS, 0), 1e-9, 1e-9, strict=True
    )


@settings(max_examples=40)
@given(
    st.integers(1, 400),
    st.sampled_from([(), (1,), (7,), (2, 3)]),
    st.sampled_from(["float32", "float64", "uint8", "bool"]),
    st.booleans(),
)
def test_they_are_numpys_for_any_threads(rows, shape, dtype, ragged):
    rng = np.random.default_rng(rows)
    values = (rng.lognormal(size=(rows, *shape)) // 0.5).astype(dtype)
    values += np.array(1e6 * (dtype == "float64"), dtype)
    splits = np.sort(np.r_[0, rng.integers(rows, size=rows // 2), rows])
    source = source_of(core.Ragged(values, splits) if ragged else values)
    found = statistics(source, "nest/x", threads=0)
    assert found == statistics(source, ["nest/x"], threads=3) == json.loads(json.dumps(found))
    check(found["nest/x"], values.reshape(-1, *shape[-1:]))


def test_stacked_sources_and_images_of_varying_size():
    images = core.object_array([np.arange(n * 6).reshape(n, 2, 3) for n in range(1, 99)])
    source = Subset(
        Filter(source_of(images), lambda b: [len(x) > 9 for x in b["nest"]["x"]]), range(50)
    )
    check(statistics(source, "nest/x")["nest/x"], np.concatenate(images[9:59]).reshape(-1, 3))


def test_values_that_are_not_finite_are_counted_and_left_out():
    values = np.c_[np.arange(200.0), np.arange(200.0), np.full(200, np.nan)]
    values[::3, 1], values[1, 1] = np.nan, np.inf
    found = statistics(source_of(values), "nest/x")["nest/x"]
    restored = Statistics(json.loads(json.dumps(found, allow_nan=False)))
    assert (restored.missing.tolist(), restored["mean"][2]) == ([0, 68, 200], None)
    values[1, 1] = np.nan
    np.testing.assert_allclose(
        restored.quantile(0.99), [*np.nanquantile(values[:, :2], 0.99, 0), np.nan]
    )
    np.testing.assert_allclose(restored.std[:2], np.nanstd(values[:, :2], 0))


@pytest.mark.parametrize("ordered", [False, True])
def test_beyond_the_exact_size_a_quantile_is_close_in_rank(monkeypatch, ordered):
    monkeypatch.setattr(_statistics, "_VALUES_KEPT", 0)  # So the least is kept.
    values = np.random.default_rng(0).lognormal(size=300_000)
    rising, levels = np.sort(values), np.linspace(0, 1, 201)
    found = statistics(source_of(rising if ordered else values), "nest/x")["nest/x"]
    assert abs(np.searchsorted(rising, found.quantile(levels)) / len(values) - levels).max() < 0.005
    assert (found.min, found.max, found.mean) == (
        rising[0],
        rising[-1],
        pytest.approx(values.mean()),
    )


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda b: {"y": b["id"]}, "no leaf 'x'.*Available: y"),
        (lambda b: {"x": b["id"].astype("S")}, "takes numbers"),
        (lambda b: {"x": np.zeros((len(b["id"]),) * 2)}, "must have one size"),
    ],
)
def test_mistakes_are_named(fn, message):
    with pytest.raises(core.ArgumentError, match=message):
        statistics(Map(Numbers(30), fn), "x")
    with pytest.raises(core.ArgumentError, match="from 0 to 1, not 99"):
        statistics(Numbers(3), "id")["id"].quantile(99)
