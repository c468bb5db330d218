"""Every kind of leaf through a folder of columns, and what becomes of a damaged folder."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches, specs
from feedline.pipeline import Loader, Materialized, WindowShuffle, materialize
from feedline.pipeline.columns import _columns, _folder
from feedline.tools.testing import Numbers, assert_same, ids_of
from feedline.tools.testing.documents import Documents


def ragged(values, counts):
    return core.Ragged.from_row_lengths(values, counts)


def pictures(ids):
    return core.object_array([np.full((i % 4, i % 3 + 1, 2), i, np.uint8) for i in ids])


def every_kind(batch):
    ids = batch["id"]
    words = core.object_array([b"\0" * (i % 3) + b"\xff%d" % i for i in ids.repeat(ids % 3)])
    inner = ids.repeat(ids % 2)
    odd = np.flatnonzero(ids % 2)
    return {
        "id": ids,
        "nest": (ids.astype(np.float16), {7: ids % 2 == 0, "a/b": ids.astype("M8[s]")}, {}),
        "image": np.ones((len(ids), 2, 3), ">u2") * ids[:, None, None].astype(">u2"),
        "no width": np.zeros((len(ids), 0), np.int8),
        "strings": core.object_array([b"%d" % i for i in ids.repeat(2)]).reshape(len(ids), 2),
        "words": ragged(words, ids % 3),
        "twice": ragged(ragged(inner.repeat(inner % 5), inner % 5), ids % 2),
        "pictures": pictures(ids),
        "film": ragged(pictures(inner), ids % 2),
        "sparse": core.Sparse(np.c_[odd, ids[odd] % 9], ids[odd] / 2, (len(ids), 9)),
    }


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 90), min_size=1, max_size=4), st.sampled_from([None, 1, 7]), st.data()
)
def test_every_kind_of_leaf_comes_back(tmp_path_factory, shards, batch_size, data):
    source, path = Numbers(shards), tmp_path_factory.mktemp("data")
    source.fingerprint = "numbers"
    stored = materialize(source, every_kind, path=path, version=1, batch_size=batch_size)
    loaded = materialize(source, every_kind)
    rows = np.array(data.draw(st.lists(st.integers(0, len(source) - 1), max_size=9)), int)
    for each in (stored, loaded, Materialized(path), *pickle.loads(pickle.dumps([stored, loaded]))):
        assert_same(each.read(rows), every_kind({"id": rows}))
        assert each.lengths(rows).tolist() == np.maximum(rows % 3, rows % 2).tolist()
    if len(source) > 11:  # With fewer, the shapes depend on the batches.
        assert stored.fingerprint == loaded.fingerprint


ROWS = {
    "lists": lambda i: [i] * (i // 40),
    "even lists": lambda i: [i, i],
    "text": lambda i: f"é{i}",
    "lists of text": lambda i: ["a"] * (i // 40),
    "taller": lambda i: np.full((i // 40 + 1, 2), i),
    "wider": lambda i: np.full((2, i // 40 + 1), i),
    "both": lambda i: np.full((i // 20 + 1, i // 50 + 1, 3), i),
    "floats": float,
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("batch_size", [1, 30, None])
def test_lists_and_changing_shapes_give_what_stacking_all_rows_would(kind, batch_size):
    row = ROWS[kind]
    made = materialize(
        Numbers(100), lambda b: [row(i) for i in b["id"].tolist()], batch_size=batch_size
    )
    assert_same(made.read(range(100)), batches.stack([row(i) for i in range(100)]))


def test_batches_with_no_rows_do_not_decide_the_form():
    made = materialize(Numbers(300), lambda b: {"x": [b"%d" % i for i in b["id"] if i == 200]})
    assert made.read([0])["x"].tolist() == [b"200"]
    for nothing in (
        materialize(Documents([])),
        materialize(Documents([3]), lambda b: batches.take(b, slice(0))),
    ):
        assert (len(nothing), list(Loader(nothing, 4))) == (0, [])
        assert_same(nothing.read([]), Documents([]).read([]))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda b: None, "must return a batch"),
        (lambda b: {"a": b["id"], "b": b["id"][1:]}, "8 rows in every leaf, but 'b' is 7"),
        (lambda b: {"a": 3}, "'a' cannot be stored"),
        (lambda b: {"a": [None, None]}, "'a' cannot be stored"),
        (lambda b: {"a": ["x", 1]}, "'a' cannot be stored"),
        (lambda b: {"a": [1, "x"]}, "'a' cannot be stored"),
        (lambda b: {"a": [2**70]}, "'a' cannot be stored"),
        (lambda b: {"a": [-1, 2**63 + 1]}, "No dtype holds both"),
        (lambda b: {"a": [[1], [2**62 + 1, 2**63 + 1]]}, "'a'.*round its large"),
        (lambda b: [{"a": 1}], "list of dicts"),
        (
            lambda b: {"a": b["id"] * (1.0 if b["id"][0] else 1)},
            "'a' has int64 in one and float64",
        ),
        (
            lambda b: {"ab"[int(b["id"][0] > 150)]: b["id"]},
            r"one has the keys \['a'\], and another",
        ),
    ],
)
def test_what_cannot_be_stored_is_named(fn, message):
    with pytest.raises(core.FeedlineError, match=message):
        materialize(Numbers(200), fn, threads=0)


@pytest.fixture
def stored(tmp_path):
    return Path(
        materialize(Documents([5, 0, 900] * 30), path=tmp_path / "data", version="a/b").path
    )


def test_numpy_alone_opens_the_folder(stored):
    manifest = json.loads((stored / "feedline.json").read_text())
    arrays = {f["name"]: np.load(stored / f["name"], mmap_mode="r") for f in manifest["files"]}
    assert (manifest["format_version"], manifest["rows"], manifest["notes"]["version"]) == (
        1,
        90,
        "a/b",
    )
    start, stop = arrays["tokens.row_splits.npy"][3:5]
    assert arrays["tokens.values.npy"][start:stop].tolist() == [4000, 4001, 4002, 4003, 4004]
    assert arrays["text.bytes.npy"][:4].tobytes() == b"0\x001\0"
    assert {*os.listdir(stored)} == {*arrays, "feedline.json", "sample.json", ".lock"}


def test_the_fingerprint_is_of_the_content_and_is_pinned(stored, tmp_path):
    again = materialize(Documents([5, 0, 900] * 30, [1, 89]), dict, batch_size=5)
    assert (
        again.fingerprint == Materialized(stored).fingerprint == "51a741cb13cf58a97bf63d3177c4ceec"
    )
    assert again.fingerprint != materialize(Documents([5, 0, 900] * 30, first=1)).fingerprint


def test_a_batch_belongs_to_the_caller(stored):
    source = Materialized(stored)
    source.read([0])["tokens"].values[:] = source.read([0])["id"][:] = 7
    assert_same(source.read([0]), Documents([5]).read([0]))


DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "emptied": lambda path: os.truncate(path, 0),
    "removed": os.unlink,
    "edited": lambda path: path.write_bytes(path.read_bytes()[:-20] + b"9" * 20),
}


@pytest.mark.parametrize("name", ["tokens.values.npy", "id.npy", "feedline.json"])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.filterwarnings("ignore:.*will run again")
def test_a_damaged_folder_is_refused_and_made_again(stored, monkeypatch, name, damage):
    monkeypatch.setattr(_folder, "_ALWAYS_CHECKED", 1000)
    (stored / "notes.txt").write_text("mine")
    DAMAGE[damage](stored / name)
    with pytest.raises((core.DataError, core.NotFoundError), match=f"{name}|no finished result"):
        Materialized(stored)
    source = Documents([5, 0, 900] * 30)
    again = materialize(source, path=stored.parent, version="a/b")
    assert_same(again.read(range(90)), source.read(range(90)))
    assert (again.path, (stored / "notes.txt").read_text()) == (str(stored), "mine")


def test_a_copy_opens_and_is_checked_once(stored, tmp_path, monkeypatch, cache_dir):
    monkeypatch.setattr(_folder, "_ALWAYS_CHECKED", 0)
    copy = shutil.copytree(stored, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Materialized(copy).fingerprint == Materialized(stored).fingerprint
    monkeypatch.setattr(_folder._Mapped, "check", None)
    assert len(Materialized(copy)) == len(Materialized(stored)) == 90


def test_a_later_format_is_refused_and_so_is_a_folder_that_changed_under_a_worker(stored, tmp_path):
    pickled = pickle.dumps(Materialized(stored))
    assert len(pickled) < 1000
    shutil.rmtree(stored)
    os.rename(materialize(Documents([1]), path=tmp_path / "other", version=1).path, stored)
    with pytest.raises(core.FileChangedError):
        pickle.loads(pickled)
    manifest = stored / "feedline.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(core.DataError, match="version 2 .* reads version 1"):
        Materialized(stored)


def test_columns_that_are_larger_than_memory_give_the_same_rows(stored, monkeypatch):
    monkeypatch.setattr(core, "free_memory", lambda: 1)
    monkeypatch.setattr(_columns, "_BYTES_PER_SHARD", 30_000)
    source, rows = Materialized(stored), [89, 2, 3, 4, 2]
    assert source.columns["tokens"].cold
    assert_same(source.read(rows), Documents([5, 0, 900] * 30).read(rows))
    assert source.shard_sizes == (18,) * 5
    assert sorted(ids_of(Loader(source, 4, shuffle=WindowShuffle(2), workers=1))) == [*range(90)]


class Pets(Numbers):
    fingerprint = "pets"
    spec = {
        "id": core.Spec("int64", (), "label", class_names=["cat", "chien âgé"], fill=np.int64(-1)),
        "name": core.Spec(object, (), "text", fill=b"\xff"),
    }

    def read(self, indices):
        return {"id": np.array(indices, int), "name": core.object_array([b"x"] * len(indices))}


def renumbered(batch):
    batch["id"] += 1
    return {"id": batch["id"], "title": batch["name"], "size": [len(x) for x in batch["name"]]}


def test_a_folder_keeps_the_meanings_that_still_hold(tmp_path):
    materialize(Pets(9), path=tmp_path / "same", version=1)
    assert Materialized(tmp_path / "same").spec == Pets.spec
    assert materialize(Pets(9), renumbered).spec == {
        "id": core.Spec("int64"),
        "title": Pets.spec["name"],
        "size": core.Spec("int64"),
    }


def test_the_spec_of_a_result_is_that_of_its_batches():
    stored = materialize(Numbers(30), every_kind)
    assert stored.spec == specs.of_batch(every_kind({"id": np.arange(30)}))


def test_arrays_of_arrays_come_back(tmp_path):
    def films(batch):
        return core.object_array([pictures([i, i + 1]) for i in batch["id"] * 4 + 1])

    materialize(source := Pets(5), films, path=tmp_path, version=1)
    assert_same(Materialized(tmp_path).read(range(5)), films(source.read(range(5))))


def test_keys_may_come_in_any_order():
    def shuffled(batch):
        items = [("a", batch["id"]), ("b", -batch["id"])]
        return dict(items[:: 1 if batch["id"][0] % 2 else -1])

    made = materialize(Numbers(4), shuffled, batch_size=1).read(range(4))
    assert (made["a"].tolist(), made["b"].tolist()) == ([0, 1, 2, 3], [0, -1, -2, -3])
