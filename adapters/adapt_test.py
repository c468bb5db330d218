"""What needs no framework: streams, roles, class weights, padding and errors."""

import concurrent.futures
import itertools
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core
from feedline.adapters import ArraySource, ExhaustedError, adapt, make_class_weight_map_fn
from feedline.pipeline import Loader, Mixture, Process
from feedline.tools.testing import Numbers, assert_same, ids_of


def numbers(iterator):
    return [int(batch[0]) for batch in iterator]


def reusing(count):
    buffer = np.zeros(1)
    for number in range(count):
        buffer[0] = number
        yield buffer


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize(
    "values", [[2**63 + 1, 5], [2**63, 5], [np.uint64(2**62 + 1), -5], [[2**63 + 1, 5], [7]]]
)
def test_integers_of_several_dtypes_stay_exact(values, kind):
    (batch,) = adapt(kind({"x": value} for value in values), batch_size=2).get_numpy_iterator()
    assert batch["x"].dtype.kind in "iu"
    assert [row.tolist() for row in batch["x"]] == values


@pytest.mark.parametrize("values", [[2**63 + 1, -5], [2**53 + 1, 0.5]])
def test_numbers_that_no_dtype_holds_are_refused(values):
    for data in ([{"x": value} for value in values], {"x": values}):
        with pytest.raises(core.NarrowingError, match=str(values[0])):
            next(adapt(data, batch_size=2).get_numpy_iterator())


def test_sources_in_a_nest_are_read_side_by_side():
    data = (Numbers(6), {"other": Numbers(6, 10), "array": np.arange(6) * 2})
    for first, rest in adapt(data, batch_size=4, shuffle=True).get_numpy_iterator():
        ids = first["id"]
        assert_same(rest, {"other": {"id": ids + 10}, "array": ids * 2})
    alone = next(adapt({"only": Numbers(3)}).get_numpy_iterator())
    assert_same(alone, {"only": {"id": np.arange(3)}})
    state = adapt((Numbers(6), np.arange(6))).state_dict()
    with pytest.raises(ValueError, match="other data"):
        adapt((Numbers(6), np.ones(6))).load_state_dict(state)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((Numbers(6), Numbers(5)), "'0' has 6, '1' has 5"),
        ((Numbers(6), Mixture({"a": Numbers(6)})), "would lose its weights"),
        ([Numbers(6), Numbers(6)], "a tuple or a dict of them"),
    ],
)
def test_sources_that_cannot_be_read_side_by_side(data, message):
    with pytest.raises(core.FeedlineError, match=message):
        next(adapt(data, batch_size=2).get_numpy_iterator())


def test_a_mixtures_state_with_other_weights_is_refused_with_no_advice_to_seek():
    def mixed(weight):
        return adapt(Mixture({"a": Numbers(6), "b": Numbers(6)}, {"a": weight, "b": 1}))

    with pytest.raises(ValueError, match="Mixture's weights") as refused:
        mixed(9).load_state_dict(mixed(1).state_dict(5))
    assert "seek" not in str(refused.value)


@given(st.integers(0, 50), st.integers(1, 9), st.booleans())
def test_the_properties_describe_the_batches(size, batch_size, shuffle):
    adapter = adapt({"id": np.arange(size)}, batch_size=batch_size, shuffle=shuffle)
    found = list(adapter.get_numpy_iterator())
    assert sorted(ids_of(found)) == list(range(size))
    short = [len(batch["id"]) for batch in found if len(batch["id"]) != adapter.batch_size]
    assert (adapter.num_batches, adapter.has_partial_batch) == (len(found), bool(short))
    assert adapter.partial_batch_size == (short[0] if short else None)


def test_each_epoch_has_its_own_repeatable_shuffle():
    def epochs(seed):
        adapter = adapt({"id": np.arange(50)}, shuffle=True, seed=seed)
        return [ids_of(adapter.get_numpy_iterator()) for _ in range(2)]

    assert epochs(1) == epochs(1) != epochs(2)
    assert epochs(1)[0] != epochs(1)[1]


