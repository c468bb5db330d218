"""The intervals against SciPy's, and against what they promise."""

import numpy as np
import pytest
from scipy import stats

from feedline import measure


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 40, 1000])
@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.99])
def test_t_quantile(confidence, freedom):
    expected = stats.t.ppf((1 + confidence) / 2, freedom)
    assert measure.t_quantile(confidence, freedom) == pytest.approx(expected, rel=1e-4)


def test_intervals_hold_the_truth_as_often_as_they_say():
    rng = np.random.default_rng(0)
    hits = np.zeros(2)
    for _ in range(2000):
        first, second = rng.lognormal(np.log(3), 0.1, 5), rng.lognormal(np.log(2), 0.02, 8)
        one, both = (
            measure.spread_interval(first, 0.95),
            measure.ratio_interval(first, second, 0.95),
        )
        hits += [one.low < 3 < one.high, both.low < 1.5 < both.high]
    np.testing.assert_allclose(hits / 2000, 0.95, atol=0.015)


def test_one_measurement_gives_no_bounds():
    assert measure.spread_interval([1.0], 0.95) == measure.Interval(1, None, None)
    assert measure.ratio_interval([1.0], [1.0, 1.0], 0.95) == measure.Interval(1, None, None)
