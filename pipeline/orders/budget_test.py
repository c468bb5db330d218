"""Batches by budget, length buckets on a mixture, and padding."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.pipeline import Loader, Map, Mixture, Packed, Process, Weighted, per_example
from feedline.tools.testing import assert_same, ids_of
from feedline.tools.testing.documents import LONGEST, Documents

SIZES = np.random.RandomState(0).randint(1, 31, 200)
BUDGET = {"max_tokens": 100, "length_buckets": [8, 16], "threads": 0}


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=60), st.integers(1, 5), st.booleans())
def test_an_epoch_has_each_row_once_in_the_same_steps_on_any_number_of_hosts(sizes, count, shuffle):
    source, options = Documents(sizes), {**BUDGET, "shuffle": shuffle}
    whole = Loader(source, **options)
    hosts = [Loader(source, process=Process(n, count), **options) for n in range(count)]
    for _ in range(2):
        epoch = list(whole)
        assert sorted(ids_of(epoch)) == [*range(len(sizes))]
        assert all(batch["_mask"].all() for batch in epoch[:-1])
        for batch, *parts in zip(epoch, *hosts, strict=True):
            rows, width = batch["tokens"].shape
            assert width in (8, 16, max(sizes))
            assert rows == 100 // width
            assert {part["tokens"].shape for part in parts} == {(-(-rows // count), width)}
            assert_same(batches.take(batches.concatenate(parts), slice(rows)), batch)
            mask = np.arange(width) < (source.sizes[batch["id"]] * batch["_mask"])[:, None]
            assert_same(batch["tokens_mask"], mask)
            assert (
                batch["tokens"] == mask * (LONGEST * (batch["id"][:, None] + 1) + range(width))
            ).all()


def test_rows_are_rounded_and_the_incomplete_batch_can_be_dropped():
    found = list(
        Loader(Documents(SIZES), **BUDGET, rows_multiple=2, remainder="drop", shuffle=True)
    )
    assert {batch["tokens"].shape for batch in found} == {(12, 8), (6, 16), (2, 30)}
    assert all(batch["_mask"].all() for batch in found)
    assert 200 - 12 < len(set(ids_of(found))) < 200


def test_the_default_buckets_pad_less_than_a_tenth():
    sizes = np.random.RandomState(0).lognormal(4.5, 0.8, 5000).clip(1, 999).astype(int)
    found = Loader(Documents(sizes), max_tokens=2048, shuffle=True)
    assert sizes.sum() / sum(batch["tokens"].size for batch in found) > 0.9


def mixture(weights=None, **options):
    sources = {"a": Documents(SIZES), "b": Documents(SIZES[:100] // 3, first=200)}
    return Mixture(sources, weights or {"a": 1, "b": 3}, **options)


@pytest.mark.parametrize("size", [{"max_tokens": 100}, {"batch_size": 6, "pad": 0}])
def test_a_bucketed_mixture_keeps_its_weights_and_its_stages(size):
    staged = mixture({0: {"a": 1, "b": 3}, 4000: {"a": 1, "b": 0}})
    loader = Loader(staged, length_buckets=[8, 16], shuffle=True, epochs=None, **size)
    found = list(itertools.islice(loader, 900))
    assert {batch["tokens"].shape[1] for batch in found} == {8, 16, 30}
    ids = np.array(ids_of(found))
    counts = np.bincount(ids[:3900])
    assert counts[:200].sum() == pytest.approx(975, abs=20)
    assert max(np.ptp(counts[:200]), np.ptp(counts[200:])) <= 2
    assert ids[4050:].max() < 200
    assert len(loader.batch_at(10**15)["id"])


def test_a_mixture_that_ends_is_bucketed_by_epoch():
    plain, bucketed = (
        ids_of(Loader(mixture(stop="first"), 4, shuffle=True, length_buckets=each))
        for each in (None, [8])
    )
    assert sorted(plain) == sorted(bucketed)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (
            lambda: Loader(Documents(SIZES), **BUDGET, shuffle=True, seed=1),
            [71, 70, 143, 117, 167, 32],
        ),
        (
            lambda: Loader(mixture(), **BUDGET, shuffle=True, epochs=None),
            [261, 75, 108, 218, 54, 289, 250, 251, 53, 227, 231, 214, 270, 246, 291, 284, 221, 78],
        ),
        (
            lambda: Loader(mixture(), 4, length_buckets=[8], shuffle=True, epochs=None),
            [265, 286, 258, 239, 7, 213, 279, 290],
        ),
    ],
)
def test_the_orders_are_pinned(make, expected):
    loader = make()
    loader.load_state_dict(make().state_dict(1000))
    assert ids_of(itertools.islice(loader, 2)) == expected


def test_each_leaf_has_its_fill_on_either_side():
    source = Map(Documents([1, 3]), lambda batch: batch | {"labels": batch["tokens"]})
    fills = {"labels": -100, "id": -1}
    (batch,) = Loader(source, 3, remainder="pad", pad=fills, pad_side="left")
    assert batch["labels"].tolist() == [[-100, -100, 1000], [2000, 2001, 2002], [-100] * 3]
    assert (batch["tokens"][0].tolist(), batch["id"].tolist()) == ([0, 0, 1000], [0, 1, -1])
    assert_same(batch["labels_mask"], batch["labels"] > 0)
    (batch,) = Loader(source, 2, pad=7)
    assert (batch["tokens"][0].tolist(), batch["mask"][0].any()) == ([1000, 7, 7], False)


@pytest.mark.parametrize(("pad", "fill"), [(None, -100), (7, -100), ({"labels": 0}, 0)])
def test_padded_labels_are_ignored_unless_they_are_named(pad, fill):
    source = Map(Documents([1]), lambda batch: batch | {"labels": batch["tokens"].astype(int)})
    (batch,) = Loader(source, max_tokens=4, length_buckets=[2], pad=pad)
    assert batch["labels"].tolist() == [[1000, fill], [fill, fill]]


def test_a_leaf_takes_its_specs_fill():
    source = Documents([1, 2])
    source.spec = source.spec | {"tokens": source.spec["tokens"].replace(fill=9)}
    assert Loader(source, 2, pad={}).batch_at(0)["tokens"][0].tolist() == [1000, 9]


def doubled(batch):
    return {"id": batch["id"], "tokens": [[*row, *row] for row in batch["tokens"].to_list()]}


def test_a_map_is_measured_and_a_transform_may_change_the_unit():
    source = Documents(SIZES)
    source.lengths = core.Counted(source.sizes.__getitem__)

    def shapes(source, **options):
        return {batch["tokens"].shape for batch in Loader(source, **BUDGET, **options)}

    assert shapes(Map(source, doubled)) == {(12, 8), (6, 16), (1, 60)}
    assert shapes(source, transform=doubled) == {(12, 16), (6, 32), (3, 60)}


def test_rows_of_one_length_are_still_padded_and_workers_agree():
    copied = per_example(lambda row, _: {"tokens": row["tokens"] + 0})
    loader = Loader(Documents([3] * 24 + [12] * 6), **BUDGET, transform=copied, workers=1)
    assert [batch["tokens_mask"].shape for batch in loader] == [(6, 16), (12, 8), (12, 8)]


def test_lengths_that_the_source_knows_are_not_read():
    source = Documents(SIZES)
    source.lengths = source.sizes.__getitem__
    source.spec, source.rows_read = source.spec, 0
    assert len(Loader(source, **BUDGET)) > 0 == source.rows_read


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 20}, "is 30 long"),
        ({"batch_size": 2}, "Got batch_size and max_tokens"),
        ({"shuffle": Weighted(SIZES)}, "cannot be combined with a Weighted"),
        ({"pad": {"token": 1}}, "Did you mean 'tokens'"),
        ({"pad": {"tokens": 0.5}}, "cannot fill 'tokens'"),
        ({"pad": True}, "must be a number"),
        ({"pad_side": "top"}, "pad_side must be"),
        ({"source": Packed(Documents(SIZES), 32)}, "Packed rows all have one length"),
        ({"source": mixture(stop="last")}, "without stop"),
        ({"source": Mixture({"inner": mixture()}), "epochs": None}, "mixture of mixtures"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(core.FeedlineError, match=message):
        Loader(**{"source": Documents(SIZES), **BUDGET, **options}).batch_at(0)


def test_a_state_of_another_budget_is_refused():
    state = Loader(Documents(SIZES), **BUDGET).state_dict()
    with pytest.raises(core.ArgumentError, match="max_tokens=100"):
        Loader(Documents(SIZES), **BUDGET | {"max_tokens": 101}).load_state_dict(state)
