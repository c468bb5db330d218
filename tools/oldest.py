"""Runs the tests with the oldest version of every dependency that pyproject.toml allows.

    ./bazelw run //tools:oldest [-- --venv=FOLDER] [pytest's arguments]

It installs several gigabytes, so CI does not run it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

_NOT_FOR_USERS = ("all", "test", "lint")

# Packages that only the tests need. pip chooses versions that are compatible with the pins.
_FOR_TESTS = [
    "grain",
    "hypothesis",
    "importlib-resources",
    "ml-collections",
    "moto[server]",
    "pandas",
    "polars",
    "pydub",
    "pytest",
    "scikit-learn",
    "tensorflow-datasets==4.9.10",
    "tensorflow-metadata<1.17.2",  # Later ones need a newer protobuf than the oldest TensorFlow takes.
]

# These need trainers and libraries that feedline does not depend on.
_IGNORED_FILES = [
    "adapters/inputs/hugging_face_test.py",
    "adapters/trainers/accelerate_test.py",
    "adapters/trainers/lightning_test.py",
    "adapters/trainers/torchdata_test.py",
    "docs/manual_test.py",
    "docs/site_test.py",
    "preprocessing/for_model_test.py",
    "preprocessing/mixup_test.py",
    "preprocessing/torchvision_test.py",
    "wavenet_input/lightcurves/lightkurve_test.py",
]

_LEFT_OUT = [
    # These compare with behaviour that the oldest TensorFlow, Keras or LiteRT lacks.
    "test_class_weights_are_those_of_keras",
    "test_other_formats and webp",
    "test_sequence_examples_parse_and_encode_as_in_tensorflow",
    "test_the_names_are_litert_s",
    # On TensorFlow these need Keras 3.16, as docs/guides/adapters.md says.
    "test_a_model_learns_from_every_batch and tensorflow-function",
    "test_a_peek_does_not_take_the_last_batch_of_a_resumed_pass and tensorflow",
    "test_lengths_may_vary and tensorflow",
    "test_on_tensorflow_a_length_may_first_change_after_the_sample",
    "test_resuming_within_an_epoch and tensorflow",
]


def oldest_pins(pyproject: Path) -> list[str]:
    """Returns each requirement of the package and its extras, pinned to its lower bound."""
    project = tomllib.loads(pyproject.read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [line for name in extras if name not in _NOT_FOR_USERS for line in extras[name]]
    pins = set()
    for requirement in map(Requirement, project["dependencies"] + lines):
        bounds = [each.version for each in requirement.specifier if each.operator == ">="]
        if not bounds:
            raise SystemExit(f"{requirement} has no lower bound in {pyproject}.")
        pins.add(f"{requirement.name}=={bounds[0]}")
    return sorted(pins)


def main() -> int:
    """Installs a copy of the tree, and returns pytest's status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, help="an absolute path at which to keep the packages")
    arguments, for_pytest = parser.parse_known_args()
    root = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY") or Path(__file__).resolve().parents[1])
    pins = oldest_pins(root / "pyproject.toml")
    print(*pins, flush=True)
    os.environ.pop("PYTHONPATH", None)  # Otherwise Bazel's packages would shadow the old ones.
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.venv or Path(scratch, "venv")
        venv.create(folder, with_pip=True, symlinks=True)
        python = [str(folder / "bin/python"), "-P", "-m"]
        source = Path(scratch, "source")  # pip would leave its build folders in the checkout.
        shutil.copytree(root, source, ignore=shutil.ignore_patterns(".git", "bazel-*"))
        install = [*python, "pip", "install", "--quiet", f"{source}[all]", *pins, *_FOR_TESTS]
        ignored = [f"--ignore={file}" for file in _IGNORED_FILES]
        selection = " and ".join(f"not ({test})" for test in _LEFT_OUT)
        test = [*python, "pytest", *ignored, "-k", selection, *for_pytest]
        return subprocess.call(install) or subprocess.call(test, cwd=source)


if __name__ == "__main__":
    sys.exit(main())
