"""The batches of a run are cut from one read, and equal those that are read alone."""

import collections
from unittest import mock

import numpy as np
import pytest

from feedline import core
from feedline.core import batches
from feedline.pipeline import Loader, Packed
from feedline.pipeline.execution import _iterator, _prefetch
from feedline.pipeline.execution._steps import slice_rows
from feedline.pipeline.sources import _packed
from feedline.tools.testing import assert_same
from feedline.tools.testing.documents import Documents

Pair = collections.namedtuple("Pair", ["left", "right"])

ROWS = 60
TEXTS = core.Strings.of([b"x" * (n % 5) for n in range(2 * ROWS)])
LISTS = core.Ragged.from_row_lengths(TEXTS, [1, 0, 5] * (ROWS // 3))
BATCH = {
    "dense": np.arange(2 * ROWS, dtype=">i2").reshape(ROWS, 2),
    "strided": np.arange(4 * ROWS).reshape(2, -1).T[::-2],
    "no columns": np.zeros((ROWS, 0)),
    "objects": np.asarray(TEXTS[:ROWS]),
    "strings": {"flat": TEXTS[ROWS:], "pairs": TEXTS.reshape(ROWS, 2)},
    "ragged": Pair(LISTS, core.Ragged.from_row_lengths(LISTS, [0, 2] * (ROWS // 2))),
    "nested": core.Ragged.from_row_lengths(LISTS, [2, 0] * (ROWS // 2)),
    "sparse": core.Sparse([[0, 1], [31, 0]], [5, 6], (ROWS, 2)),
}


class Rows(core.IndexableSource):
    rowwise = True

    def __len__(self):
        return ROWS

    def read(self, indices):
        return batches.take(BATCH, np.asarray(indices))


def test_slices_are_those_of_each_leaf():
    for start, stop in np.sort(np.random.default_rng(0).integers(ROWS + 1, size=(200, 2))).tolist():
        assert_same(slice_rows(BATCH, start, stop), batches.take(BATCH, slice(start, stop)))


def test_a_slice_is_a_view_that_may_be_written_only_if_the_whole_may():
    whole = np.zeros(5)
    slice_rows(whole, 1, 3)[:] = 7
    assert whole.tolist() == [0, 7, 7, 0, 0]
    whole.flags.writeable = False
    assert not slice_rows(whole, 1, 3).flags.writeable


@pytest.mark.parametrize("key", ["dense", "nested", "strings"])
def test_rows_beyond_a_leaf_are_refused(key):
    with pytest.raises(core.ArgumentError, match="no such rows"):
        slice_rows(BATCH[key], 3, ROWS + 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_deferred_batches_equal_single_ones(workers):
    loader = Loader(Rows(), 7, shuffle=True, epochs=20, workers=workers)
    found = [*loader]
    assert_same(found, [loader.batch_at(step) for step in range(len(found))])
    assert loader.stats().rows == sum(map(batches.rows_of, found))


@pytest.mark.usefixtures("untimed")
def test_ctrl_c_while_a_batch_is_cut_loses_nothing():
    iterator, found = iter(Loader(Recorded(100), 1)), []
    with (
        mock.patch.object(_iterator, "slice_rows", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        found.extend(iterator)
    assert np.concatenate([*found, *iterator]).tolist() == [*range(100)]


def test_a_run_makes_the_objects_of_only_one_batch():
    run = Loader(Rows(), 10)._steps.make(range(6))
    assert [made[0] for made in run.made[1:]] == [0, 10, 20, 30, 40]


class Recorded(core.IndexableSource):
    """Notes the number of rows in each read. A row is its index, or that many bytes."""

    rowwise = True

    def __init__(self, rows, size=None):
        self.rows, self.size, self.reads = rows, size, []

    def __len__(self):
        return self.rows

    def read(self, indices):
        self.reads.append(len(indices))
        return (
            indices if self.size is None else core.object_array([bytes(self.size)] * len(indices))
        )


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(_prefetch, "_SECONDS_PER_RUN", 1e6)


@pytest.mark.usefixtures("untimed")
def test_runs_are_long_until_the_pass_nears_its_end():
    source = Recorded(20_000)
    assert np.concatenate([*Loader(source, 1, threads=1)]).tolist() == [*range(20_000)]
    assert max(source.reads) == 640
    assert max(source.reads[-2:]) <= 128


@pytest.mark.usefixtures("untimed")
def test_runs_of_large_objects_stay_short():
    source = Recorded(2000, 1 << 15)
    assert sum(map(len, Loader(source, 1, threads=1))) == 2000
    assert max(source.reads) == 64


def test_packed_rows_are_laid_out_and_copied_in_one_call():
    loader = Loader(Packed(Documents([3, 9, 20, 1] * 50), 8, shift="document"), 4)
    with mock.patch.object(_packed, "_native", wraps=_packed._native) as native:
        assert len(loader._steps.make(range(20)).made) == 20
    assert [name for name, *_ in native.method_calls] == ["pack_rows"]
