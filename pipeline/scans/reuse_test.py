"""Changes that must give a new result, and differences that must not."""

import itertools
import logging
import os
import shutil
import site
import types
from pathlib import Path

import numpy as np
import pytest

from feedline import core, storage
from feedline.core import batches
from feedline.pipeline import (
    Filter,
    Loader,
    Map,
    Materialized,
    Packed,
    materialize,
    scan,
    statistics,
)
from feedline.pipeline.columns import _folder
from feedline.pipeline.scans import _parts, _result_store
from feedline.tools.testing import assert_same, ids_of, python
from feedline.tools.testing.documents import Documents

pytestmark = [
    pytest.mark.usefixtures("cache_dir"),
    pytest.mark.filterwarnings("ignore:.* has the same version"),
]

ROWS = 200
RARE = 100  # No sample has this row.
OUTSIDE = os.environ  # Under this name it is not in a key, so it stands for a file or a device.


class FromFile(core.IndexableSource):
    """Nothing in its code or its attributes shows what the file holds."""

    fingerprint = "the same"

    def __init__(self, path):
        self.path = str(path)

    def __len__(self):
        return ROWS

    def read(self, indices):
        step = int(Path(self.path).read_text())
        return Documents(1 + np.arange(ROWS) * step % 7, first=step).read(indices)


SCANS = {
    "materialize": lambda source: materialize(source).read(range(ROWS))["id"].tolist(),
    "Filter": lambda source: ids_of(Loader(Filter(source, lambda b: b["id"] < 99, version=1), 8)),
    "statistics": lambda source: statistics(source, "id"),
    "Packed": lambda source: Packed(source, 16).read(range(9))["tokens"].tolist(),
    "lengths": lambda source: ids_of(Loader(source, 8, length_buckets=[3])),
}


@pytest.mark.parametrize("name", SCANS)
def test_every_scan_sees_a_change_that_only_reading_shows(name, tmp_path):
    source, uncached = FromFile(tmp_path / "step"), FromFile(tmp_path / "step")
    uncached.fingerprint = None
    for step in "121":
        (tmp_path / "step").write_text(step)
        assert SCANS[name](source) == SCANS[name](uncached)


def run(fn, **options):
    """Returns the result's rows, and whether it was reused."""
    made = materialize(source := Documents([1] * ROWS), fn, version=1, **options)
    return made.read(range(len(made))), source.rows_read < ROWS


@pytest.mark.parametrize("batch_size", [None, 10])
def test_each_value_of_a_variable_has_its_own_folder(tmp_path, monkeypatch, batch_size):
    def last(shift):
        monkeypatch.setenv("SHIFT", shift)
        options = {"path": tmp_path / "kept", "batch_size": batch_size}
        rows, reused = run(lambda b: b["id"] + (b["id"] > 197) * int(OUTSIDE["SHIFT"]), **options)
        return rows[-1], reused

    assert [*map(last, "1212")] == [(200, False), (201, False), (200, True), (201, True)]
    shutil.rmtree(min((tmp_path / "kept").iterdir()))
    assert last("2") == (201, True)


def test_the_function_of_a_custom_scan_is_checked():
    stored = materialize(Documents([1] * ROWS))
    found = [scan(stored, lambda b, _, n=n: b["id"] * n, action="Scaling")[3] for n in (1, 2)]
    assert found == [3, 6]


def test_the_parts_of_a_failed_scan_are_not_mixed_with_other_ones(monkeypatch):
    def scaled(batch):
        if RARE in batch["id"] and OUTSIDE["SCALE"] == "2":
            raise KeyError
        return batch["id"] * int(OUTSIDE["SCALE"])

    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(KeyError):
        run(scaled, threads=0)
    monkeypatch.setenv("SCALE", "3")
    assert run(scaled)[0].tolist() == [*range(0, 3 * ROWS, 3)]


def compiled(code, file):
    module = types.ModuleType("users_module")
    module.__file__ = file
    exec(compile(code, file, "exec"), vars(module))
    return module