def test_the_properties_of_a_loader():
    padded = adapt(Loader(Numbers(10), 2, remainder="pad", process=Process(1, 2), threads=0))
    assert (padded.num_batches, padded.has_partial_batch, padded.builtin_prefetch) == (
        3,
        False,
        False,
    )
    assert adapt(Numbers(10), batch_size=2, process=Process(1, 2)).partial_batch_size == 1
    endless = adapt(Mixture({"a": Numbers(3)}, weights={"a": 1}))
    assert (endless.num_batches, endless.has_partial_batch, endless.builtin_prefetch) == (
        None,
        False,
        True,
    )


@pytest.mark.parametrize("peeked", [0, 1, 2, 3])
def test_peeking_at_a_generator_loses_nothing(peeked):
    adapter = adapt(reusing(6))
    for _ in range(2):
        for batch in itertools.islice(adapter.get_numpy_iterator(), peeked):
            batch[0] = -1
    assert numbers(list(adapter.get_numpy_iterator())) == list(range(6))
    with pytest.raises(ExhaustedError, match="generator is exhausted"):
        list(adapter.get_numpy_iterator())


def test_a_generator_goes_on_where_it_stopped():
    adapter = adapt(reusing(9))
    assert numbers(itertools.islice(adapter.get_numpy_iterator(), 4)) == [0, 1, 2, 3]
    assert numbers(adapter.get_numpy_iterator()) == [4, 5, 6, 7, 8]


def test_an_iterable_that_hides_a_generator_says_so():
    generator = reusing(2)
    adapter = adapt(lambda: generator)
    assert numbers(adapter.get_numpy_iterator()) == [0, 1]
    with pytest.raises(ExhaustedError):
        list(adapter.get_numpy_iterator())


def test_an_iterable_that_keeps_a_generator_can_be_peeked_at():
    class Keeper:
        def __init__(self):
            self.generator = reusing(3)

        def __iter__(self):
            return self.generator

    adapter = adapt(Keeper())
    next(adapter.get_numpy_iterator())
    assert numbers(adapter.get_numpy_iterator()) == [0, 1, 2]


def test_a_fixed_width_holds_where_rows_happen_to_agree():
    examples = [{"x": np.ones(length)} for length in (3, 3, 2, 4)]
    assert [b["x"].shape for b in adapt(examples, batch_size=2, pad=6).get_numpy_iterator()] == [
        (2, 6)
    ] * 2
    assert isinstance(
        next(adapt(examples, batch_size=2, ragged="x").get_numpy_iterator())["x"], core.Ragged
    )
    lists = core.object_array([[1, 2], [3]])
    assert next(adapt(lists, pad=3).get_numpy_iterator()).tolist() == [[1, 2, 0], [3, 0, 0]]


def test_the_mask_of_integer_sequences_lies_along_the_rows():
    data = {"x": np.ones((1, 2)), "y": np.ones((1, 2), int)}
    ((_, _, weights),) = adapt(
        data, batch_size=2, remainder="pad", targets="y"
    ).get_numpy_iterator()
    assert weights.tolist() == [[1], [0]]


def test_a_wrong_length_is_noticed():
    with pytest.raises(ValueError, match="num_batches is 3, but a pass gave 2"):
        list(adapt(reusing(2), num_batches=3).get_numpy_iterator())
    with pytest.raises(ValueError, match="num_batches is 1, but a pass has more"):
        next(adapt(reusing(2), num_batches=1).get_numpy_iterator())


@pytest.mark.parametrize(
    ("y", "encoding", "expected"),
    [
        ([0, 1, 7, -1], None, [2, 3, 1, 5]),
        ([0.5, 1.5, -0.6, np.nan], None, [2, 4, 5, 1]),
        ([True, False], None, [3, 2]),
        ([[1], [2]], "one_hot", [3, 4]),
        ([[0, 1, 0], [0, 0, 0]], None, [3, 2]),
        ([[0.1, 0.2, 0.7]], None, [4]),
        ([[[0, 1], [1, 0]]], None, [[3, 2]]),
        ([[0, 1], [2, 9]], "integer", [[2, 3], [4, 1]]),
        ([[1, 5]], "one_hot", [3]),
    ],
)
def test_class_weights(y, encoding, expected):
    weigh = make_class_weight_map_fn({0: 2, 1.0: 3, "2": 4, -1: 5}, encoding)
    assert_same(weigh(None, np.array(y))[2], np.float32(expected))


