"""Runs MkDocs on the checkout: `./bazelw run //docs:mkdocs -- build`, or `-- serve`."""

import os
import runpy
import sys

if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."))
    # mkdocstrings wraps long signatures with ruff, which Bazel keeps beside ruff's Python package.
    folders = [os.path.join(entry, "bin") for entry in sys.path]
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])
    runpy.run_module("mkdocs", run_name="__main__")
