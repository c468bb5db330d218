"""Confidence intervals for times. A time's noise is proportional to it, so they use logarithms."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval.

    Attributes:
        value: The estimate.
        low: The lower bound, or None if there are too few measurements for an interval.
        high: The upper bound, or None if there are too few measurements for an interval.
    """

    value: float
    low: float | None
    high: float | None


@functools.cache
def t_quantile(confidence: float, freedom: int) -> float:
    """Returns the two-sided critical value of Student's t, with `freedom` degrees of freedom.

    >>> round(t_quantile(0.95, 4), 3)
    2.776
    """
    # With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine.
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos(angles).clip(0) ** (freedom - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, angles))


def spread_interval(
    repeats: Sequence[float], confidence: float, value: float | None = None
) -> Interval:
    """Returns the geometric mean of independent repeats, with its confidence interval.

    If `value` is given, it is the estimate, and the repeats decide only the interval's width.
    """
    logs = np.log(repeats)
    value = math.exp(logs.mean()) if value is None else value
    return _around(value, _variance(logs), len(logs) - 1, confidence)


def ratio_interval(over: Sequence[float], under: Sequence[float], confidence: float) -> Interval:
    """Returns the ratio of two geometric means of unpaired repeats, with Welch's interval."""
    logs = [np.log(over), np.log(under)]
    value = math.exp(logs[0].mean() - logs[1].mean())
    if min(map(len, logs)) < 2:
        return Interval(value, None, None)
    total = sum(map(_variance, logs))
    weight = sum(_variance(each) ** 2 / (len(each) - 1) for each in logs)
    return _around(value, total, max(1, int(total**2 / weight)) if weight else 1, confidence)


def _variance(logs: np.ndarray) -> float:
    """Returns the variance of the mean."""
    return float(logs.var(ddof=1)) / len(logs) if len(logs) > 1 else 0.0


def _around(value: float, variance: float, freedom: int, confidence: float) -> Interval:
    if freedom < 1:
        return Interval(value, None, None)
    factor = math.exp(min(t_quantile(confidence, freedom) * math.sqrt(variance), 100))
    return Interval(value, value / factor, value * factor)
