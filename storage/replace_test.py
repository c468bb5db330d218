"""A writer that is killed at any step leaves the old data or the new, never a mixture or nothing."""

import itertools
import json
import os
import sys
from pathlib import Path

import pytest

from feedline import core, storage
from feedline.storage import _replace


def killed_at(step, write):
    """Runs `write` in a child, which dies at its `step`th operation on a file. Returns whether it did."""
    if not (child := os.fork()):
        steps = itertools.count()
        events = {"open", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym"}
        sys.addaudithook(lambda event, _: event in events and next(steps) == step and os._exit(9))
        try:
            write()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return bool(status)


def write_files(folder, names, text):
    with storage.replacing([str(folder / n) for n in names], map(str, folder.glob("s*"))) as hidden:
        for path in hidden:
            Path(path).write_text(text)


def write_folder(folder, text):
    with storage.replacing([str(folder)]) as (hidden,):
        os.makedirs(hidden)
        Path(hidden, "file").write_text(text)


@pytest.mark.parametrize("pattern", ["data", "data/s*", "d*/s*"])
def test_a_set_of_files(tmp_path, pattern):
    seen = set()
    for step in itertools.count():
        (folder := tmp_path / str(step) / "data").mkdir(parents=True)
        write_files(folder, ["s0", "s1", "s2"], "old")
        killed = killed_at(step, lambda folder=folder: write_files(folder, ["s0", "s1"], "new"))
        files = storage.expand(folder.parent / pattern, lambda name: name[0] != ".", "shards")
        seen.add(tuple(Path(file).read_text() for file in files))
        if not killed:
            break
    assert seen == {("old",) * 3, ("new",) * 2}
    assert sorted(os.listdir(folder)) == ["s0", "s1"]


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(_replace, "_RENAME_EXCHANGE", 1 << 20)  # The kernel refuses it.
    seen = set()
    for step in itertools.count():
        write_folder(folder := tmp_path / str(step) / "data", "old")
        killed = killed_at(step, lambda folder=folder: write_folder(folder, "new"))
        assert "data" in storage.list_folder(str(folder.parent))
        seen.add((folder / "file").read_text())
        if not killed:
            break
    assert seen == {"old", "new"}
    assert os.listdir(folder.parent) == ["data"]


def test_what_replaces_private_data_is_private(tmp_path):
    write_folder(folder := tmp_path / "folder", "old")
    (file := tmp_path / "file").touch(0o600)
    folder.chmod(0o700)
    write_folder(folder, "new")
    with storage.atomic_write(str(file)):
        pass
    assert [path.stat().st_mode & 0o777 for path in (folder, file)] == [0o700, 0o600]


def test_a_journal_reaches_no_other_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "kept").touch()
    moves = {"../kept": None, "taken": "../kept"}
    (tmp_path / "data" / _replace.JOURNAL).write_text(json.dumps(moves))
    assert storage.list_folder(str(tmp_path / "data")) == {}
    assert (tmp_path / "kept").exists()


def test_a_write_that_cannot_be_completed_is_an_error(tmp_path):
    (tmp_path / _replace.JOURNAL).mkdir()  # Like a file without permission, even for root.
    with pytest.raises(core.StorageError, match="both old and new data"):
        storage.list_folder(str(tmp_path))
