"""The shuffles are uniform, and they never change, since users' saved states rely on them."""

import collections
import itertools
import tracemalloc

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Mixture, Process, WindowShuffle
from feedline.tools.testing import Numbers, ids_of


def epochs_of(size, count):
    loader = Loader(Numbers(size), size * count, shuffle=True, epochs=None)
    return loader.batch_at(0)["id"].reshape(count, size)


def assert_uniform(counts):
    """Chi-squared, within five standard deviations."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), len(counts) - 1
    assert statistic < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("size", [1, 2, 255, 256, 257, 4097, 100_003])
def test_it_is_a_permutation(size):
    assert (np.sort(epochs_of(size, 2)) == np.arange(size)).all()


def test_all_orders_of_a_few_are_equally_likely():
    counts = collections.Counter(map(bytes, epochs_of(5, 30_000)))
    assert len(counts) == 120
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize("size", [100, 256, 1000])
def test_places_and_neighbours_are_uniform(size):
    orders = epochs_of(size, 2000)
    assert_uniform(np.bincount((orders * 4 // size * size + np.arange(size)).ravel()))
    for distance in (1, 16, size // 2):
        assert_uniform(
            np.bincount(((orders[:, distance:] - orders[:, :-distance]) % size).ravel())[1:]
        )


def test_batches_of_a_large_source_draw_on_all_of_it():
    order = epochs_of(1_000_000, 1)[0]
    assert_uniform(np.bincount(order // 10_000 * 100 + np.arange(10**6) // 10_000))
    assert_uniform(np.bincount(order[1:] // 10_000 * 100 + order[:-1] // 10_000))
    assert_uniform(np.bincount(order[1:] % 100 * 100 + order[:-1] % 100))


class Lengthy(Numbers):
    lengths = np.abs


GOLDEN = {
    "small": (
        lambda: Loader(Numbers(10), 10, shuffle=True, seed=0),
        0,
        [4, 3, 6, 8, 0, 7, 5, 2, 1, 9],
    ),
    "huge": (
        lambda: Loader(Numbers(10**12), 3, shuffle=True, seed=2**63),
        10**12,
        [616121087898, 323218336952, 676401027105],
    ),
    "window": (
        lambda: Loader(Numbers([5, 9, 2, 7, 6]), 10, shuffle=WindowShuffle(2, 2), seed=1),
        4,
        [24, 8, 12, 5, 13, 2, 1, 21, 22, 17],
    ),
    "mixture": (
        lambda: Loader(
            Mixture({"a": Numbers(5), "b": Numbers(7, 100)}, {"a": 0.3, "b": 0.7}),
            10,
            shuffle=True,
            epochs=None,
        ),
        3,
        [105, 2, 104, 102, 106, 3, 100, 101, 1, 103],
    ),
    "buckets": (lambda: Loader(Lengthy(11), 3, shuffle=True, length_buckets=[4, 8]), 1, [4, 3, 2]),
    "seeds": (
        lambda: Loader(Numbers(9), 2, seed=5, transform=lambda _, info: {"id": info.seeds}),
        3,
        [1117102598794541320, 5815827854370730461],
    ),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_orders(name):
    make, step, expected = GOLDEN[name]
    assert ids_of([make().batch_at(step)]) == expected


def test_a_state_of_version_1_loads():
    loader = Loader(Numbers(10), 2, shuffle=True, seed=7)
    state = {"version": 1, "step": 3, "examples": 10, "fingerprint": None, "global_batch_size": 2}
    loader.load_state_dict(state | {"shuffle": True, "seed": "7", "epochs": 1, "remainder": "keep"})
    assert loader.step == 3
    with pytest.raises(core.ArgumentError, match="Upgrade feedline"):
        loader.load_state_dict({**loader.state_dict(), "version": 2})


def test_a_window_keeps_to_a_few_shards_and_mixes_them():
    loader = Loader(Numbers([100] * 12), 400, shuffle=WindowShuffle(4), epochs=2)
    windows = [batch["id"] // 100 for batch in loader]
    assert (
        [len(set(window[:40])) for window in windows] == [len(set(w)) for w in windows] == [4] * 6
    )
    assert {frozenset(w) for w in windows[:3]} != {frozenset(w) for w in windows[3:]}


@pytest.mark.parametrize(
    ("epochs", "remainder"), [(3, "keep"), (3, "pad"), (3, "drop"), (None, "keep")]
)
def test_each_host_keeps_to_its_own_quarter_of_the_shards(epochs, remainder):
    for host in range(4):
        options = {"epochs": epochs, "remainder": remainder, "process": Process(host, 4)}
        loader = Loader(Numbers([101] * 32), 12, shuffle=WindowShuffle(3, lanes=4), **options)
        assert 8 <= len({i // 101 for i in ids_of(itertools.islice(loader, 300))}) <= 10


@pytest.mark.parametrize("shuffle", [False, WindowShuffle(2), WindowShuffle(2, lanes=2)])
def test_shards_are_announced_before_they_are_read_and_only_if_they_will_be(shuffle):
    source, announced, late, read = Numbers([20] * 12), set(), set(), set()
    source.prefetch = lambda indices: announced.update((indices // 20).tolist())
    iterator = iter(Loader(source, 4, shuffle=shuffle, threads=0, process=Process(1, 2)))
    for _ in range(30):
        known = set(announced)
        shards = set((next(iterator)["id"] // 20).tolist())
        late, read = late | (shards - known), read | shards
    assert len(late) <= 2
    assert announced <= read


def test_a_source_with_no_shards_is_told_the_rows_and_cannot_have_windows():
    source, announced = Numbers(40), []
    source.prefetch = announced.extend
    assert ids_of(Loader(source, 2, shuffle=True, threads=0))[8:] == announced
    with pytest.raises(ValueError, match="needs a source with shard_sizes"):
        Loader(source, 2, shuffle=WindowShuffle())
    with pytest.raises(ValueError, match="over 4 lanes"):
        Loader(Numbers([9]), 6, shuffle=WindowShuffle(lanes=4))


@pytest.mark.parametrize("boundaries", [[3], [1, 2, 3, 4]])
def test_length_buckets_take_at_most_30_bytes_an_example(boundaries):
    source = Numbers(300_000)
    source.lengths = lambda indices: indices % 1000 // 999 * 5
    tracemalloc.start()
    try:
        loader = Loader(source, 8, shuffle=True, epochs=None, length_buckets=boundaries)
        for epoch in range(6):
            loader.batch_at(epoch * 37_500)
        assert tracemalloc.get_traced_memory()[1] <= 30 * len(source)
    finally:
        tracemalloc.stop()
