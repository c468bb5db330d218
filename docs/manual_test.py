"""The manual works as typed: each page starts in an empty folder, with an empty home folder.

The README is run by .ci/check_readme, in real installations.
"""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import preprocessing
from feedline.cli import _main
from feedline.docs.pages import blocks
from feedline.tools.testing import servers
from feedline.tools.workloads import lerobot_files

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


@pytest.mark.parametrize("method", ["to_torch", "to_jax"])
def test_four_lines_of_the_readme_give_a_batch(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, ROOT / "examples/sample_images.py", "fruit"], check=True)
    code, script = blocks(ROOT / "README.md")[0].text, {}
    assert len(ast.parse(code).body) == 4
    exec(code.replace("to_torch", method), script)
    assert script["batch"]["image"].shape == (32, 224, 224, 3)


def test_the_tutorial_reads_lerobot_from_a_hub(tmp_path):
    file = lerobot_files.video(np.zeros((40, 16, 16, 3), np.uint8), "libx264")
    lerobot_files.write([[40]], {"observation.image": [file]}, "v3.0", tmp_path)
    stats = {"action": {"mean": [0] * 7, "std": [1] * 7}}
    (tmp_path / "meta/stats.json").write_text(json.dumps(stats))
    (code,) = [x.text for x in blocks(ROOT / "docs/tutorials/episodes.md") if not x.runs]
    with servers.hub_server(tmp_path) as hub:
        exec(re.sub(r"hf://[\w/]+", hub.url, code), script := {"fl": feedline})
    assert (script["pixels"].shape, script["action_is_pad"].shape) == ((32, 2, 16, 16, 3), (32, 16))


@pytest.mark.parametrize("kind", ["format", "step", "order"])
def test_extending_shows_the_tested_example(kind):
    shown = [block.text for block in blocks(ROOT / "docs/guides/extending.md")]
    assert (ROOT / f"examples/extending_{kind}.py").read_text() in shown


def test_the_table_of_steps_names_every_step():
    text = (ROOT / "docs/guides/preprocessing.md").read_text()
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|.*", text, re.M)))
    functions = {name for name in preprocessing.__all__ if name.islower()}
    assert {*listed} == functions - {"for_model", "load_layer", "preprocess", "register"}


def test_the_commands_parse():
    found = [re.search(r"(?:^|bin/)feedline (\w.*)", line) for line in lines_of_shell()]
    commands = [each[1] for each in found if each]
    assert len(commands) > 8
    for each in commands:
        assert _main.parser().parse_args(shlex.split(each, comments=True)).run


def test_the_extras_that_pages_install_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = re.findall(r"pip install .*?\[(.*?)\]", "\n".join(lines_of_shell()))
    assert lists
    assert {*",".join(lists).split(",")} <= {*project["optional-dependencies"]}
