"""Order, sharding, padding, transforms and resuming."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.pipeline import Loader, Map, Process, Subset, WindowShuffle, per_example
from feedline.tools.testing import Numbers, assert_same, ids_of

SHUFFLES = st.sampled_from([False, True, WindowShuffle(2), WindowShuffle(2, lanes=3)])


def with_seeds(batch, info):
    return {**batch, "seed": info.seeds, "step": np.full(len(info.indices), info.step)}


def first(loader, count=12):
    return list(itertools.islice(loader, count))


@given(
    sizes=st.lists(st.integers(0, 20), min_size=1, max_size=6).map(lambda sizes: [*sizes, 12]),
    rows=st.sampled_from([6, 12]),
    count=st.sampled_from([1, 2, 3, 6]),
    threads=st.sampled_from([0, 1, 3]),
    options=st.fixed_dictionaries(
        {
            "shuffle": SHUFFLES,
            "seed": st.integers(0, 2**64 - 1),
            "epochs": st.sampled_from([1, 2, None]),
            "remainder": st.sampled_from(["keep", "drop", "pad"]),
        }
    ),
)
def test_the_global_batch_depends_on_neither_processes_nor_threads(
    sizes, rows, count, threads, options
):
    if options["remainder"] == "keep" and options["epochs"]:
        sizes[0] += -sum(sizes) % count

    def make(**more):
        return Loader(
            Numbers(sizes), global_batch_size=rows, transform=with_seeds, **options, **more
        )

    whole = make(threads=0)
    expected = first(whole)
    parts = [first(make(process=Process(index, count), threads=threads)) for index in range(count)]
    assert_same([batches.concatenate(step) for step in zip(*parts, strict=True)], expected)
    assert_same([whole.batch_at(step) for step in range(len(expected))], expected)

    step = len(expected) // 2
    resumed = make(process=Process(count - 1, count), threads=threads)
    resumed.load_state_dict(json.loads(json.dumps(whole.state_dict(step))))
    assert_same(first(resumed, len(expected) - step), parts[-1][step:])


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=8), SHUFFLES, st.sampled_from(["keep", "pad"])
)
def test_every_epoch_holds_every_example_once(sizes, shuffle, remainder):
    size = sum(sizes)
    found = ids_of(Loader(Numbers(sizes), 6, shuffle=shuffle, epochs=3, remainder=remainder))
    assert np.sort(np.reshape(found, (3, size))).tolist() == [list(range(size))] * 3
    if size:
        endless = ids_of(first(Loader(Numbers(sizes), 6, shuffle=shuffle, epochs=None), size))
        assert np.sort(np.reshape(endless, (6, size))).tolist() == [list(range(size))] * 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"remainder": "keep"}, [[1, 2, 3], [4, 5]] * 2),
        ({"remainder": "drop"}, [[1, 2, 3]] * 2),
        ({"remainder": "pad"}, [[1, 2, 3], [4, 5, 0]] * 2),
        ({"epochs": None}, [[1, 2, 3], [4, 5, 1], [2, 3, 4], [5, 1, 2]]),
    ],
)
def test_remainders(options, expected):
    found = first(Loader(Numbers(5, first=1), 3, **{"epochs": 2, **options}), 4)
    assert [batch["id"].tolist() for batch in found] == expected
    if options.get("remainder") == "pad":
        assert all((batch["_mask"] == (batch["id"] > 0)).all() for batch in found)


def test_a_peek_loses_nothing_and_the_next_pass_is_shuffled_anew():
    loader = Loader(Numbers(20), 5, shuffle=True)
    peeked = next(iter(loader))
    one = first(loader, len(loader))
    two = list(loader)
    assert_same(one[0], peeked)
    assert ids_of(one) != ids_of(two)
    assert_same(two[0], loader.batch_at(4))


def test_a_state_counts_what_was_handed_out_and_replays_nothing():
    read = []
    source = Map(Numbers(100), lambda batch: read.extend(batch["id"].tolist()) or batch)
    loader = Loader(source, 10)
    with iter(loader) as iterator:
        next(iterator), next(iterator), next(iterator)
    state = loader.state_dict()
    assert state == iterator.state_dict()
    read.clear()
    resumed = Loader(source, 10)
    resumed.load_state_dict(state)
    assert ids_of(resumed) == sorted(read) == list(range(30, 100))


def test_a_step_far_ahead_of_a_huge_source_costs_nothing():
    loader = Loader(Numbers(10**15), 4, shuffle=True, epochs=None)
    loader.seek(10**17)
    assert len(set(ids_of(first(loader, 5)))) == 20


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"source": Numbers([5, 6])}, "examples"),
        ({"source": Subset(Numbers([5, 6]), range(1, 11))}, "fingerprint"),
        ({"batch_size": 4}, "global_batch_size"),
        ({"seed": 1}, "seed"),
        ({"shuffle": WindowShuffle()}, "shuffle"),
        ({"remainder": "drop"}, "remainder"),
    ],
)
def test_a_state_of_other_data_or_options_is_refused(change, named):
    options = {"source": Numbers([5, 5]), "batch_size": 2, "shuffle": True}
    with pytest.raises(ValueError, match=f"{named} was"):
        Loader(**options | change).load_state_dict(Loader(**options).state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass either"),
        ({"batch_size": 2, "global_batch_size": 2}, "Pass either"),
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 2.0}, "must be an integer"),
        ({"batch_size": 2, "shuffle": 1000}, "shuffle must be"),
        ({"batch_size": 2, "remainder": "wrap"}, "remainder must be"),
        ({"global_batch_size": 4, "process": Process(0, 3)}, "multiple of 3"),
        ({"batch_size": 2, "process": Process(0, 3)}, "remainder='pad'"),
        ({"batch_size": 11, "epochs": None, "remainder": "drop"}, "never yield"),
    ],
)
def test_impossible_options_are_refused_at_once(options, message):
    with pytest.raises(core.FeedlineError, match=message):
        Loader(Numbers(10), **options)


def test_a_started_engine_must_be_answered(monkeypatch):
    monkeypatch.setattr("feedline.pipeline._loader.started_engine", lambda: "torch.distributed")
    with pytest.raises(ValueError, match=r"Process\.current\(\).*Process\(0, 1\)"):
        Loader(Numbers(4), 2)


def test_per_example_is_random_repeatable_and_stacks_what_varies():
    def augment(example, rng):
        return {"noise": rng.random(), "run": np.arange(example["id"] % 3), "name": "x"}

    def run(rows):
        return batches.concatenate(
            list(Loader(Numbers(12), rows, epochs=2, transform=per_example(augment)))
        )

    found = run(4)
    assert_same(found, run(6))
    assert len(set(found["noise"])) == 24
    assert found["run"].to_list()[:3] == [[], [0], [0, 1]]
    assert found["name"][0] == b"x"


def test_a_named_leaf_has_one_type_even_where_its_shapes_agree():
    def pairs(example, _):
        return {"a": {"b": np.zeros(2)}, "c": np.zeros((2, 2))}

    batch = Loader(
        Numbers(3), 3, transform=per_example(pairs, ragged="a/b", objects=["c"])
    ).batch_at(0)
    assert (batch["a"]["b"].shape, batch["c"].shape) == ((3, None), (3,))
    with pytest.raises(ValueError, match="Did you mean 'a/b'"):
        Loader(Numbers(3), 3, transform=per_example(pairs, ragged="a/c")).batch_at(0)


def test_a_transform_must_keep_the_rows_and_padding_needs_a_dict():
    with pytest.raises(ValueError, match="transform must return 2 rows"):
        Loader(Numbers(4), 2, transform=lambda batch, _: batch["id"][:1]).batch_at(0)
    with pytest.raises(ValueError, match="must be a dict"):
        Loader(Map(Numbers(4), lambda batch: batch["id"]), 2, remainder="pad").batch_at(0)


def test_batches_belong_to_the_caller():
    kept = []
    for batch in Loader(Numbers(5000), 5):
        kept.append(batch["id"].copy())
        batch["id"][:] = -1
    assert np.concatenate(kept).tolist() == list(range(5000))


@pytest.mark.parametrize(("size", "epochs"), [(10, 5), (10, 1), (12, None)])
def test_a_state_goes_on_with_another_number_of_epochs(size, epochs):
    short, long = (Loader(Numbers(size), 4, shuffle=True, epochs=each) for each in (2, epochs))
    long.load_state_dict(short.state_dict(4))
    assert_same(first(long, 2), [short.batch_at(4), short.batch_at(5)])


def test_a_state_is_refused_where_endless_epochs_would_fill_a_short_batch():
    with pytest.raises(ValueError, match="epochs was 2 and is now None"):
        Loader(Numbers(10), 4, epochs=None).load_state_dict(
            Loader(Numbers(10), 4, epochs=2).state_dict()
        )
