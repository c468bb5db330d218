"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from feedline import preprocessing
from feedline.cli import _main
from feedline.tfds_source import features, write_dataset
from feedline.tools.testing.record_files import write_light_curves
from feedline.tools.workloads import models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    pixels = np.random.default_rng(0).integers(0, 256, (300, 8, 8, 1), np.uint8)
    described = {
        "image": features.Image(shape=(8, 8, 1)),
        "label": features.ClassLabel(num_classes=10),
    }
    write_dataset("digits", {"train": {"image": pixels, "label": np.arange(300) % 10}}, described)
    write_light_curves(tmp_path / "curves-0", range(300, 320))
    models.convolutions(tmp_path / "model.tflite", 1, 8)
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


def test_the_tables_of_steps_name_the_real_arguments():
    text = (ROOT / "docs/preprocessing.md").read_text()
    calls = re.findall(r"`(\w+)\((.*?)\)`", " ".join(re.findall(r"^\| `.*?` \|", text, re.M)))
    assert len(calls) > 20
    for name, listed in calls:
        real = {*inspect.signature(getattr(preprocessing, name)).parameters, "inkey"}
        assert {*re.findall(r"(?:^|, )([a-z_]+)", listed)} <= real, name


def test_the_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        found[1] for line in lines if (found := re.search(r"(?:^|bin/)feedline (.*)", line))
    ]
    assert len(commands) > 8
    for each in commands:
        assert _main._parse(["feedline", *shlex.split(each, comments=True)]).run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w/]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings),
        ]
