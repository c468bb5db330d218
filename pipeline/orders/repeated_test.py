"""Repeated augmentation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.pipeline import Loader, Mixture, Process, RepeatedAugmentation
from feedline.tools.testing import Numbers


def loader(size, rows, repeats=3, **options):
    shuffle = RepeatedAugmentation(repeats)
    return Loader(Numbers(size), global_batch_size=rows, shuffle=shuffle, epochs=None, **options)


@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 99))
def test_every_example_comes_equally_often_and_never_beside_itself(repeats, more, seed):
    size = 2 * repeats + more
    ids = loader(size, 30 * size * repeats, repeats, seed=seed).batch_at(0)["id"]
    assert np.diff(ids).all()
    assert (np.sort(ids.reshape(30, -1)) == np.arange(size).repeat(repeats)).all()


def test_a_batch_has_a_third_as_many_examples_and_each_copy_another_partner():
    for step in range(5):
        ids = loader(1000, 96).batch_at(step)["id"]
        assert len({*ids}) == 96 // 3 + 4
        assert len({*map(frozenset, ids.reshape(-1, 2))}) == 48


def test_copies_are_apart_in_a_mixture():
    mixture = Mixture({"a": Numbers(7), "b": Numbers(9)}, {"a": 3, "b": 1})
    options = {"shuffle": RepeatedAugmentation(), "epochs": None}
    found = Loader(mixture, 999, transform=lambda _, info: info.indices, **options).batch_at(0)
    assert np.diff(found).all()


def test_the_order_is_pinned():
    assert loader(10, 12, seed=1).batch_at(1)["id"].tolist() == [6, 1, 0, 8, 9, 7, 2, 6, 1, 3, 8, 9]


def test_it_resumes_on_other_processes_but_not_with_other_repeats():
    first = loader(50, 12)
    for _ in zip(range(7), first, strict=False):
        state = first.state_dict()
    parts = [loader(50, 12, process=Process(index, 3)) for index in range(3)]
    for part in parts:
        part.load_state_dict(state)
    found = np.concatenate([next(iter(part))["id"] for part in parts])
    assert found.tolist() == first.batch_at(7)["id"].tolist()
    with pytest.raises(core.FeedlineError, match="shuffle"):
        loader(50, 12, 2).load_state_dict(state)


@pytest.mark.parametrize(("size", "repeats", "message"), [(6, 3, "more than 6"), (9, 0, "repeats")])
def test_what_cannot_work_is_an_error(size, repeats, message):
    with pytest.raises(core.ArgumentError, match=message):
        loader(size, 2, repeats)
