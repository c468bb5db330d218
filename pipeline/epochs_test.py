"""How epoch numbers, restarts and stored arrays move a Loader."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.pipeline import Loader, Process, state_as_array
from feedline.tools.testing import Numbers


def loader(**options):
    def with_step(batch, info):
        return np.full(len(info.indices), info.step)

    return Loader(Numbers(20), 2, transform=with_step, threads=0, **options)


def steps(batches, count=None):
    return [int(batch[0]) for batch in itertools.islice(batches, count)]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 11))))
def test_an_epochs_number_decides_its_batches(epochs):
    batches = loader()
    for epoch, count in epochs:
        batches.set_epoch(epoch)
        assert steps(batches, count) == list(range(10 * epoch, 10 * epoch + min(count, 10)))


@pytest.mark.parametrize(
    ("step", "epochs", "starts"),
    [
        (23, [2, 2, 3], [23, 23, 30]),
        (23, [3, 2], [30, 20]),
        (23, [0, 2], [0, 20]),
        (30, [3, 4], [30, 40]),
    ],
)
def test_a_loaded_state_is_kept_within_its_epoch(step, epochs, starts):
    batches = loader()
    batches.load_state_dict(batches.state_dict(step))
    assert [steps(batches.set_epoch(epoch) or batches, 2)[0] for epoch in epochs] == starts


def test_an_endless_loader_continues_with_each_new_number():
    batches = loader(epochs=None)
    found = [steps(batches.set_epoch(epoch) or batches, 2) for epoch in (5, 5, 6, 0)]
    assert found == [[0, 1], [0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("epoch", [-1, 1.5, 2**62])
def test_a_wrong_epoch_is_refused(epoch):
    with pytest.raises((TypeError, ValueError), match="must be"):
        loader().set_epoch(epoch)


@pytest.mark.parametrize(
    ("shuffle", "count", "warned"), [(True, 4, 1), (True, 3, 0), (True, 10, 0), (False, 4, 0)]
)
def test_restarting_a_shuffled_pass_warns_once(shuffle, count, warned):
    batches = loader(shuffle=shuffle)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        starts = [steps(batches, count)[0] for _ in range(3)]
    assert starts == ([0, 10, 20] if count == 10 else [0, 0, 10 * warned])
    assert [("set_epoch" in str(w.message), w.filename) for w in caught] == [
        (True, __file__)
    ] * warned


@pytest.mark.filterwarnings("ignore:The previous loop")
@pytest.mark.parametrize(("epochs", "starts"), [(1, [0, 0, 10, 20]), (None, [0, 0, 5, 10])])
def test_shuffled_loops_that_all_stop_early_move_on(epochs, starts):
    batches = loader(shuffle=True, epochs=epochs)
    assert [steps(batches, 5)[0] for _ in range(4)] == starts
    assert [steps(batches.seek(0) or batches, 5)[0] for _ in range(3)] == [0, 0, 0]
    assert [steps(batches.set_epoch(0) or batches, 5)[0] for _ in range(3)] == [0, 0, 0]


@pytest.mark.filterwarnings("ignore:The previous loop")
def test_a_look_at_the_data_before_each_pass_costs_no_batch():
    batches = loader(shuffle=True)
    for first in (0, 10, 20):
        steps(batches, 5)
        assert steps(batches) == list(range(first, first + 10))


@given(st.integers(0, 2**59))
def test_a_state_as_an_array_has_one_shape(step):
    array, fresh = state_as_array(loader().state_dict(step)), loader()
    fresh.load_state_dict(array)
    assert (array.shape, array.dtype, fresh.step) == ((1024,), np.uint8, step)


@pytest.mark.parametrize("array", [np.zeros(1024, np.uint8), np.arange(200.0), np.uint8([49])])
def test_another_array_is_not_a_state(array):
    with pytest.raises(ValueError, match="not a Loader's state"):
        loader().load_state_dict(array)


def test_only_a_process_that_was_not_chosen_is_assumed():
    assert loader().process == Process.current() == Process(0, 1)
    assert [each.assumed for each in (loader().process, Process(0, 1))] == [True, False]


@pytest.mark.parametrize("data", [np.ones(3), {"x": np.ones(3)}, [1, 2], iter([])])
def test_what_is_not_a_source_is_pointed_to_adapt(data):
    with pytest.raises(TypeError, match="feedline.adapters.adapt"):
        Loader(data, 2)
