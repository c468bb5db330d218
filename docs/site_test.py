"""The site builds without a warning, and its reference has every name and flag for users."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from feedline.tools.testing import COMPONENTS

ROOT = Path(__file__).parents[1]
INTERNAL = ("cli", "measure", "storage")
DOCUMENTED = ["feedline", *(f"feedline.{name}" for name in COMPONENTS if name not in INTERNAL)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A broken link or anchor, or a docstring that names a wrong argument, fails this build."""
    folder = tmp_path_factory.mktemp("site")
    options = ["--strict", "--config-file", ROOT / "mkdocs.yml", "--site-dir", folder]
    subprocess.run([sys.executable, ROOT / "docs/run_mkdocs.py", "build", *options], check=True)
    return folder


@pytest.mark.parametrize("module", DOCUMENTED)
def test_the_reference_has_the_names_for_users(site, module):
    pages = "".join(page.read_text() for page in site.glob("reference/*.html"))
    shown = {*re.findall(rf'id="{module}\.(\w+)[".]', pages)}
    assert {*importlib.import_module(module).__all__} <= shown


def test_the_site_has_the_flags_of_the_commands(site):
    page = (site / "commands.html").read_text()
    assert all(flag in page for flag in ("--contact_sheet", "--quality_bitmask", "--label_offset"))


def test_every_entry_of_the_reference_has_a_description(site):
    pages = "".join(page.read_text() for page in site.glob("reference/*.html"))
    entries = re.findall(
        r'<h2 id="([\w.]+)".*?<div class="doc doc-contents.*?>\s*(<\w*)', pages, re.S
    )
    assert len(entries) > 150
    assert [name for name, first_tag in entries if first_tag != "<p"] == []


def test_the_readme_links_to_every_page():
    linked = {*re.findall(r"\]\((docs/[\w/]+\.md)", (ROOT / "README.md").read_text())}
    assert linked == {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")}
