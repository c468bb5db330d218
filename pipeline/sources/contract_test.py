"""Every wrapper, and every stack of them, against every capability of a source."""

import itertools
import pickle

import numpy as np
import pytest

from feedline import core
from feedline.core import batches, fingerprints
from feedline.pipeline import Loader, Map, Mixture, Process, Subset, WindowShuffle
from feedline.tools.testing import Numbers, assert_same, ids_of

CAPABILITIES = [
    "fingerprint",
    "shard_sizes",
    "lengths",
    "prefetch",
    "prefetch_rows",
    "read_step",
    "own_order",
]


class Bare:
    """A duck-typed source that offers nothing further."""

    def __len__(self):
        return 24

    def read(self, indices):
        ids = np.array(indices, np.int64)
        return {"id": ids, "seed": -1 + 0 * ids, "peers": 0 * ids}


class Capable(Bare):
    """A duck-typed source that offers everything."""

    shard_sizes, rowwise = (6, 6, 6, 6), True

    def __init__(self, fingerprint="a"):
        self.fingerprint, self.hinted = fingerprint, []

    def lengths(self, indices):
        return 100 + np.array(indices, np.int64)

    def prefetch(self, indices):
        self.hinted += list(indices)

    def read_step(self, info):
        peers = sum(2 ** int(index) for index in set(info.global_indices))
        return self.read(info.indices) | {"seed": info.seeds, "peers": 0 * info.indices + peers}


class Derived(Capable, core.IndexableSource):
    pass


class Forwarding:
    """A user's wrapper."""

    def __init__(self, inner):
        self.__dict__["inner"] = inner

    def __len__(self):
        return len(self.inner)

    def read(self, indices):
        return self.inner.read(indices)

    def __getattr__(self, name):
        if name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)


WRAPPERS = {
    "map": lambda source: Map(source, dict, rowwise=True),
    "range": lambda source: Subset(source, range(1, len(source))),
    "indices": lambda source: Subset(source, np.arange(len(source))[::-1]),
    "mixture": lambda source: Mixture({"only": source}),
    "user's": Forwarding,
}
STACKS = [
    stack
    for depth in (1, 2, 3)
    for stack in itertools.product(WRAPPERS, repeat=depth)
    # A Subset of a Mixture is refused.
    if "mixture" not in stack or not {"range", "indices"} & {*stack[stack.index("mixture") :]}
]
each_stack = pytest.mark.parametrize("stack", STACKS, ids=" in ".join)


def stacked(stack, source):
    for name in stack:
        source = WRAPPERS[name](source)
    return core.as_source(source)


