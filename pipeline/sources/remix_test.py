"""Mixtures that change: in stages, by loading a state with remix=True, and by ending."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.pipeline import Loader, Map, Mixture, Process, WindowShuffle, state_as_array
from feedline.tools.testing import Numbers, ids_of
from feedline.tools.testing.documents import Documents

SHARDS = {"a": [3, 4], "b": [9, 9, 2], "c": [1, 4], "d": [6, 7]}
SOURCES = {name: Numbers(sizes, 100 * n) for n, (name, sizes) in enumerate(SHARDS.items())}
DOCUMENTS = {
    name: Documents(np.random.default_rng(n).integers(1, 12, 60), first=100 * n)
    for n, name in enumerate(SOURCES)
}
WEIGHTS = st.dictionaries(st.sampled_from("abcd"), st.integers(0, 5), min_size=1).filter(
    lambda weights: any(weights.values())
)
RUNS = st.lists(
    st.tuples(WEIGHTS, st.sampled_from([1, 2, 3, 6]), st.integers(0, 7)), min_size=2, max_size=5
)


def mix(weights, sources=SOURCES, **options):
    names = weights.get(0, weights)
    return Mixture({name: sources[name] for name in names}, weights, **options)


def loader(mixture, **options):
    size = {} if "max_tokens" in options else {"global_batch_size": 12}
    return Loader(mixture, **{"epochs": None, "shuffle": True, "threads": 0, **size, **options})


def take(each, steps):
    return ids_of(itertools.islice(each, steps))


def run(runs, make, **options):
    """Returns each row's id and epoch, over runs that each remix the state of the last, then resume."""
    state, rows = None, []
    options["transform"] = lambda batch, info: batch | {"epoch": info.epochs}
    for weights, count, steps in runs:
        remixed = loader(make(weights), **options)
        if state:
            remixed.load_state_dict(state, remix=True)
        hosts = [loader(make(weights), process=Process(n, count), **options) for n in range(count)]
        for host in hosts:
            host.load_state_dict(state_as_array(remixed.state_dict()))
        for parts in itertools.islice(zip(*hosts, strict=True), steps):
            found = [
                (i, e) for p in parts for i, e in np.c_[p["id"], p["epoch"]][p.get("_mask", ...)]
            ]
            assert [i for i, _ in found] == ids_of([remixed.batch_at(hosts[0].step - 1)])
            assert all(weights["abcd"[i // 100]] for i, _ in found)
            rows += found
        state = json.loads(json.dumps(hosts[-1].state_dict()))
    return rows


def nested(weights):
    inner = {name: weight for name, weight in weights.items() if name != "a" and weight}
    parts = {"a": SOURCES["a"], "rest": mix(inner or {"b": 1})}
    return Map(Mixture(parts, {"a": weights.get("a", 0), "rest": sum(inner.values())}), dict)


@settings(max_examples=30, deadline=None)
@given(RUNS, st.sampled_from([False, True, WindowShuffle(2)]), st.sampled_from([mix, nested]))
def test_no_row_is_repeated_or_skipped(runs, shuffle, make):
    rows = run(runs, make, shuffle=shuffle)
    for number, source in enumerate(SOURCES.values()):
        own = [(i, epoch) for i, epoch in rows if i // 100 == number]
        assert [epoch for _, epoch in own] == [n // len(source) for n in range(len(own))]
        assert len(set(own)) == len(own)


@settings(max_examples=10, deadline=None)
@given(RUNS)
def test_nor_in_lanes(runs):
    rows = run(runs, mix, shuffle=WindowShuffle(1, lanes=2))
    for number, source in enumerate(SOURCES.values()):
        own = [(i, epoch) for i, epoch in rows if i // 100 == number]
        assert sorted(epoch for _, epoch in own) == [n // len(source) for n in range(len(own))]
        assert len(set(own)) == len(own)


@settings(max_examples=5, deadline=None)
@given(RUNS, st.sampled_from([{}, {"max_tokens": 60}]))
def test_nor_in_length_buckets(runs, budget):
    longer = [(weights, count, 3 * steps) for weights, count, steps in runs]
    rows = run(longer, lambda each: mix(each, DOCUMENTS), length_buckets=[4, 8], **budget)
    for i in {i for i, _ in rows}:
        epochs = sorted(epoch for other, epoch in rows if other == i)
        assert epochs == [*range(len(epochs))]


@given(st.lists(st.lists(st.integers(0, 5), min_size=3, max_size=3), min_size=3, max_size=3))
def test_stages_have_their_weights_and_the_sources_go_on(table):
    starts = [0, 101, 250, 480]
    stages = {
        n: dict(zip("abcd", [*row, 1], strict=True)) for n, row in zip(starts, table, strict=False)
    }
    found = np.array(take(loader(mix(stages), shuffle=False), 40))
    for (start, end), weights in zip(itertools.pairwise(starts), stages.values(), strict=True):
        shares = np.array([*weights.values()]) / sum(weights.values())
        assert abs(np.bincount(found[start:end] // 100) - shares * (end - start)).max() <= 2
    for number, source in enumerate(SOURCES.values()):
        own = found[found // 100 == number] % 100
        assert (own == np.arange(len(own)) % len(source)).all()


def test_a_remix_gives_what_a_stage_does_and_both_are_pinned():
    before, after = {"a": 3, "b": 1, "c": 0}, {"a": 1, "b": 3, "c": 1}
    remixed = loader(mix(after))
    remixed.load_state_dict(loader(mix(before)).state_dict(500), remix=True)
    expected = [113, 202, 6, 116, 115, 110, 200, 6, 103, 117, 102, 201]
    assert (
        take(remixed, 1)
        == ids_of([loader(mix({0: before, 6000: after})).batch_at(500)])
        == expected
    )
    added = loader(mix({"a": 1, "b": 1, "c": 1}))
    added.load_state_dict(loader(mix({"b": 1, "c": 2})).state_dict(7), remix=True)
    assert take(added, 1) == [111, 4, 203, 116, 0, 202, 100, 2, 204, 114, 6, 200]
    assert (
        added.state_dict()["full_fingerprint"].partition("+sources:")[2]
        == "5k39MB4{z+1ONa41ONa400000NZWWPT)pua00000AOHXW00000niOU5A*bTY0RR91JOBUy00000"
    )


def test_a_state_keeps_its_keys_and_its_size_however_often_it_is_remixed():
    first = state = loader(mix({"a": 1, "b": 1})).state_dict()
    for number in range(2, 40):
        each = loader(mix({"a": 1, "b": number}))
        each.load_state_dict(state, remix=True)
        state = each.state_dict(number**9)
    assert state.keys() == first.keys() == Loader(SOURCES["a"], 1).state_dict().keys()
    assert len(state["full_fingerprint"]) == len(first["full_fingerprint"])
    assert state_as_array(state).shape == (1024,)


def test_what_cannot_be_remixed_is_refused():
    state, other = loader(mix({"a": 1, "b": 1})).state_dict(3), {"a": 1, "b": 2}
    with pytest.raises(core.ArgumentError, match="remix=True"):
        loader(mix(other)).load_state_dict(state)
    for changed, message in [
        (loader(mix(other), seed=1), "seed was"),
        (loader(mix(other), shuffle=False), "shuffle was"),
        (loader(mix(other, {**SOURCES, "b": Numbers(SHARDS["b"], 7)})), "'b' has other data"),
        (loader(mix(other, stop="last")), "fingerprint was"),
    ]:
        with pytest.raises(core.ArgumentError, match=message):
            changed.load_state_dict(state, remix=True)
        assert changed.step == 0
    with pytest.raises(core.ArgumentError, match="damaged"):
        loader(mix(other)).load_state_dict(state | {"full_fingerprint": "+sources:abc"})


@given(WEIGHTS, st.sampled_from(["first", "last"]))
def test_a_mixture_ends_with_its_first_or_its_last_source(weights, stop):
    each = loader(mix(weights, stop=stop), epochs=1)
    first, second = np.array(ids_of(each)), ids_of(each)
    assert len(first) == len(second) == each.source.epoch_size
    sizes = {"abcd".index(name): len(SOURCES[name]) for name in weights if weights[name]}
    unseen = [size - len({*first[first // 100 == n]}) for n, size in sizes.items()]
    if stop == "first":
        assert (len({*first}), min(unseen)) == (len(first), 0)
    else:
        assert (max(unseen), (first == first[-1]).sum()) == (0, 1)
    both = np.r_[first, second]
    for number, size in sizes.items():
        own = both[both // 100 == number]
        assert all(
            len({*own[n : n + size]}) == len(own[n : n + size]) for n in range(0, len(own), size)
        )


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ({5: {"a": 1, "b": 1}}, {}, "begin at row 0"),
        ({0: {"a": 1, "b": 1}, 1.5: {"a": 1, "b": 1}}, {}, "must be an integer"),
        ({0: {"a": 1, "b": 1}, 9: {"a": 1}}, {}, "weight of 'b'"),
        ({0: {"a": 1, "b": 1}, 9: {"a": 1, "b": 0}}, {"stop": "last"}, "never ends"),
        (None, {"stop": True}, "stop must be"),
    ],
)
def test_mistakes_are_named(weights, options, message):
    with pytest.raises(core.FeedlineError, match=message):
        Mixture({"a": SOURCES["a"], "b": SOURCES["b"]}, weights, **options)
