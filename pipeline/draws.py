"""Random numbers that are a pure function of a key, for transforms. They are the same in every release."""

import numpy as np

from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s

__all__ = ["integers", "permuted"]


def integers(key: int, values: Int64s) -> Int64s:
    """Returns an independent, non-negative random integer for each of `values`, such as rows' seeds."""
    return _native.seeds(key, values)


def permuted(key: int, size: int, position: int) -> int:
    """Returns the item at `position` of an endless stream of permutations of `range(size)`."""
    return int(_native.shuffle(key, size, np.array([position]))[0])