@each_stack
@pytest.mark.parametrize("kind", [Capable, Derived])
def test_a_stack_keeps_every_capability(stack, kind):
    inner = kind()
    source = stacked(stack, inner)
    ids = source.read(range(len(source)))["id"]
    assert source.lengths([5, 0]).tolist() == (100 + ids[[5, 0]]).tolist()
    source.prefetch([5, 0])
    assert inner.hinted == ids[[5, 0]].tolist()
    assert list(source.shard_sizes) == [len([*run]) for _, run in itertools.groupby(ids // 6)]
    assert source.rowwise
    assert (source.own_order is not None) == ("mixture" in stack)
    assert source.fingerprint == pickle.loads(pickle.dumps(source)).fingerprint
    assert source.fingerprint != stacked(stack, kind("b")).fingerprint
    stricter = stacked(stack, kind(fingerprints.extended("a", "more"))).fingerprint
    assert stricter != source.fingerprint == fingerprints.base(stricter)


@each_stack
@pytest.mark.parametrize("shuffle", [True, WindowShuffle(2)], ids=["full", "windows"])
def test_a_stack_passes_on_the_steps_context(stack, shuffle):
    def add_seeds(batch, info):
        return batch | {"expected": info.seeds}

    source = pickle.loads(pickle.dumps(stacked(stack, Capable())))
    options = {"global_batch_size": 4, "shuffle": shuffle, "epochs": None, "transform": add_seeds}
    hosts = [Loader(source, process=Process(index, 2), **options) for index in range(2)]
    for parts in itertools.islice(zip(*hosts, strict=True), 8):
        batch = batches.concatenate(parts)
        assert batch["seed"].tolist() == batch["expected"].tolist()
        assert set(batch["peers"].tolist()) == {sum(2**i for i in set(batch["id"].tolist()))}


def test_a_wrapper_passes_on_the_seeds_of_another_stream():
    def read_again(batch, info):
        other = info.reseeded(1)
        return Subset(Capable(), slice(None)).read_step(other) | {"expected": other.seeds}

    batch = Loader(Capable(), 4, transform=read_again).batch_at(0)
    assert batch["seed"].tolist() == batch["expected"].tolist()


@each_stack
def test_a_stack_invents_no_capability(stack):
    source = stacked(stack, Bare())
    assert (source.lengths, source.read_step, source.rowwise) == (None, None, False)
    assert (source.shard_sizes, source.prefetch) == (None, None) or "mixture" in stack


def test_each_source_of_a_mixture_gets_its_own_rows_and_hints():
    class Unsharded(Capable):
        shard_sizes = None

    hinted = Unsharded()
    mixture = Mixture(
        {"a": Bare(), "b": Subset(hinted, range(12, 24)), "c": Subset(Capable(), range(12))}
    )
    whole = Loader(mixture, 9, epochs=None, transform=lambda b, info: b | {"expected": info.seeds})
    batch, names = whole.batch_at(0), np.array(["a", "b", "c"])
    own = batch["seed"] >= 0
    assert (own.sum(), batch["seed"][own].tolist()) == (6, batch["expected"][own].tolist())
    assert set(batch["peers"][own].tolist()) == {0b111, 0b111 << 12}
    assert hinted.hinted == [12, 13, 14]  # Those of four steps later, in its second epoch.
    assert mixture.lengths is None
    assert mixture.names([0, 24, 36]) == names.tolist()


def test_read_step_serves_every_row_even_if_the_source_is_rowwise():
    def epoch(threads):
        return batches.concatenate(list(Loader(Capable(), 2, epochs=40, threads=threads)))

    assert (epoch(2)["seed"] >= 0).all()
    assert_same(epoch(2), epoch(0))
    assert not Loader(Capable(), 2).rowwise


@pytest.mark.parametrize("name", [*CAPABILITIES, "rowwise"])
@pytest.mark.parametrize("base", [Bare, Numbers])
@pytest.mark.parametrize("stack", [(), ("map",), ("user's",), ("range", "mixture")])
def test_an_attribute_error_in_a_property_is_raised(name, base, stack):
    broken = type("Broken", (base,), {name: property(lambda self: self.typo)})
    source = broken() if base is Bare else broken(24)
    with pytest.raises(AttributeError, match="typo"):
        getattr(stacked(stack, source), name)([0])


def test_a_property_may_pass_on_a_member_that_its_source_lacks():
    passing = type("Passing", (Bare,), {"shard_sizes": property(lambda _: Bare().shard_sizes)})
    assert core.as_source(passing()).shard_sizes is None


def test_a_subclass_that_has_its_own_read_is_not_bypassed():
    class Scaled(Subset):
        def read(self, indices):
            return {"id": 100 * super().read(indices)["id"]}

    assert ids_of(Loader(Scaled(Capable(), range(3)), 3)) == [0, 100, 200]


def test_a_broken_fingerprint_does_not_switch_off_the_check():
    broken = type("Broken", (Bare,), {"fingerprint": property(lambda self: self.typo)})
    with pytest.raises(AttributeError, match="typo"):
        Loader(broken(), 2).state_dict()


def test_the_users_own_object_stays_in_view():
    source = Bare()
    assert (
        Loader(source, 2).source is Map(source, dict).source is Subset(source, []).source is source
    )


def test_what_a_large_subset_works_out_is_worked_out_once():
    class Counting(Numbers):
        asked = 0

        @property
        def shard_sizes(self):
            self.asked += 1
            return (500, 500)

        def prefetch(self, indices):
            pass

    source = Counting(1000)
    assert ids_of(Loader(Subset(source, np.arange(1000)), 4, threads=0)) == list(range(1000))
    assert source.asked == 1


def test_a_subset_is_the_same_however_its_indices_are_given():
    source = Numbers([4, 4, 4])
    subset = Subset(source, range(3, 11, 2))
    assert ([row["id"] for row in subset], subset.shard_sizes) == ([3, 5, 7, 9], (1, 2, 1))
    assert subset.fingerprint == Subset(source, [3, 5, 7, 9]).fingerprint
    with pytest.raises(IndexError, match="Index 12"):
        Subset(source, [12])


def test_a_map_is_rowwise_only_if_it_says_so():
    assert not Map(Numbers(4), dict).rowwise
    assert not Map(Bare(), dict, rowwise=True).rowwise


@pytest.mark.parametrize("stack", [(), ("range",), ("mixture", "map")])
@pytest.mark.parametrize(("saved", "now"), [(None, "1"), ("1", None), ("1", "2")])
def test_a_maps_version_is_part_of_the_state(stack, saved, now):
    def loader(version):
        return Loader(stacked(stack, Map(Bare(), dict, version=version)), 2, epochs=None)

    loader(saved).load_state_dict(loader(saved).state_dict())
    with pytest.raises(ValueError, match="fingerprint was"):
        loader(now).load_state_dict(loader(saved).state_dict())
