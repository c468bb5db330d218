"""What a user's wrapper inherits when it moves rows or changes batches."""

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Mixture, Wrapper
from feedline.tools.testing.documents import Documents


class Rolled(Wrapper):
    def __init__(self, source, shift):
        super().__init__(source)
        self.shift = shift

    def locate(self, indices):
        return (indices + self.shift) % len(self)


class Padded(Wrapper):
    def finish(self, batch, rows):
        return batch["tokens"].to_dense()


def test_moved_rows_have_their_own_fingerprint_and_no_shards():
    source = Documents([1] * 10, [4, 6])
    state = Loader(Rolled(source, 1), 2).state_dict()
    Loader(Rolled(source, 1), 2).load_state_dict(state)
    with pytest.raises(core.FeedlineError, match="fingerprint|other data"):
        Loader(Rolled(source, 2), 2).load_state_dict(state)
    assert (Rolled(source, 1).shard_sizes, Padded(source).shard_sizes) == (None, [4, 6])


def test_moving_the_rows_of_a_mixture_is_refused():
    mixture = Mixture({"a": Documents([1] * 5), "b": Documents([2] * 5)}, {"a": 9, "b": 1})
    with pytest.raises(core.ArgumentError, match="Rolled cannot take a Mixture"):
        Loader(Rolled(mixture, 5), 2, epochs=None).batch_at(0)


def test_a_wrapper_that_pads_gets_one_batch_at_a_time():
    widths = [batch.shape[1] for batch in Loader(Padded(Documents(np.arange(400))), 2)]
    assert widths == [*range(1, 400, 2)]
