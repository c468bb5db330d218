"""Random numbers that are a pure function of a key, for transforms. They are the same in every release."""

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s

__all__ = ["integers", "permuted", "uniform"]


def integers(key: int, values: Int64s) -> Int64s:
    """Returns an independent, non-negative random integer for each of `values`, such as rows' seeds."""
    return _native.seeds(key, values)


def uniform(key: int, values: Int64s) -> core.Array:
    """Returns an independent random float for each of `values`, from 0 up to but not including 1."""
    return integers(key, values) % 2**53 / 2**53


def permuted(key: int, size: int, position: int) -> int:
    """Returns the item at `position` of an endless stream of permutations of `range(size)`."""
    return int(_native.shuffle(key, size, np.array([position]))[0])
