"""Packed rows against their rules, and derived sources in stacks and across hosts."""

import itertools
import json
import pickle
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.pipeline import (
    Concat,
    Filter,
    Loader,
    Map,
    Mixture,
    Packed,
    Process,
    Subset,
    WindowShuffle,
    materialize,
)
from feedline.pipeline.sources import _plans
from feedline.tools.testing import Numbers, assert_same, ids_of
from feedline.tools.testing.documents import LONGEST, Documents

SIZES = st.lists(st.integers(0, 40), max_size=60)
MODES = st.sampled_from(["fit", "split"])


def everything(source):
    return source.read(range(len(source)))


def segments_of(rows):
    """Returns the tokens of each segment, and checks the numbering and the padding."""
    found = []
    for tokens, ids, positions in zip(
        rows["tokens"], rows["tokens_segment_ids"], rows["tokens_positions"], strict=True
    ):
        counts = np.bincount(ids)[1:].tolist()
        padding = [0] * (len(ids) - sum(counts))
        assert min(counts) > 0
        assert (
            ids.tolist()
            == [n + 1 for n, count in enumerate(counts) for _ in range(count)] + padding
        )
        assert positions.tolist() == [p for count in counts for p in range(count)] + padding
        assert tokens[ids == 0].tolist() == padding
        found += [tokens[ids == n + 1].tolist() for n in range(len(counts))]
    return found


