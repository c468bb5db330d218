"""A user's order, as a Loader's `shuffle` and as a source's `own_order`."""

import threading

import numpy as np
import pytest

from feedline.pipeline import Loader, Mixture, Order
from feedline.tools.testing import Numbers, ids_of


class Table(Order):
    def __init__(self, rows):
        self.rows = rows

    def indices(self, positions):
        return np.asarray(self.rows)[positions % self.size]


class Shuffle(Order):
    def indices(self, positions):
        return self.shuffled(positions, self.size)


def test_an_order_decides_the_rows_of_each_epoch():
    assert ids_of(Loader(Numbers(3), 2, shuffle=Table([2, 2, 0]), epochs=2)) == [2, 2, 0] * 2


@pytest.mark.parametrize("source", [Numbers(50), Mixture({"a": Numbers(7), "b": Numbers(30)})])
def test_shuffled_is_the_loaders_own_shuffle(source):
    own, usual = (Loader(source, 9, shuffle=s, seed=4, epochs=None) for s in (Shuffle(), True))
    assert ids_of(map(own.batch_at, range(12))) == ids_of(map(usual.batch_at, range(12)))


@pytest.mark.parametrize("other", [Table(np.array([0, 2, 1])), Shuffle(), True, False])
def test_a_state_of_another_order_is_refused(other):
    state = Loader(Numbers(3), 1, shuffle=Table(np.arange(3))).state_dict(1)
    Loader(Numbers(3), 1, shuffle=Table(np.arange(3))).load_state_dict(state)
    with pytest.raises(ValueError, match="shuffle was 'Table"):
        Loader(Numbers(3), 1, shuffle=other).load_state_dict(state)


def test_an_order_that_cannot_be_identified_says_what_to_define():
    with pytest.raises(TypeError, match=r"identity\(source\)"):
        Loader(Numbers(3), 1, shuffle=Table(threading.Lock())).state_dict()


@pytest.mark.parametrize("rows", [[0, 3], [-1, 0], [0.0, 1.0], [[0], [1]]])
def test_wrong_indices_are_refused(rows):
    with pytest.raises(ValueError, match="Table.indices must return an integer from 0 to 1"):
        Loader(Numbers(2), 2, shuffle=Table(rows)).batch_at(0)


@pytest.mark.parametrize("base", [object, Order])
def test_a_sources_own_order_needs_only_indices(base):
    class Even(base):
        def indices(self, positions):
            return 2 * positions % 6

    class Endless(Numbers):
        def own_order(self, key, order_of):
            return Even()

        def prefetch(self, indices):
            pass

    def with_epochs(batch, info):
        return batch["id"].tolist(), info.epochs.tolist()

    loader = Loader(Endless(6), 4, epochs=None, transform=with_epochs)
    assert loader.batch_at(1) == ([2, 4, 0, 2], [0, 0, 1, 1])