@pytest.mark.parametrize("y", [[[0, 2, 1]], [[1, 1, 0]], [[-1, 1]]])
def test_labels_that_only_look_one_hot_are_refused(y):
    with pytest.raises(ValueError, match="label_encoding='integer'"):
        make_class_weight_map_fn({0: 2})(None, np.array(y))


def test_padding_weighs_nothing():
    data = {"image": np.ones((3, 2)), "label": np.array([1, 0, 1]), "_id": np.arange(3)}
    adapter = adapt(data, batch_size=4, remainder="pad", class_weight={0: 2})
    ((x, y, weights),) = adapter.get_numpy_iterator()
    assert (x.shape, y.tolist(), weights.tolist()) == ((4, 2), [1, 0, 1, 0], [1, 2, 1, 0])
    steps = core.Ragged([0, 1, 0], [0, 2, 3])
    ((_, _, weights),) = adapt((steps, steps), class_weight={0: 2}, pad=True).get_numpy_iterator()
    assert weights.tolist() == [[2, 1], [2, 0]]


def test_keys_can_be_given_their_roles():
    data = {"a": np.ones((1, 2)), "b": {"c": np.zeros(1)}, "w": np.full((1, 2), 3.0)}
    adapter = adapt(
        data, batch_size=2, remainder="pad", inputs=["a", "b/c"], targets="a", weights="w"
    )
    ((x, y, weights),) = adapter.get_numpy_iterator()
    assert (list(x), y.tolist(), weights.tolist()) == (
        ["a", "b/c"],
        [[1, 1], [0, 0]],
        [[3, 3], [0, 0]],
    )


def test_images_of_varying_size_are_padded_and_never_shared():
    images = core.object_array([np.ones((1, 2, 3), np.uint8), np.ones((2, 1, 3), np.uint8)])
    (padded,) = adapt(images, pad=True).get_numpy_iterator()
    assert padded[..., 0].tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert not np.shares_memory(next(adapt(images).get_numpy_iterator())[0], images[0])


@given(st.lists(st.integers(0, 4), max_size=8))
def test_sparse_rows_are_those_of_the_dense_array(rows):
    dense = np.random.default_rng(0).integers(0, 3, (5, 2, 3))
    sparse = core.Sparse(np.argwhere(dense)[::-1], dense[dense > 0][::-1], dense.shape)
    assert_same(ArraySource(sparse).read(rows).to_dense(), dense[rows])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("text", {}, "adapt takes a Loader"),
        ([np.ones(2), np.ones(2)], {"batch_size": 1}, "np.stack"),
        ([(np.ones(2), np.ones(2))], {"shuffle": True}, "so shuffle cannot apply"),
        ([[2**60 + 1, 2.5]], {}, "No dtype holds both"),
        (7, {}, "adapt takes a Loader"),
        ({"a": np.ones(2), "b": np.ones(3)}, {}, "'a' has 2, 'b' has 3"),
        (Loader(Numbers(3), 2), {"batch_size": 2}, "batched already, so batch_size cannot"),
        (iter([]), {"shuffle": True}, "so shuffle cannot apply"),
        (np.ones(2), {"padd": True}, "Did you mean"),
        (np.ones(2), {"class_weight": {0: 1}}, "needs labels"),
        (np.ones(2), {"class_weight": [1, 2]}, "must map integer classes"),
        ({"x": np.ones(2)}, {"targets": "y"}, "has no 'y'"),
        (
            dict.fromkeys(["x", "y", "label"], np.ones(2)),
            {"class_weight": {}},
            "Say which with targets=",
        ),
        ([[1, 2, 3], [4]], {"pad": 2}, "3 long, which is more than pad=2"),
        ([{"x": object()}], {}, "cannot hold a value of the type object"),
        ((np.ma.masked_equal([1, 2], 1),), {}, "would lose its mask"),
    ],
)
def test_errors(data, options, message):
    with pytest.raises(core.FeedlineError, match=message):
        list(adapt(data, **options).get_numpy_iterator())


