"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import inspect
import re
import shlex
from pathlib import Path

import datasets
import numpy as np
import pytest

from feedline import images, preprocessing
from feedline.cli import _main
from feedline.tfds_source import features, write_dataset
from feedline.tools.testing.record_files import write_examples, write_light_curves
from feedline.tools.workloads import models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_own_data(folder):
    rows = [{"embedding": [n / 20, 1.0], "label": n % 2} for n in range(20)]
    for n in range(20):
        path = folder / "pets" / ["cat", "dog"][n % 2] / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(images.encode_image(np.full((8 + n, 9, 3), n, np.uint8), "png"))
    lines = [f"{50 + n}.5,{n % 5 or ''},{n % 2}\n" for n in range(20)]
    (folder / "houses.csv").write_text("".join(["area,rooms,sold\n", *lines]))
    clicks = [{"embedding": row["embedding"], "clicked": row["label"]} for row in rows]
    write_examples(folder / "clicks" / "a.tfrecord", clicks)
    datasets.Dataset.from_list(rows).save_to_disk(folder / "reviews")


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
    if page.name == "own_data.md":
        write_own_data(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


def test_the_tables_of_steps_name_the_real_arguments():
    text = (ROOT / "docs/guides/preprocessing.md").read_text()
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
    for name, anchor in re.findall(r"\]\(([\w./]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings),
        ]
