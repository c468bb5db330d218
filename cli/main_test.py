"""The ways to start the command, its own flags, and how it shows warnings."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from feedline.tfds_source import write_dataset
from feedline.tools.testing import command


@pytest.mark.parametrize("module", ["feedline", "feedline.cli"])
def test_the_version_is_the_packages(module):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    printed = subprocess.check_output([sys.executable, "-P", "-m", module, "--version"], text=True)
    assert printed == f"feedline {project['version']}\n"


@pytest.mark.parametrize("lost", [["features.json"], ["features.json", "*-of-*"]])
def test_inspect_shows_the_splits_without_features_json_and_warns_once(tmp_path, lost):
    folder = Path(write_dataset("old", {"train": [{"n": 1}] * 3}, None, tmp_path).data_dir)
    for pattern in lost:
        next(folder.glob(pattern)).unlink()
    done = command("data", "inspect", folder)
    assert "train  3 examples in 1 shard" in done.stdout
    assert ("n  Tensor, int64" in done.stdout) == (len(lost) == 1)
    assert done.stderr.count("feedline: warning:") == 1
