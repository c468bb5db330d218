"""The accuracy gate's statistics, on made-up predictions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from feedline.edgetpu_bench import Evaluation
from feedline.edgetpu_bench.gate import _accuracy


def evaluation(scores):
    return Evaluation("m", "", "cpu", {}, 0, **_accuracy.figures(scores))


def judged(old, new, tolerance=0.01):
    count = len(next(iter(old.values())))
    old = old | {"index": np.arange(count), "id": np.full(count, None)}
    return _accuracy.judge(old, new, evaluation(old), evaluation(new), tolerance)


def classified(right):
    return _accuracy.of_classes(np.eye(2)[np.asarray(right, int)], np.ones(len(right), int))


def regressed(errors):
    return _accuracy.of_values(errors, np.zeros_like(errors), np.ones_like(errors))


@given(arrays.arrays(np.int8, (9, 9), elements={"min_value": 0, "max_value": 3}))
def test_of_equal_scores_the_first_ranks_higher(outputs):
    scores, ranked = (
        _accuracy.of_classes(outputs, np.arange(9)),
        np.argsort(-outputs, kind="stable"),
    )
    assert scores["prediction"].tolist() == ranked[:, 0].tolist()
    for name, count in (("top1", 1), ("top5", 5)):
        assert scores[name].tolist() == [n in ranked[n, :count] for n in range(9)]


@pytest.mark.parametrize(
    ("right", "count", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718), (20, 20, 0.8389, 1)],
)
def test_wilsons_interval(right, count, low, high):
    found = evaluation(classified(np.arange(count) < right)).top1
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


def test_the_intervals_hold_the_truth_about_19_times_in_20():
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        case = rng.choice(4, 200, p=[0.2, 0.02, 0.06, 0.72])
        classes = judged(classified(case > 1), classified(case % 2))
        # The values of one example move together, so they must not count as independent.
        errors = rng.normal(0, 1, (200, 1)).repeat(3, 1)
        values = judged(regressed(errors), regressed(errors + rng.normal(0, 0.75, (200, 1))))
        truths = [
            (classes.difference, -0.04),
            (classes.baseline.top1, 0.78),
            (values.difference, 0.25),
            (values.baseline.rmse, 1),
            (values.baseline.mae, (2 / np.pi) ** 0.5),
        ]
        held.append([found.low <= truth <= found.high for found, truth in truths])
    assert np.mean(held, 0) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    ("count", "lost", "gained", "verdict"),
    [
        (1, 0, 0, "unchanged"),
        (1000, 10, 0, "unchanged"),
        (1000, 11, 0, "regression"),
        (1000, 111, 100, "inconclusive"),
        (20, 1, 0, "inconclusive"),
        (20, 0, 1, "unchanged"),
        (1000, 0, 11, "improvement"),
    ],
)
def test_verdicts(count, lost, gained, verdict):
    rows = np.arange(count)
    found = judged(classified(rows >= gained), classified(rows < count - lost))
    assert (found.verdict, len(found.changed)) == (verdict, lost + gained)
    assert [each.candidate for each in found.changed] == [0] * lost + [1] * gained


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (1, 1.009, "unchanged"),
        (1, 1.02, "regression"),
        (1, 0.98, "improvement"),
        (0, 0, "unchanged"),
        (0, 1e-3, "regression"),
        (1, np.nan, "regression"),
        (np.nan, 1, "improvement"),
    ],
)
def test_an_errors_tolerance_is_a_share_of_the_baselines(old, new, verdict):
    errors = np.random.default_rng(0).normal(0, 50, (100, 1))
    assert judged(regressed(errors * old), regressed(errors * new)).verdict == verdict
