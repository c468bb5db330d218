"""The ways in which people name shards."""

from pathlib import Path

import pytest

from feedline import core, records

SHARDS = [f"a-0000{i}-of-00003" for i in range(3)]


@pytest.fixture(autouse=True)
def _in_a_folder_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    others = ["b-00000-of-00002.gz", "x,y [1]", "in/c", "in/.hidden", "in/info.json", "in/deep/d"]
    for path in map(Path, SHARDS + others):
        path.parent.mkdir(exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("patterns", "files"),
    [
        (SHARDS[1], SHARDS[1:2]),
        (Path(SHARDS[1]), SHARDS[1:2]),
        (SHARDS[::-1], SHARDS[::-1]),
        (f"{SHARDS[2]}, in/c,", [SHARDS[2], "in/c"]),
        ("a-*", SHARDS),
        ("a@3", SHARDS),
        ("a@*", SHARDS),
        ("in", ["in/c"]),
        ("in/*", ["in/c"]),
        ("in/**", ["in/c", "in/deep/d"]),
        ("x,y [1]", ["x,y [1]"]),
    ],
)
def test_forms(patterns, files):
    assert records.expand(patterns) == files


def test_home_and_file_urls(tmp_path):
    assert records.expand("~/in") == records.expand(f"file://{tmp_path}/in") == [f"{tmp_path}/in/c"]


@pytest.mark.parametrize(
    ("patterns", "error", "message"),
    [
        ("a-*,nothing*", FileNotFoundError, r"No file matches nothing\*"),
        ("a-00000-of-0003", FileNotFoundError, "Did you mean 'a-00000-of-00003'"),
        ("b@2.gz", FileNotFoundError, r"b-00001-of-00002\.gz is missing"),
        ("a@4", FileNotFoundError, "a@4"),
        ([], ValueError, "No file pattern"),
        (None, TypeError, "not None"),
    ],
)
def test_errors(patterns, error, message):
    with pytest.raises(error, match=message) as caught:
        records.expand(patterns)
    assert isinstance(caught.value, core.FeedlineError)