RARE_CHANGES = {
    "code": "def fn(batch): return batch['id'] == {row}",
    "global": "ROW = {row}\ndef fn(batch): return batch['id'] == ROW",
    "helper": "def fn(batch): return test(batch)\ndef test(batch): return batch['id'] == {row}",
    "nested": "ROWS = {{{row}: 1}}\ndef fn(batch): return [n in ROWS for n in batch['id']]",
    "attribute": """
class Test:
    def __init__(self): self.row = {row}
    def __call__(self, batch): return batch['id'] == self.row
fn = Test()""",
}


FOLDERS = {name: f"/{name}" for name in ("code", "my-packages", "lib/site-packages")}
FOLDERS["installed"] = site.getusersitepackages()


@pytest.mark.parametrize("folder", FOLDERS.values(), ids=FOLDERS)
@pytest.mark.parametrize("kind", RARE_CHANGES)
def test_a_change_that_touches_one_row_is_seen(kind, folder):
    for row, reused in [(RARE, False), (RARE + 1, False), (RARE, True)]:
        rows, found = run(compiled(RARE_CHANGES[kind].format(row=row), f"{folder}/module.py").fn)
        assert (np.flatnonzero(rows).tolist(), found) == ([row], reused)


def test_an_edited_getitem_is_seen():
    code = """
class Table:
    def __getitem__(self, ids): return ids == {row}
table = Table()
def fn(batch): return table[batch['id']]"""
    for row in (RARE, RARE + 1):
        assert run(compiled(code.format(row=row), "/module.py").fn)[0].argmax() == row


@pytest.mark.parametrize(
    "other",
    [
        'def fn(batch):\n    """New."""\n    t = batch["id"]\n    return [t + 1 for t in t]',
        '\n\ndef fn(rows):  # Moved.\n    ids = rows["id"]\n    return [ids + 1 for ids in ids]',
        'batch = t = 5\ndef fn(batch):\n    t = batch["id"]\n    return [t + 1 for t in t]',
    ],
    ids=["docstring", "names and lines", "globals with the names of locals"],
)
def test_an_edit_that_changes_nothing_costs_no_scan(other):
    code = 'def fn(batch):\n    t = batch["id"]\n    return [t + 1 for t in t]'
    assert [run(compiled(each, "/module.py").fn)[1] for each in (code, other)] == [False, True]


def test_logging_costs_no_scan():
    log = logging.getLogger(__name__)

    def logged(batch):
        log.debug("A batch")
        return batch

    assert not run(logged)[1]
    logging.getLogger(f"{__name__}.another")
    assert run(logged)[1]


def floats(batch):
    """Gives what the environment describes, which stands for a host's processor or GPU."""
    values = np.float32(batch["id"][:, None] + [0.1, 1e6])
    if "OTHER_ROUNDING" in OUTSIDE:
        values = np.nextafter(values, np.float32(0))
    if "NOISE" in OUTSIDE:
        values *= 1 + np.random.default_rng().normal(0, 1e-4, values.shape).astype(np.float32)
    values[:, 0] += float(OUTSIDE.get("SHIFT", 0))
    return core.Ragged(values, np.arange(len(values) + 1))


@pytest.mark.parametrize("difference", ["OTHER_ROUNDING", "NOISE"])
def test_hosts_that_round_differently_share_one_result(monkeypatch, tmp_path, difference):
    first, _ = run(floats, path=tmp_path)
    monkeypatch.setenv(difference, "1")
    second, reused = run(floats, path=tmp_path)
    assert reused
    assert_same(first, second)
    monkeypatch.setenv("SHIFT", "0.5" if difference == "OTHER_ROUNDING" else "1e5")
    assert not run(floats, path=tmp_path)[1]


def test_one_changed_float_among_many_is_no_rounding(monkeypatch):
    def wide(batch):
        return np.ones((len(batch["id"]), 999)) + (np.arange(999) == 5) * int(OUTSIDE["ADD"])

    for added in (0, 1):
        monkeypatch.setenv("ADD", str(added))
        assert run(wide)[0][0, 5] == 1 + added


