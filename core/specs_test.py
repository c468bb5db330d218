"""What a source says of its leaves, and what reading finds."""

import numpy as np
import pytest

from feedline import core
from feedline.core import Spec, batches, nest, specs

LABEL = Spec("int64", meaning="label", class_names=["cat", "dog"])


class Rows(core.IndexableSource):
    def __init__(self, row=lambda i: {"y": i}, size=100):
        self.row, self.size, self.asked = row, size, []

    def __len__(self):
        return self.size

    def read(self, indices):
        self.asked.append(len(indices))
        return batches.stack([self.row(i) for i in indices])


class Labelled(Rows):
    @property
    def spec(self):
        return {"y": LABEL}


def test_a_source_without_a_spec_gets_one_from_reading_once():
    def row(i):
        return {"late": [1] * (1 + i // 50), "in": ("a", np.ones((i + 1, i + 1), "u1"))}

    source = Rows(row)
    assert specs.table(source.spec).splitlines() == [
        "late  ragged int64[?]",
        "in/0  bytes",
        "in/1  uint8[?, ?]",
    ]
    assert core.spec_of(source) is source.spec
    assert source.asked == [2, 64]


def test_few_large_rows_are_read():
    source = Rows(lambda _: np.zeros(1 << 20))
    assert (source.spec, source.asked) == (Spec(float, (1 << 20,)), [2])


def test_damaged_rows_do_not_hide_the_spec():
    def row(i):
        if i < 3:
            raise core.DamagedDataError("Cut short.")
        return np.int8(i)

    assert Rows(row).spec == Spec("int8")


def test_a_spec_that_was_written_for_another_read_is_not_believed():
    class Halved(Labelled):
        def read(self, indices):
            return {"y": super().read(indices)["y"] / 2}

    class Forwarding:
        __len__, read = Halved().__len__, Halved().read

        def __getattr__(self, name):
            return getattr(Labelled(), name)

    other_use = Rows(lambda i: {"y": i / 2})
    other_use.spec = "config.yaml"
    assert core.spec_of(Labelled()) == {"y": LABEL}
    for source in (Halved(), Forwarding(), other_use):
        assert core.spec_of(source) == {"y": Spec(float)}
    assert core.as_source(Forwarding()).spec == {"y": Spec(float)}


def test_only_an_untouched_leaf_keeps_its_meaning():
    def function(batch, _):
        batch["edited"] += 1
        return {"renamed": batch["kept"], "edited": batch["edited"], "new": 1 - batch["kept"]}

    def read(rows):
        return {"kept": rows.copy(), "edited": rows.copy()}

    known = specs.notes_of({"kept": LABEL, "edited": LABEL})
    result, notes = specs.passed_on(function, read, 2, known)
    found = specs.annotated(specs.of_batch(result), notes)
    assert found == {"renamed": LABEL, "edited": Spec(int), "new": Spec(int)}


@pytest.mark.parametrize(
    ("meaning", "changed", "kept"),
    [
        ("image", np.zeros((2, 5, 5, 3), np.float32), True),
        ("image", np.zeros((2, 768), np.float32), False),
        ("mask", np.zeros((2, 5, 5), np.int32), True),
        ("boxes", np.float32([[0, 0, 1, 0.5]] * 2), True),
        ("boxes", np.float32([[0, 0, 64, 32]] * 2), False),
        ("label", np.zeros((2, 5, 5), np.int32), False),
    ],
)
def test_a_changed_picture_or_box_keeps_its_meaning_while_it_has_its_form(meaning, changed, kept):
    known = {"x": {"meaning": meaning, "class_names": ("a", "b")}}
    _, notes = specs.passed_on(lambda *_: {"x": changed}, lambda rows: {"x": rows}, 2, known)
    assert notes == ({"x": {"meaning": meaning}} if kept else {})


def test_sources_together_keep_what_they_agree_on():
    other = LABEL.replace(class_names=["dog", "cat"])
    assert specs.common([LABEL, LABEL]) == LABEL
    assert specs.common([LABEL, other, LABEL]) == Spec(int, meaning="label")
    with pytest.raises(core.ArgumentError, match=r"'x': it is int64\[2\] in one, and int64\[3\]"):
        specs.common([{"x": Spec(int, (2,))}, {"x": Spec(int, (3,))}])


@pytest.mark.parametrize(
    "fields",
    [
        {"meaning": "photo"},
        {"shape": (-1,)},
        {"ragged_rank": 1},
        {"shape": (2,), "ragged_rank": 1},
        {"class_names": "ab"},
        {"shape": 3},
    ],
)
def test_an_impossible_spec_is_refused(fields):
    with pytest.raises(core.FeedlineError):
        Spec(int, **fields)


def test_any_leaf_comes_apart_into_arrays_and_together_again():
    twice = core.Ragged(core.Ragged([7, 8, 9], [0, 1, 3]), [0, 0, 2])
    batch = {"a": (twice, np.arange(2)), "b": core.Sparse([[1, 0]], [5], (2, 1))}
    parts = [batches.parts_of(leaf) for leaf in nest.leaves(batch)]
    assert [*map(len, parts)] == [3, 1, 2]
    again = nest.map_leaves(lambda x: batches.with_parts(x, batches.parts_of(x)), batch)
    assert repr(again) == repr(batch)
