"""Weighted and Balanced."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.pipeline import Balanced, Loader, Map, Mixture, Process, Weighted
from feedline.tools.testing import Numbers, ids_of


def counts_by_epoch(order, size, epochs, seed=0):
    ids = ids_of(Loader(Numbers(size), 7, shuffle=order, seed=seed, epochs=epochs, threads=0))
    return np.array([np.bincount(each, minlength=size) for each in np.reshape(ids, (epochs, size))])


@given(
    st.lists(st.just(0) | st.floats(1e-3, 1e3), min_size=1, max_size=40).filter(any),
    st.integers(0, 2**64 - 1),
)
def test_a_row_comes_as_seldom_as_its_weight_allows(weights, seed):
    shares = np.array(weights) / sum(weights) * len(weights)
    counts = counts_by_epoch(Weighted(weights), len(weights), 8, seed)
    assert (abs(counts - shares) < 1).all()
    assert (abs(counts.sum(axis=0) - 8 * shares) < 1).all()


def test_equal_weights_are_a_shuffle_and_a_pattern_in_the_weights_is_not_one_in_the_draws():
    assert (counts_by_epoch(Weighted(np.full(1000, 0.1)), 1000, 3) == 1).all()
    light = counts_by_epoch(Weighted([1, 3] * 500), 1000, 4)[:, ::2].sum(axis=1)
    assert (abs(light - 250) < 50).all()


@given(st.lists(st.sampled_from(["a", "b", "c", "d"]), min_size=1, max_size=40))
def test_classes_come_equally_often_and_their_rows_take_turns(labels):
    counts, labels = counts_by_epoch(Balanced(labels), len(labels), 5), np.array(labels)
    for table in (counts, counts.cumsum(axis=0)):
        members = [table[:, labels == label] for label in set(labels)]
        assert np.ptp([each.sum(axis=1) for each in members], axis=0).max() <= 1
        assert all(np.ptp(each, axis=1).max() <= 1 for each in members)


def labelled(batch):
    return batch | {"label": batch["id"] // 8, "pair": np.c_[batch["id"], batch["id"]]}


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (Weighted(np.arange(10)), [6, 5, 8, 7, 6, 8, 2, 9, 9, 4, 7, 8]),
        (Weighted("id"), [6, 5, 8, 7, 6, 8, 2, 9, 9, 4, 7, 8]),
        (Balanced(np.arange(10) // 8), [3, 8, 4, 9, 8, 9, 7, 8, 1, 6, 8, 8]),
        (Balanced("label"), [3, 8, 4, 9, 8, 9, 7, 8, 1, 6, 8, 8]),
    ],
)
def test_the_draws_are_pinned_on_any_number_of_hosts(order, expected):
    options = {"global_batch_size": 12, "shuffle": order, "seed": 3, "epochs": None}
    source = Map(Numbers(10), labelled)
    hosts = [Loader(source, process=Process(index, 3), **options) for index in range(3)]
    for host in hosts:
        host.load_state_dict(Loader(source, **options).state_dict(1000))
    assert ids_of(next(iter(host)) for host in hosts) == expected


def test_each_source_of_a_mixture_is_balanced():
    mixture = Mixture({name: Map(Numbers(10), labelled) for name in "ab"})
    assert (
        Loader(mixture, 40, shuffle=Balanced("label"), epochs=None).batch_at(0)["label"].sum() == 20
    )


def test_a_state_of_other_weights_is_refused():
    state = Loader(Numbers(3), 1, shuffle=Weighted([1, 2, 3])).state_dict()
    with pytest.raises(core.ArgumentError, match="shuffle was"):
        Loader(Numbers(3), 1, shuffle=Weighted([1, 2, 4])).load_state_dict(state)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (Weighted([1, 2]), "each of the 3 rows"),
        *((Weighted([0, 0, bad]), "must be finite") for bad in (0, -1, np.nan, np.inf, "1")),
        (Balanced("lable"), "Did you mean 'label'"),
        (Balanced("pair"), "one value for each row"),
    ],
)
def test_mistakes_are_named(order, message):
    with pytest.raises(core.FeedlineError, match=message):
        Loader(Map(Numbers(3), labelled), 1, shuffle=order)
