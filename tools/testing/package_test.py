"""What holds for every component."""

import doctest
import importlib
from pathlib import Path

import pytest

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
