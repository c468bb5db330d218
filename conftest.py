"""What every test shares, under Bazel and under plain pytest."""

import importlib
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

import feedline

# A wheel leaves out these folders. They join its namespace from the checkout, for the
# processes that tests start too.
if not any(Path(folder, "tools").is_dir() for folder in feedline.__path__):
    _LINKS = tempfile.TemporaryDirectory()
    Path(_LINKS.name, "feedline").mkdir()
    for _name in ("tools", "examples", "docs"):
        Path(_LINKS.name, "feedline", _name).symlink_to(Path(__file__).with_name(_name))
    feedline.__path__ = [*feedline.__path__, str(Path(_LINKS.name, "feedline"))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), _LINKS.name]))

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# TensorFlow turns oneDNN on for some processors, and its convolutions then round differently.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _keep_out_of_the_users_cache(tmp_path_factory):
    os.environ["FEEDLINE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache_dir(tmp_path_factory, monkeypatch):
    """An empty cache folder, for a test that looks into it."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder))
    return folder


def pytest_pycollect_makemodule(module_path):
    """Imports a test's package first. pytest would import it twice, or from a clone with no extensions."""
    if module_path.with_name("__init__.py").exists():
        folder = module_path.parent.relative_to(Path(__file__).parent)
        importlib.import_module(".".join(("feedline", *folder.parts)))


def pytest_addoption(parser):
    parser.addoption("--real_files", type=Path, help="the folder that real_files_check.py reads")
    parser.addoption("--libedgetpu", help="a folder of Google's libraries, for libedgetpu_check.py")


@pytest.fixture
def real_files(request):
    """The folder of files that other people wrote, which is not part of the repository."""
    folder = request.config.getoption("real_files")
    assert folder, "Pass --real_files=FOLDER."
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), folder).resolve()