def changed(rows, place=777):
    return [*rows[:place], rows[0], *rows[place + 1 :]]


TEXTS = [f"text {n}" for n in range(1000)]
ROWS = [np.arange(n % 5 + 1) + n for n in range(1000)]


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda rows: rows, TEXTS),
        (np.array, TEXTS),
        (np.array, list(range(1000))),
        (lambda rows: {"id": np.arange(1000), "text": rows}, TEXTS),
        (lambda rows: core.Ragged.from_row_lengths(np.concatenate(rows), [*map(len, rows)]), ROWS),
        (lambda rows: core.Ragged.from_row_lengths(np.zeros(sum(rows)), rows), list(range(1000))),
        (
            lambda rows: core.Sparse([[n, 0] for n in range(1000)], rows, (1000, 2)),
            list(range(1000)),
        ),
        (core.object_array, ROWS),
        (core.object_array, [*map(pathlib.Path, TEXTS)]),
        (lambda rows: [{"text": row} for row in rows], TEXTS),
        (lambda rows: [(row, 1) for row in rows], ROWS),
    ],
)
def test_a_state_is_refused_for_data_that_differs_in_one_row(make, rows):
    state = adapt(make(rows), batch_size=4).state_dict()
    adapt(make(list(rows)), batch_size=4).load_state_dict(state)
    with pytest.raises(ValueError, match="fingerprint was"):
        adapt(make(changed(rows)), batch_size=4).load_state_dict(state)


def test_the_fingerprint_of_huge_arrays_is_of_a_sample():
    def fingerprint(value):
        return ArraySource(np.broadcast_to(np.float32(value), (10**9, 1000))).fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_threads_that_share_an_iterator_get_each_batch_once():
    iterator = adapt(Loader(Numbers(6000), 3), pad=True).get_numpy_iterator()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: ids_of(itertools.islice(iterator, 4000)), range(4)))
    assert sorted(itertools.chain(*shares)) == list(range(6000))


@pytest.mark.parametrize("as_function", [False, True])
def test_a_generator_of_examples_is_batched(as_function):
    def examples():
        return ({"id": row, "text": "a"} for row in reusing(5))

    adapter = adapt(examples if as_function else examples(), batch_size=2)
    found = [batch["id"].ravel().tolist() for batch in adapter.get_numpy_iterator()]
    assert (found, adapter.batch_size) == ([[0, 1], [2, 3], [4]], 2)


def test_strings_can_be_left_out():
    texts, ones = core.object_array([b"a", b"b"]), np.ones(2)
    images = core.object_array([np.ones((1, 2)), np.ones((2, 1))])
    data = {
        "x": (ones, np.array(["a", "b"])),
        "image": images,
        "tfds_id": texts,
        "meta": {"words": core.Ragged(texts, [0, 0, 2])},
    }
    (batch,) = adapt(data, strings=False).get_numpy_iterator()
    assert_same(batch, {"x": (ones,), "image": images})
    with pytest.raises(ValueError, match="only strings"):
        next(adapt({"text": texts}, strings=False).get_numpy_iterator())


@pytest.mark.parametrize("dtype", ["<f4", ">i2", "S3", "U2", "M8[s]", "i1,<f8", object])
def test_large_batches_reuse_freed_memory_and_never_share_it(dtype):
    array = np.arange(4 * 90_000).reshape(4, -1).astype("S6" if dtype is object else int)
    array = array.astype(dtype)
    source, orders = ArraySource(array), np.random.default_rng(0).integers(4, size=(4, 32))
    source.read(orders[0])
    taken = [source.read(rows) for rows in orders[:3]]
    address = taken.pop().ctypes.data
    last = source.read(orders[3])
    assert dtype is object or last.ctypes.data == address
    for batch, rows in zip([*taken, last], orders[[0, 1, 3]], strict=True):
        assert (batch.dtype, batch.flags.writeable) == (array.dtype, True)
        np.testing.assert_array_equal(batch[:, ::999], array[rows, ::999])