@settings(max_examples=150)
@given(
    SIZES,
    st.integers(1, 24),
    MODES,
    st.sampled_from([None, 3]),
    st.sampled_from([None, "document", "row"]),
    st.booleans(),
)
def test_no_token_is_lost_or_repeated(sizes, length, mode, seed, shift, stored):
    source = Map(Documents(sizes), dict)
    with (
        mock.patch.object(_plans, "DOCUMENTS_PER_BLOCK", 7),
        mock.patch.object(_plans, "_BLOCKS_PER_PART", 2),
    ):
        packed = Packed(
            materialize(source) if stored else source, length, mode=mode, seed=seed, shift=shift
        )
    rows = everything(packed)
    documents = [
        each[: -1 if shift == "document" else None]
        for each in everything(source)["tokens"].to_list()
    ]
    stream, segments = [*itertools.chain(*documents)], segments_of(rows)
    if mode == "fit":
        pieces = [each[n : n + length] for each in documents for n in range(0, len(each), length)]
        assert sorted(segments) == pieces
    else:
        found = [*itertools.chain(*segments)]
        assert (found if seed is None else sorted(found)) == stream
        assert len(packed) == -(-len(stream) // length)
        assert all(each == [*range(each[0], each[-1] + 1)] for each in segments)
    real = rows["tokens_segment_ids"] > 0
    assert_same(rows["mask"], rows["tokens"] % 2 == 1)
    assert packed.lengths(range(len(packed))).tolist() == real.sum(axis=1).tolist()
    assert sum(packed.shard_sizes) == len(packed)
    if shift == "document":
        assert_same(rows["tokens_targets"], rows["tokens"] + real)
        assert_same(rows["mask_targets"], real & ~rows["mask"])
        assert_same(rows["tokens_targets_segment_ids"], rows["tokens_segment_ids"])
    elif shift == "row":
        for name in ("tokens_targets", "mask_targets", "tokens_targets_segment_ids"):
            assert_same(
                rows[name], np.pad(rows[name.replace("_targets", "")][:, 1:], [(0, 0), (0, 1)])
            )
    order = np.arange(len(packed))[::-2]
    assert_same(pickle.loads(pickle.dumps(packed)).read(order), batches.take(rows, order))


@settings(max_examples=120)
@given(
    SIZES,
    st.integers(1, 24),
    st.sampled_from(["split", "truncate", "drop"]),
    st.sampled_from([None, 1, 3]),
    st.sampled_from([None, "document"]),
    st.sampled_from(["read", "stored", "concatenated"]),
)
def test_overlong_documents_a_limit_and_values_for_each(sizes, length, overlong, most, shift, form):
    source = whole = Map(Documents(sizes), dict)
    if form != "read":
        source = materialize(whole)
    if form == "concatenated":
        source = Concat([Subset(source, slice(n, None, 3)) for n in range(3)])
    options = {"overlong": overlong, "max_documents": most, "shift": shift}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        packed = Packed(source, length, per_document=["id", "text"], **options)
    documents = [x[: -1 if shift else None] for x in everything(whole)["tokens"].to_list()]
    kept = [x[:length] if overlong == "truncate" else x for x in documents]
    kept = [x for x in kept if overlong != "drop" or len(x) <= length]
    rows = everything(packed)
    segments = segments_of(rows)
    assert sorted(segments) == [x[n : n + length] for x in kept for n in range(0, len(x), length)]
    assert rows["id"].values.tolist() == [x[0] // LONGEST - 1 for x in segments]
    assert rows["text"].values.tolist() == [b"%d\0" % n for n in rows["id"].values]
    assert_same(rows["id"].row_lengths(), rows["tokens_segment_ids"].max(1, initial=0).astype(int))
    assert rows["id"].row_lengths().max(initial=0) <= (most or length)
    lost = sum(map(len, documents)) - sum(map(len, kept))
    assert packed.overlong_documents == sum(len(x) > length for x in documents)
    assert packed.lost_tokens == lost
    assert [f"out {lost:,} tokens" in str(x.message) for x in caught] == [True] * bool(lost)


def test_a_stream_is_cut_after_its_overlong_documents_are_truncated():
    with pytest.warns(UserWarning, match="1 of 3 documents .* leaves out 4 tokens"):
        rows = everything(Packed(Documents([2, 7, 1]), 3, mode="split", overlong="truncate"))
    assert rows["tokens"].tolist() == [[1000, 1001, 2000], [2001, 2002, 3000]]


@pytest.mark.parametrize(
    ("pad", "dtype", "fills"),
    [
        (7, "u2", [7, False, -100]),
        ({"mask": True, "labels": -100}, "u2", [0, True, -100]),
        ({"tokens": 9, "labels": -1}, "i4", [9, False, -1]),
    ],
)
def test_each_leaf_has_its_own_fill(pad, dtype, fills):
    source = Map(Documents([2]), lambda batch: batch | {"labels": batch["tokens"].astype(dtype)})
    row = Packed(source, 3, pad=pad, shift="row")[0]
    assert [row[name][2] for name in ("tokens", "mask", "labels")] == fills
    assert [row[f"{name}_targets"][2] for name in ("tokens", "mask", "labels")] == fills


@settings(max_examples=50)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=80))
def test_fit_is_best_fit_decreasing(sizes):
    rooms = []
    for size in sorted(sizes, reverse=True):
        best = min((room for room in rooms if room >= size), default=30)
        rooms.remove(best) if best in rooms else None
        rooms.append(best - size)
    packed = Packed(Documents(sizes), 30)
    assert sorted(30 - packed.lengths(range(len(packed)))) == sorted(rooms)


