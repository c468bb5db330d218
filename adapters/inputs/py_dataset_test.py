"""A Keras PyDataset's epoch hooks are called once for each pass."""

import itertools

import keras
import numpy as np
import pytest

from feedline.adapters import adapt


class Rolling(keras.utils.PyDataset):
    """Its batches are views of an array that it changes in place after each epoch."""

    def __init__(self, count=6):
        super().__init__()
        self.rows, self.calls, self.count = np.arange(6), [], count

    @property
    def num_batches(self):
        return self.count

    def __getitem__(self, index):
        return self.rows[index % 6 : index % 6 + 1]

    def on_epoch_begin(self):
        self.calls.append("begin")

    def on_epoch_end(self):
        self.calls.append("end")
        self.rows += 10


def taken(batches, count=None):
    return [int(batch[0]) for batch in itertools.islice(batches, count)]


@pytest.mark.parametrize("output", ["get_numpy_iterator", "get_torch_dataloader", "get_tf_dataset"])
@pytest.mark.parametrize("count", [None, 6])
def test_each_pass_is_an_epoch_even_after_a_peek(output, count):
    data = Rolling()
    adapter = adapt(data)
    assert taken(getattr(adapter, output)(), 2) == [0, 1]
    found = [taken(adapter.get_numpy_iterator(), count) for _ in range(2)]
    assert found == [list(range(6)), list(range(10, 16))]
    assert (data.calls, adapter.num_batches) == (["begin", "end"] * 2, 6)


@pytest.mark.parametrize("count", [6, None])
def test_an_epoch_that_was_cut_short_ends_before_the_next(count):
    data = Rolling(count)
    adapter = adapt(data)
    assert [taken(adapter.get_numpy_iterator(), 4) for _ in range(2)] == [
        [0, 1, 2, 3],
        [10, 11, 12, 13],
    ]
    assert (data.calls, adapter.num_batches) == (["begin", "end", "begin"], count)


def test_it_is_batched_already():
    with pytest.raises(ValueError, match="batched already"):
        adapt(Rolling(), batch_size=2)