def test_a_random_leaf_is_drawn_once_and_the_others_are_still_checked(monkeypatch):
    def drawing(batch):
        draws = np.random.default_rng().integers(1 << 60, size=len(batch["id"]))
        return {"draw": draws, "id": batch["id"] + int(OUTSIDE.get("SHIFT", 0))}

    assert_same(run(drawing)[0], run(drawing)[0])
    monkeypatch.setenv("SHIFT", "1")
    assert run(drawing)[0]["id"][0] == 1


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.filterwarnings("ignore:.* damaged rows")
def test_a_result_without_damaged_rows_serves_until_one_is_repaired(tmp_path, monkeypatch, kept):
    def checked(batch):
        if np.isin(batch["id"], [*map(int, OUTSIDE["DAMAGED"].split())]).any():
            raise core.DamagedDataError("It is cut.")
        return batch["id"]

    def size(damaged):
        monkeypatch.setenv("DAMAGED", damaged)
        rows, reused = run(checked, skip_damaged=True, path=tmp_path / "kept" if kept else None)
        return len(rows), reused

    found = [*map(size, ["99 100 101", "99 100 101", "99 101", "", ""])]
    assert found == [(197, False), (197, True), (198, False), (200, False), (200, True)]


def test_a_result_whose_sample_is_lost_is_kept_and_not_trusted(tmp_path):
    run(dict, path=tmp_path / "kept")
    next(tmp_path.glob("kept/*/sample.json")).write_text("[")
    assert [run(dict, path=tmp_path / "kept")[1] for _ in range(2)] == [False, True]
    assert len(Materialized(tmp_path / "kept")) == ROWS  # Both folders have the same rows.


@pytest.mark.filterwarnings("ignore:.* has no fingerprint")
def test_a_kill_while_a_result_is_moved_into_place_hides_no_other(tmp_path, monkeypatch):
    def unknown(first):
        source = Documents([1], first=first)
        source.fingerprint = None
        return materialize(source, path=tmp_path / "kept", version=1)

    files = sorted((each, each.stat().st_ino) for each in Path(unknown(0).path).iterdir())
    assert sorted((each, each.stat().st_ino) for each in Path(unknown(0).path).iterdir()) == files
    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        killed.setattr(_result_store, "matching_folders", lambda *_: iter(()))
        with pytest.raises(StopIteration):
            unknown(1)
    assert Materialized(tmp_path / "kept")[0]["id"] == 0


@pytest.mark.parametrize("version", [None, 1])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (_result_store, "matching_folders"),
        (_parts.Parts, "missing"),
        (_parts.Parts, "_note"),
        (_parts.Parts, "join"),
        (_folder.Writer, "append"),
        (_folder.Writer, "flush"),
        (_folder, "arrays"),
        (_folder._Mapped, "check"),
        (storage.Cache, "make_room"),
    ],
)
def test_the_cache_may_be_deleted_at_any_point(cache_dir, monkeypatch, owner, name, version):
    original, calls = getattr(owner, name), itertools.count()

    def deleting(*given, **options):
        if next(calls) < 2:
            shutil.rmtree(cache_dir, ignore_errors=True)
        return original(*given, **options)

    source = Documents([3, 9] * 100)
    if name == "check":  # Only a result that is reused is checked.
        materialize(source, dict, version=version)
    monkeypatch.setattr(owner, name, deleting)
    assert_same(
        materialize(source, dict, version=version).read(range(200)), source.read(range(200))
    )


def test_a_missing_file_of_the_users_is_not_tried_again(tmp_path):
    source = Documents([1])
    with pytest.raises(FileNotFoundError):
        materialize(source, lambda _: (tmp_path / "missing").read_text())
    assert source.rows_read == 1


def test_a_result_is_evicted_only_when_it_is_no_longer_in_use(cache_dir, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1")
    used = scan(Documents([3] * 99), lambda batch, _: batch, action="Copying")
    (folder,) = cache_dir.glob("scans/*")
    materialize(Map(Documents([1]), lambda batch: batches.take(batch, slice(None))))
    assert (folder / "feedline.json").exists()
    del used
    materialize(Documents([2]))
    assert not folder.exists()


def test_with_workers_a_function_may_load_what_cannot_be_pickled(tmp_path):
    program = """
        import sys, threading
        from feedline.pipeline import materialize
        from feedline.tools.testing.documents import Documents
        model = None

        def lazy(batch):
            global model
            model = model or threading.Lock()
            return batch["id"]

        print(materialize(Documents([1] * 200), lazy, path=sys.argv[1], version=1, workers=1).path)
    """
    assert python(program, tmp_path / "kept") == python(program, tmp_path / "kept")
