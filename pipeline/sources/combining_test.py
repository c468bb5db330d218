"""`Concat` and `Zip` keep what their sources offer, and wrappers keep their `spec`."""

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import (
    Concat,
    Filter,
    Loader,
    Map,
    Mixture,
    Subset,
    WindowShuffle,
    Zip,
    statistics,
)

LABEL = core.Spec("int64", meaning="label", class_names=["a", "b"])


class Full(core.IndexableSource):
    rowwise = True
    spec = {"id": LABEL}

    def __init__(self, first, size):
        self.first, self.size, self.calls = first, size, []
        self.fingerprint, self.shard_sizes = f"from {first}", [size // 2, size - size // 2]

    def __len__(self):
        return self.size

    def read(self, indices):
        return {"id": self.first + np.asarray(indices, np.int64)}

    def lengths(self, indices):
        return self.read(indices)["id"]

    def prefetch(self, indices):
        self.calls.append(list(indices))

    def read_leaves(self, indices, names):
        self.calls.append(list(names))
        return self.read(indices)


class Seeded(Full):
    def read_step(self, info):
        return {"id": info.seeds}


def test_concat():
    a, b = Full(0, 4), Full(10, 2)
    both = Concat([a, Full(50, 0), b])
    assert both.read([5, 0, 4, 3])["id"].tolist() == both.lengths([5, 0, 4, 3]).tolist()
    assert [row["id"] for row in both] == [0, 1, 2, 3, 10, 11]
    assert (both.spec, both.rowwise, both.shard_sizes) == (a.spec, True, (2, 2, 0, 0, 1, 1))
    both.prefetch(np.array([1, 5]))
    assert (a.calls, b.calls) == ([[1]], [[1]])
    assert Concat([a, b]).fingerprint != Concat([b, a]).fingerprint
    (batch,) = Loader(both, 6, shuffle=WindowShuffle(2))
    assert sorted(batch["id"]) == [0, 1, 2, 3, 10, 11]


def test_zip():
    a, b = Full(0, 4), Full(10, 4)
    both = Zip({"a": a, "more": (b, None)})
    assert both.read([3])["more"][0]["id"].tolist() == both.lengths([3]).tolist() == [13]
    assert both.spec == {"a": a.spec, "more": (b.spec, None)}
    assert (both.rowwise, both.shard_sizes) == (True, [2, 2])
    assert statistics(Zip({"a": a, "b": b}), ["b/id"])["b/id"].mean == 11.5
    assert (a.calls[0], b.calls[0]) == ([], ["id"])
    assert Zip((a, b)).fingerprint != Zip((b, a)).fingerprint


def test_rows_keep_their_seeds():
    def ids(source):
        return Loader(source, 4).batch_at(0)

    seeds = ids(Seeded(0, 4))["id"].tolist()
    assert ids(Concat([Full(7, 1), Seeded(0, 3)]))["id"].tolist() == [7, *seeds[1:]]
    assert ids(Zip((Full(0, 4), Seeded(0, 4))))[1]["id"].tolist() == seeds


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Concat([]), "at least one"),
        (lambda: Concat(Full(0, 2)), "list of sources"),
        (lambda: Concat([Full(0, 2), Map(Full(0, 2), lambda b: {"id": b["id"] / 2})]), "float64"),
        (lambda: Concat([Mixture({"a": Full(0, 2)})]), "lose its weights"),
        (lambda: Zip({}), "at least one"),
        (lambda: Zip({"a": Full(0, 2), "b": Full(0, 3)}), "'a' has 2, 'b' has 3"),
    ],
)
def test_sources_that_do_not_fit_are_refused(make, message):
    with pytest.raises(core.FeedlineError, match=message):
        make()


def test_wrappers_keep_the_meaning_of_untouched_leaves():
    picked = Filter(Subset(Full(0, 9), slice(6)), lambda _, info: info.indices % 2 == 1)
    mapped = Map(picked, lambda batch: {"y": batch["id"], "twice": 2 * batch["id"]})
    seen = []
    batch = Loader(mapped, 3, transform=lambda b, info: seen.append(info.spec) or b).batch_at(0)
    assert batch["y"].tolist() == [1, 3, 5]
    assert seen == [{"y": LABEL, "twice": core.Spec("int64")}]
