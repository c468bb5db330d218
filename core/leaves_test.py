"""Ragged and Sparse behave as the lists and the dense arrays that they stand for."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.tools.testing import assert_same

ROWS = st.lists(st.lists(st.integers(-9, 9), max_size=4), min_size=1, max_size=6)


def ragged(rows):
    values = np.array([value for row in rows for value in row], np.int64)
    return core.Ragged.from_row_lengths(values, [len(row) for row in rows])


@given(ROWS, st.data())
def test_ragged_indexes_as_a_list_does(rows, data):
    leaf = ragged(rows)
    part = data.draw(st.slices(len(rows)))
    chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1)))
    assert leaf.to_list() == [row.tolist() for row in leaf] == rows
    assert leaf[part].to_list() == rows[part]
    assert leaf[np.array(chosen, int)].to_list() == [rows[i] for i in chosen]
    assert leaf[-1].tolist() == rows[-1]
    assert_same(pickle.loads(pickle.dumps(leaf)), leaf)


@given(ROWS, st.data())
def test_sparse_indexes_as_its_dense_form_does(rows, data):
    dense = ragged(rows).to_dense()
    leaf = core.Sparse(np.argwhere(dense), dense[dense != 0], dense.shape)
    chosen = np.array(data.draw(st.lists(st.integers(0, len(rows) - 1))), int)
    assert_same(leaf.to_dense(), dense)
    assert_same(leaf[chosen].to_dense(), dense[chosen])
    assert_same(leaf[0].to_dense(), dense[0])


def test_nested_rows_pad_on_every_level():
    leaf = core.Ragged(core.Ragged([b"a\0", b"b", b"c"], [0, 2, 3]), [0, 0, 2])
    assert leaf.shape == (2, None, None)
    assert leaf.to_dense().tolist() == [[[b"", b""], [b"", b""]], [[b"a\0", b"b"], [b"c", b""]]]


@pytest.mark.parametrize("splits", [[], [1, 2], [0, 1], [0, 2, 1, 2], [0.0, 2.0], [[0, 2]]])
def test_bad_row_splits_are_refused(splits):
    with pytest.raises(core.ArgumentError, match="row_splits"):
        core.Ragged([1, 2], splits)


@pytest.mark.parametrize("indices", [[[2, 0]], [[-1, 0]], [[0]], [[0, 0], [1, 1]]])
def test_bad_sparse_indices_are_refused(indices):
    with pytest.raises(core.ArgumentError, match="(?i)ind(ex|ices)"):
        core.Sparse(indices, [1], (2, 2))