def test_many_documents_fill_their_rows_and_a_seed_changes_their_neighbours():
    source = materialize(
        Documents(np.random.default_rng(0).lognormal(3.5, 1, 40_000).astype(int).clip(0, 999))
    )

    def neighbours(packed):
        return {frozenset(row // LONGEST) for row in everything(packed)["tokens"]}

    plain, seeded, other = (Packed(source, 256, seed=seed) for seed in (None, 0, 1))
    assert min(plain.fill, seeded.fill) > 0.995
    assert len(neighbours(seeded) & neighbours(other)) < len(seeded) / 5
    assert len(plain.shard_sizes) == 3
    # Saved states rely on these.
    assert [
        each.fingerprint[:8] for each in (plain, seeded, Packed(source, 256, mode="split", seed=0))
    ] == ["14a62453", "11a74f24", "28ac3b6c"]


def test_the_rows_of_a_small_plan_are_pinned():
    rows = everything(Packed(Documents([2, 7, 3, 0, 1, 4]), 5, pad=-1))
    assert [*rows] == ["tokens", "mask", "tokens_segment_ids", "tokens_positions"]
    assert rows["tokens"].tolist() == [
        [1000, 1001, 3000, 3001, 3002],
        [2000, 2001, 2002, 2003, 2004],
        [2005, 2006, -1, -1, -1],
        [5000, 6000, 6001, 6002, 6003],
    ]
    assert (
        rows["tokens"].dtype
        == rows["tokens_positions"].dtype
        == rows["tokens_segment_ids"].dtype
        == np.int32
    )


@pytest.mark.parametrize("stored", [False, True])
def test_nested_keys_dense_rows_and_tokens_with_channels(stored):
    def audio(batch):
        frames = batch["id"][:, None, None] + np.zeros((3, 2), np.float32)
        return {"audio": {"frames": frames}, "other": np.zeros((len(frames), 5))}

    source = materialize(Numbers(4), audio) if stored else Map(Numbers(4), audio)
    with pytest.warns(UserWarning, match="'other' is left out"):
        rows = everything(Packed(source, 7, key="audio/frames"))
    assert rows["audio"]["frames"][..., 1].tolist() == [
        [0, 0, 0, 1, 1, 1, 0],
        [2, 2, 2, 3, 3, 3, 0],
    ]
    assert ([*rows], rows["audio"]["frames_segment_ids"].shape) == (["audio"], (2, 7))


def with_bad_mask(batch):
    counts = batch["tokens"].row_lengths() + (batch["id"] == 3)
    return batch | {"mask": core.Ragged.from_row_lengths(np.ones(counts.sum(), bool), counts)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: Packed(s, 0), "length must be"),
        (lambda s: Packed(s, 8, mode="best"), "mode must be one of"),
        (lambda s: Packed(s, 8, key="token"), "Did you mean 'tokens'"),
        (lambda s: Packed(s, 8, key="text"), "Tokenize text first"),
        (
            lambda s: Packed(materialize(s), 8, alongside=["id"]),
            "sequence of numbers in each row of 'id'",
        ),
        (lambda s: Packed(Map(s, with_bad_mask), 8), "in document 3 their lengths are 5 and 4"),
        (lambda s: Packed(s, 8, pad=2**40), "does not fit the dtype int32"),
        (
            lambda s: Packed(Map(s, lambda b: b | {"tokens_positions": b["mask"]}), 8),
            "has a leaf 'tokens_positions'",
        ),
        (lambda s: Packed(s, 3, overlong="error"), "2 of 5 documents .* number 4, with 5 tokens"),
        (lambda s: Packed(s, 3, overlong="cut"), "overlong must be one of"),
        (lambda s: Packed(s, 8, max_documents=0), "max_documents must be"),
        (lambda s: Packed(s, 8, max_documents=2, mode="split"), "With max_documents, mode"),
        (lambda s: Packed(s, 8, per_document="ids"), "Did you mean 'id'"),
        (lambda s: Packed(s, 8, per_document="tokens"), "cannot also be in per_document"),
        (lambda s: Packed(s, 8, pad={"masks": 1}), "Did you mean 'mask'"),
        (lambda s: Packed(Mixture({"a": s}), 8), "lose its weights"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(core.FeedlineError, match=message):
        make(Documents([1, 2, 3, 4, 5]))


def test_a_sequence_that_is_left_out_is_named():
    source = materialize(Numbers(3), lambda b: {"tokens": [[1, 2]] * 3, "mask": [[1]] * 3})
    with pytest.warns(UserWarning, match="'mask' is left out"):
        assert Packed(source, 4).keys == ["tokens"]


@pytest.mark.parametrize("change", [-1, 1])
def test_documents_that_change_after_the_scan_are_noticed(change):
    packed = Packed(source := Documents([3, 4, 5]), 20, alongside=[])
    assert packed.keys == ["tokens"]
    source.sizes[1] += change
    with pytest.raises(core.DataError, match="no longer have the lengths"):
        packed.read([0])


@settings(max_examples=60)
@given(st.lists(st.integers(1, 700), min_size=1, max_size=5), st.sampled_from([0, 0.002, 0.5, 1]))
def test_a_filter_is_the_subset_of_the_rows_that_pass(shards, share):
    passes = np.random.default_rng(0).random(sum(shards)) < share
    filtered = Filter(Numbers(shards), lambda batch: passes[batch["id"]])
    subset = Subset(Numbers(shards), np.flatnonzero(passes))
    assert_same(everything(pickle.loads(pickle.dumps(filtered))), everything(subset))
    assert filtered.shard_sizes == subset.shard_sizes


def test_a_filter_keeps_about_a_bit_a_row_and_its_fingerprint_is_of_its_rows():
    def thirds(rest, **options):
        return Filter(Numbers(800_000), lambda batch: batch["id"] % 3 == rest, **options)

    assert len(pickle.dumps(thirds(0))) < 115_000
    assert (
        thirds(0).fingerprint
        == thirds(0, batch_size=9999).fingerprint
        == "4891a2ebf02e2e77c862a7ceb4921fcb"
    )
    assert thirds(1).fingerprint != thirds(0).fingerprint


def doubled(batch):
    return batches.take(batch, np.arange(len(batch["id"])).repeat(1 + batch["id"] % 2))


STEPS = {
    "filter": lambda source: Filter(source, lambda b: b["id"] % 5 > 0, version=1),
    "materialize": lambda source: materialize(source, doubled, version=1),
    "subset": lambda source: Subset(source, np.arange(len(source))[:0:-1]),
}


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 30), min_size=12, max_size=40),
    st.lists(st.sampled_from([*STEPS]), max_size=3),
    MODES,
    st.sampled_from([False, True, WindowShuffle(2, lanes=2)]),
    st.integers(0, 50),
)
def test_a_stack_resumes_from_two_processes_on_three(sizes, steps, mode, shuffle, step):
    def mixture(length=16):
        source, plain = Documents(sizes, [5, len(sizes) - 5]), Documents(sizes, first=100)
        for name in steps:
            source = STEPS[name](source)
        packed = Packed(source, length, mode=mode)
        tokens = everything(packed)["tokens"]
        assert sorted(tokens[tokens > 0]) == sorted(everything(source)["tokens"].values)
        long = Filter(Packed(plain, length), lambda rows: rows["tokens"][:, 0] > 0)
        return Mixture(
            {"a": Subset(packed, slice(None, None, -1)), "b": materialize(long)}, {"a": 2, "b": 1}
        )

    def hosts(count, source):
        options = {"global_batch_size": 12, "shuffle": shuffle, "epochs": None, "threads": 0}
        return [Loader(source, process=Process(index, count), **options) for index in range(count)]

    before, after = hosts(2, mixture()), hosts(3, mixture())
    state = json.loads(json.dumps(before[0].state_dict(step)))
    for host in after:
        host.load_state_dict(state)
    for number, parts in enumerate(itertools.islice(zip(*after, strict=True), 3), step):
        assert_same(
            batches.concatenate(parts), batches.concatenate([h.batch_at(number) for h in before])
        )
    with pytest.raises(core.ArgumentError, match="other data or options"):
        hosts(3, mixture(15))[0].load_state_dict(state)


def test_another_tokenizer_is_refused_even_with_the_same_lengths():
    def loader(added):
        def tokenize(batch):
            return {
                "tokens": core.Ragged(batch["tokens"].values + added, batch["tokens"].row_splits)
            }

        return Loader(Packed(materialize(Documents([3, 4]), tokenize), 8), 1)

    loader(0).load_state_dict(loader(0).state_dict())
    with pytest.raises(core.ArgumentError, match="fingerprint was"):
        loader(1).load_state_dict(loader(0).state_dict())


def test_buckets_measure_any_source_with_a_sequence():
    for source in (Documents([1, 9] * 8), materialize(Documents([1, 9] * 8))):
        assert ids_of(Loader(source, 8, length_buckets=[4])) == [*range(0, 16, 2), *range(1, 16, 2)]
