"""Sources mixed by weight."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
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


def dealt(shares, position):
    """The released rule, in Python's own integers: the source at a position, and the position in it."""
    total = sum(shares)
    for source, share in enumerate(shares):
        before, after = ((n * share + total // 2) // total for n in (position, position + 1))
        if after > before:
            return source, before
        position, total = position - before, total - share
    raise AssertionError


@given(st.lists(st.floats(1e-12, 100), min_size=1, max_size=30), st.integers(0, 10**15))
def test_rows_are_dealt_by_the_released_rule(weights, step):
    sources = {f"{n:02}": Numbers(1009, 1009 * n) for n in range(len(weights))}
    mixture = Mixture(sources, dict(zip(sources, weights, strict=True)))
    shares = [max(round(weight * 2**30), 1) for weight in mixture.weights.values()]
    loader = Loader(mixture, 20, epochs=None, process=Process(1, 2))
    loader.seek(step)
    positions = [40 * each + row for each in range(step, step + 12) for row in range(20, 40)]
    expected = [1009 * source + own % 1009 for source, own in (dealt(shares, p) for p in positions)]
    assert ids_of(itertools.islice(loader, 12)) == expected


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=6), min_size=2, max_size=3),
    st.sampled_from([2, 3, 6]),
    st.booleans(),
)
def test_lanes_give_whole_epochs_of_each_source_on_any_number_of_hosts(shards, lanes, nested):
    sources = {str(n): Numbers(sizes, 100 * n) for n, sizes in enumerate(shards)}
    for source in sources.values():
        source.prefetch = source.read  # It checks the indices.
    mixture = Mixture({"inner": Mixture(sources)} if nested else sources)
    options = {"global_batch_size": 12, "shuffle": WindowShuffle(2, lanes), "epochs": None}
    tagged = Loader(
        mixture, **options, transform=lambda batch, info: batch | {"epoch": info.epochs}
    )
    whole = batches.concatenate(list(itertools.islice(tagged, 45)))
    for source in sources.values():
        own = source.read(range(len(source)))["id"]
        for epoch in range(2):
            found = whole["id"][np.isin(whole["id"], own) & (whole["epoch"] == epoch)]
            assert sorted(found) == own.tolist()
    hosts = [Loader(mixture, **options, process=Process(index, 3)) for index in range(3)]
    assert ids_of(host.batch_at(30) for host in hosts) == whole["id"][360:372].tolist()


def test_each_lane_keeps_to_its_shards_and_to_the_weights():
    mixture = Mixture({"a": Numbers([50] * 8), "b": Numbers([50] * 12, 1000)}, {"a": 3, "b": 1})
    for host in range(4):
        found = stream(mixture, 200, 8, shuffle=WindowShuffle(2, lanes=4), process=Process(host, 4))
        assert (len(set(found // 50)), (found < 1000).mean()) == (5, 0.75)
    with pytest.raises(ValueError, match="over 4 lanes"):
        Loader(mixture, 6, shuffle=WindowShuffle(lanes=4), epochs=None)


def test_the_order_of_lanes_is_pinned():
    assert stream(Mixture(SOURCES, WEIGHTS), 2, 8, shuffle=WindowShuffle(2, lanes=2)).tolist() == [
        117,
        0,
        118,
        112,
        103,
        5,
        100,
        102,
        200,
        1,
        116,
        111,
        200,
        6,
        107,
        106,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b | {"more": b["id"]}, "differ in structure"),
        (lambda b: {"id": b["id"].astype(np.int32)}, "int64 in one, and int32 in"),
        (lambda b: {"id": np.stack([[i, i] for i in b["id"]])}, r"and int64\[2\] in"),
        (lambda b: {"id": np.array([float(i) for i in b["id"]])}, "int64 in one, and float64 in"),
        (lambda b: {"id": core.Ragged(b["id"], np.arange(len(b["id"]) + 1))}, "and ragged int64"),
    ],
)
def test_sources_that_do_not_match_fail_at_construction(change, message):
    sources = {"common": Numbers(9), "other": Numbers(5), "rare": Map(Numbers(5), change)}
    with pytest.raises(core.ArgumentError, match=f"other, rare cannot be mixed.*{message}"):
        Mixture(sources, {"common": 9999, "other": 1, "rare": 1})
    assert len(Mixture(sources, {"common": 1, "other": 1, "rare": 0})) == 19


def test_sources_that_differ_only_in_an_empty_batch_or_cannot_give_one_are_mixed():
    listed = Map(Numbers(5), lambda b: {"id": np.array(b["id"].tolist())})
    stacked = Map(Numbers(5), lambda b: {"id": np.stack([*b["id"]])})
    assert len(stream(Mixture({"a": Numbers(9), "b": listed, "c": stacked}), 3, 4)) == 12


def test_comparing_sources_leaves_them_and_the_global_generator_as_they_were():
    class Lazy:
        handle = None

        def __len__(self):
            return 9

        def read(self, indices):
            self.handle = object()
            return {"id": np.random.randint(9, size=len(indices))}

    np.random.seed(0)
    Mixture({"a": (plain := Lazy()), "b": Map(mapped := Lazy(), dict)})
    assert (plain.handle, mapped.handle) == (None, None)
    assert np.random.rand() == np.random.RandomState(0).rand()
    with pytest.raises(core.ArgumentError, match="cannot be mixed"):
        Mixture({"a": plain, "b": Map(mapped, lambda batch: batch["id"])})
