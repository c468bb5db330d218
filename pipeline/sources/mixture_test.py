"""Sources mixed by weight."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.pipeline import Loader, Map, Mixture, Process, Subset, WindowShuffle
from feedline.tools.testing import Numbers, assert_same, ids_of

SOURCES = {"a": Numbers([3, 4]), "b": Numbers([9, 9, 2], 100), "c": Numbers([1], 200)}
WEIGHTS = {"a": 1, "b": 2.5, "c": 0.5}


def stream(source, steps, rows=10, **options):
    return np.array(ids_of(itertools.islice(Loader(source, rows, epochs=None, **options), steps)))


@given(st.lists(st.floats(0.01, 100), min_size=3, max_size=3), st.integers(0, 10**15))
def test_every_stretch_has_the_weights_proportions(weights, step):
    mixture = Mixture(SOURCES, dict(zip(SOURCES, weights, strict=True)))
    counts = np.bincount(Loader(mixture, 500, epochs=None).batch_at(step)["id"] // 100, minlength=3)
    assert np.abs(counts - 500 * np.array(weights) / sum(weights)).max() <= 2


@pytest.mark.parametrize("shuffle", [False, True, WindowShuffle(1)])
def test_each_source_repeats_and_reshuffles_on_its_own(shuffle):
    found = stream(Map(Mixture(SOURCES, WEIGHTS), dict), 100, shuffle=shuffle, remainder="drop")
    for first, size in ((0, 7), (100, 20)):
        epochs = found[found // 100 == first // 100][: 10 * size].reshape(10, size) - first
        assert (np.sort(epochs) == np.arange(size)).all()
        assert (len({bytes(epoch) for epoch in epochs}) > 5) == bool(shuffle)


def test_it_resumes_on_other_processes_whatever_the_order_of_the_dict():
    options = {"global_batch_size": 6, "shuffle": True, "epochs": None}
    whole = Loader(Mixture(SOURCES, WEIGHTS), **options)
    mixture = pickle.loads(pickle.dumps(Mixture(dict(reversed(SOURCES.items())), WEIGHTS)))
    parts = [Loader(mixture, process=Process(index, 3), **options) for index in range(3)]
    for part in parts:
        part.load_state_dict(whole.state_dict(1234))
    assert_same(batches.concatenate([next(iter(part)) for part in parts]), whole.batch_at(1234))
    with pytest.raises(ValueError, match="fingerprint"):
        Loader(Mixture(SOURCES), **options).load_state_dict(whole.state_dict())


def test_mixtures_nest_and_a_weight_of_zero_leaves_a_source_out():
    inner = Mixture(SOURCES, {"a": 1, "b": 0, "c": 3})
    found = stream(Mixture({"inner": inner, "d": Numbers(5, 300)}), 8)
    assert np.bincount(found // 100).tolist() == [10, 0, 30, 40]
    assert inner.names([0, 7, 27]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mixture(SOURCES, {"a": 1, "b": 1}), "weight of 'c'"),
        (lambda: Mixture(SOURCES, WEIGHTS | {"d": 1}), "no such source"),
        (lambda: Mixture(SOURCES, WEIGHTS | {"a": -1}), "weight of 'a'"),
        (lambda: Mixture(SOURCES, WEIGHTS | {"a": np.nan}), "weight of 'a'"),
        (lambda: Mixture(SOURCES, dict.fromkeys(SOURCES, 0)), "above 0"),
        (lambda: Mixture({"a": Numbers(0)}), "'a' is empty"),
        (lambda: Loader(Mixture(SOURCES), 2), "epochs=None"),
        (lambda: Subset(Mixture(SOURCES), [0]), "lose its weights"),
        (
            lambda: Mixture({"a": Numbers(1), "b": Map(Numbers(1), lambda b: {"x": b["id"]})}).read(
                [0, 1]
            ),
            "a, b cannot be mixed",
        ),
        (
            lambda: Mixture(
                {"a": Numbers(1), "b": Map(Numbers(1), lambda b: {"id": b["id"] / 2})}
            ).read([0, 1]),
            "a, b cannot be mixed",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(core.ArgumentError, match=message):
        make()
