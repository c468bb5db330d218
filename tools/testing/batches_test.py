"""Most tests rest on assert_same, so it must notice every kind of difference."""

import numpy as np
import pytest

from feedline import core
from feedline.tools.testing import assert_same


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.int32(1), np.int64(1)),
        (np.zeros(2), np.zeros((2, 1))),
        (np.zeros(2), np.ones(2)),
        (b"a", "a"),
        (b"a", b"a\0"),
        ([1], [1, 1]),
        ({"a": 1}, {"a": 1, "b": 1}),
        ({"a": (1, 2)}, {"a": (1, 3)}),
        (core.Ragged([1, 2], [0, 1, 2]), core.Ragged([1, 2], [0, 2, 2])),
        (core.Ragged([1, 2], [0, 1, 2]), np.array([[1], [2]])),
        (core.object_array([np.zeros(1)]), core.object_array([np.ones(1)])),
    ],
)
def test_differences_are_noticed(first, second):
    assert_same(first, first)
    for pair in ((first, second), (second, first)):
        with pytest.raises((AssertionError, core.ArgumentError)):
            assert_same(*pair)
