"""Work on rows must treat every kind of leaf and nest alike."""

import collections

import numpy as np
import pytest

from feedline import core
from feedline.core import batches
from feedline.tools.testing import assert_same

Pair = collections.namedtuple("Pair", ["left", "right"])

BATCH = {
    "dense": np.arange(6, dtype=np.int16).reshape(3, 2),
    "pair": Pair(core.object_array([b"a", b"", b"c\0"]), core.Ragged([1.0, 2, 3], [0, 1, 1, 3])),
    "sparse": core.Sparse([[0, 1], [2, 0]], [5, 6], (3, 2)),
    "images": core.object_array([np.ones((n, n, 3), np.uint8) for n in (1, 2, 3)]),
}


def test_stack_undoes_unstack():
    stacked = batches.stack(batches.unstack(BATCH, 3))
    assert_same(stacked, BATCH)
    assert type(stacked["pair"]) is Pair


@pytest.mark.parametrize("sizes", [[3], [1, 2], [0, 2, 0, 1]])
def test_concatenate_undoes_split(sizes):
    assert_same(batches.concatenate(batches.split(BATCH, sizes)), BATCH)


def test_spread_adds_zero_rows():
    mask = np.array([False, True, True, False, True])
    spread = batches.spread(BATCH, mask)
    assert_same(batches.take(spread, np.flatnonzero(mask)), BATCH)
    zero = batches.take(spread, 0)
    assert zero["dense"].tolist() == [0, 0]
    assert (zero["pair"].left, len(zero["pair"].right)) == (b"", 0)
    assert (len(zero["sparse"].values), zero["images"].shape) == (0, (0, 0, 3))


def test_mismatches_name_the_leaf():
    with pytest.raises(core.ArgumentError, match="'dense' is 3 rows"):
        batches.check_rows(BATCH, 2, "test")
    with pytest.raises(core.ArgumentError, match="differ in structure at 'a'"):
        batches.stack([{"a": {"b": 1}}, {"a": {"c": 1}}])
    with pytest.raises(core.ArgumentError, match="Cannot join 'a'"):
        batches.concatenate([{"a": np.zeros((1, 2))}, {"a": np.zeros((1, 3))}])
