"""Strings behaves as the array of `bytes` that it stands for."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from feedline import core
from feedline.core import batches, fingerprints
from feedline.tools.testing import assert_same


@st.composite
def pairs(draw):
    """An array and its Strings, which lie in the middle of a larger buffer."""
    shape = draw(arrays.array_shapes(min_side=0, max_side=4))
    size = int(np.prod(shape))
    items = draw(st.lists(st.binary(max_size=9), min_size=size, max_size=size))
    strings = core.Strings.of([b"before", *items, b"after"])[1:-1].reshape(shape)
    return core.object_array(items).reshape(shape), strings


def plain(value):
    return np.asarray(value) if isinstance(value, core.Strings) else value


@given(pairs(), st.data())
def test_indexing(pair, data):
    array, strings = pair
    rows = st.lists(st.integers(-len(array), len(array) - 1)) if len(array) else st.just([])
    masks = arrays.arrays(bool, len(array))
    key = data.draw(arrays.basic_indices(array.shape, allow_ellipsis=False) | rows | masks)
    assert_same(plain(strings[key]), array[key])


@given(pairs())
def test_work_on_batches(pair):
    mask = np.arange(2 * len(pair[0])) % 2 == 1
    for work in (
        lambda leaf: batches.concatenate([leaf, leaf[:1]]),
        lambda leaf: batches.spread(leaf, mask),
        lambda leaf: pickle.loads(pickle.dumps(leaf)),
        lambda leaf: leaf.copy(),
    ):
        found = work(pair[1])
        assert isinstance(found, core.Strings)
        assert_same(np.asarray(found), work(pair[0]))
    for work in (
        lambda leaf: batches.concatenate([leaf, pair[0]]),
        lambda leaf: batches.unstack(leaf, len(leaf)),
        lambda leaf: core.Ragged(leaf, [0, 0, len(leaf)]).to_dense(),
        lambda leaf: fingerprints.of_batch({"a": leaf}),
        lambda leaf: leaf == b"",
        lambda leaf: leaf != b"",
    ):
        assert_same(work(pair[1]), work(pair[0]))


@given(pairs())
def test_arrow_takes_it(pair):
    converted = pa.array(pair[1])
    converted.validate(full=True)
    assert converted.to_pylist() == pair[0].tolist()


def test_arrow_makes_no_copy():
    strings = core.Strings(b"..abc", [2, 3, 5])
    _, offsets, data = pa.array(strings).buffers()
    assert (offsets.address, data.address) == (
        strings.offsets.ctypes.data,
        strings.data.ctypes.data,
    )
    assert pa.table({"a": strings})["a"].to_pylist() == [b"a", b"bc"]


def test_a_slice_pickles_without_the_rest():
    assert len(pickle.dumps(core.Strings.of([b"a", bytes(10_000)])[:1])) < 1000


@pytest.mark.parametrize("offsets", [[], [0, 4], [2, 1], [-1, 1], [0.0, 1.0], [[0, 1]]])
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(core.ArgumentError, match="offsets must be non-decreasing integers"):
        core.Strings(b"abc", offsets)
