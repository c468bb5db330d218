"""What holds for every component."""

import doctest
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import feedline
from feedline import core
from feedline.tools.testing import COMPONENTS, python


@pytest.mark.parametrize("name", COMPONENTS)
def test_importing_loads_no_framework_and_no_extra(name):
    loaded = python(f"import sys, feedline.{name}; print(*sys.modules)").split()
    heavy = {"tensorflow", "jax", "torch", "keras", "fsspec", "pyarrow", "PIL", "imagecodecs"}
    assert not heavy & set(loaded)


@pytest.mark.parametrize("name", COMPONENTS)
def test_public_names_exist_and_errors_share_one_base(name):
    component = importlib.import_module(f"feedline.{name}")
    for public in (getattr(component, each) for each in component.__all__):
        if isinstance(public, type) and issubclass(public, Exception):
            assert issubclass(public, core.FeedlineError)


def test_the_examples_in_docstrings_hold():
    root = Path(core.__file__).parents[1]
    modules = [
        ".".join(path.relative_to(root).with_suffix("").parts)
        for name in COMPONENTS
        for path in (root / name).rglob("*.py")
        if ">>> " in path.read_text()
    ]
    results = [doctest.testmod(importlib.import_module(f"feedline.{name}")) for name in modules]
    assert sum(result.attempted for result in results) > 5
    assert not any(result.failed for result in results)


def test_the_package_imports_each_name_on_first_use():
    code = """
        import sys, feedline as fl
        assert not [name for name in sys.modules if name.startswith(("feedline.", "numpy"))]
        assert all(getattr(fl, name).__name__ == name for name in fl.__all__)
        assert fl.preprocessing.preprocess and not hasattr(fl, "nothing")
    """
    python(code)


def test_a_clone_in_the_working_folder_does_not_hide_the_installed_package(tmp_path):
    for place, files in {"work": ["setup", "part", "tools"], "site": ["part"]}.items():
        (folder := tmp_path / place / "feedline").mkdir(parents=True)
        text = Path(feedline.__file__).read_text().replace(feedline.__version__, place)
        (folder / "__init__.py").write_text(text)
        for name in files:
            (folder / f"{name}.py").write_text(f"PLACE = {place!r}")
    code = (
        "import feedline as fl, feedline.part, feedline.tools; "
        "print(fl.__version__, fl.part.PLACE, fl.tools.PLACE, fl.__file__)"
    )
    for installed, found in {"site": "site", "nowhere": "work"}.items():
        printed = subprocess.check_output(
            [sys.executable, "-S", "-c", code],
            cwd=tmp_path / "work",
            env={"PYTHONPATH": str(tmp_path / installed)},
            text=True,
        )
        assert printed == f"{found} {found} work {tmp_path / found}/feedline/__init__.py\n"
