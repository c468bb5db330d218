"""The manual works as typed: each page starts in an empty folder, with an empty home folder.

The README is run by .ci/check_readme, in real installations.
"""

import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest

from feedline import preprocessing
from feedline.cli import _main
from feedline.docs.pages import blocks

ROOT = Path(__file__).parents[1]
PAGES = sorted(ROOT.glob("docs/**/*.md"))

# What an activated environment gives a reader. The test's environment has every extra already.
_SHELL = f"""
python() {{ {shlex.quote(sys.executable)} "$@"; }}
feedline() {{ python -m feedline.cli "$@"; }}
pip() {{ :; }}
"""


def lines_of_shell():
    pages = [ROOT / "README.md", *PAGES]
    texts = [block.text for page in pages for block in blocks(page) if block.language == "sh"]
    return [line for text in texts for line in text.replace("\\\n", " ").splitlines()]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.language == "python" for block in blocks(page))],
    ids=lambda page: str(page.relative_to(ROOT / "docs")),
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    """A tutorial's commands are run too. Those of a guide name files that only its reader has."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)
    script = types.ModuleType("__main__")
    for block in blocks(page):
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        elif block.runs and block.language == "python":
            exec(compile("\n" * block.line + block.text, str(page), "exec"), vars(script))
        elif block.runs and block.language == "sh" and page.parent.name == "tutorials":
            subprocess.run(["bash", "-ec", _SHELL + block.text], check=True, env=os.environ)


def test_the_tables_of_steps_name_the_real_arguments():
    text = (ROOT / "docs/guides/preprocessing.md").read_text()
    calls = re.findall(r"`(\w+)\((.*?)\)`", " ".join(re.findall(r"^\| `.*?` \|", text, re.M)))
    assert len(calls) > 20
    for name, listed in calls:
        real = {*inspect.signature(getattr(preprocessing, name)).parameters, "inkey"}
        assert {*re.findall(r"(?:^|, )([a-z_]+)", listed)} <= real, name


def test_the_commands_parse():
    found = [re.search(r"(?:^|bin/)feedline (\w.*)", line) for line in lines_of_shell()]
    commands = [each[1] for each in found if each]
    assert len(commands) > 8
    for each in commands:
        assert _main._parse(["feedline", *shlex.split(each, comments=True)]).run


def test_the_extras_that_pages_install_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = re.findall(r"pip install .*?\[(.*?)\]", "\n".join(lines_of_shell()))
    assert lists
    assert {*",".join(lists).split(",")} <= {*project["optional-dependencies"]}
