"""Checks the style and the types of the whole tree: `./bazelw run //tools:lint [-- --fix]`.

Outside Bazel, `python tools/lint.py` does the same, with buildifier only if it is on the PATH.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_NOT_SOURCE = ("_test.py", "_check.py", "conftest.py")
_BAZEL_FILES = ("BUILD", "WORKSPACE", ".bzl")
_IGNORED_FOLDERS = ("bazel-", "build", "dist", "site", "__pycache__", ".")

# Bazel 7 still has these built in, and the stand-in for rules_cc offers only the plain rules.
_NATIVE_RULES = ["cc-binary", "cc-common", "cc-library", "cc-toolchain", "cc-toolchain-suite", "py"]


def tree_files(root: Path) -> list[str]:
    """Returns the project's files, relative to `root`."""
    files = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not name.startswith(_IGNORED_FOLDERS)]
        inner[:] = [name for name in inner if not Path(folder, name, "pyvenv.cfg").exists()]
        files += [str(Path(folder, name).relative_to(root)) for name in names]
    return sorted(files)


def ruff_binary() -> str:
    """Returns the path of ruff's executable, which its Python package cannot find among Bazel's runfiles."""
    folders = [*(os.path.join(entry, "bin") for entry in sys.path), os.path.dirname(sys.executable)]
    return shutil.which("ruff", path=os.pathsep.join(folders)) or "ruff"


def main() -> int:
    """Runs every check, and returns 1 if any failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="format the files and apply safe fixes")
    parser.add_argument("--buildifier", type=os.path.abspath, default=shutil.which("buildifier"))
    arguments = parser.parse_args()
    root = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY") or Path(__file__).resolve().parents[1])
    files = tree_files(root)
    modules = [name for name in files if name.endswith((".py", ".pyi"))]
    python = [*modules, "bazelw", ".ci/check_readme"]
    source = [name for name in modules if not name.endswith(_NOT_SOURCE)]
    native = [name for name in files if name.endswith((".c", ".cc", ".h"))]

    def mode(fixing: list[str], checking: list[str]) -> list[str]:
        return fixing if arguments.fix else checking

    ruff = [ruff_binary(), "--quiet"]
    clang_format = [sys.executable, "-c", "from clang_format import clang_format; clang_format()"]
    commands = {
        "ruff format": [*ruff, "format", "--no-cache", *mode([], ["--diff"]), *python],
        "ruff": [*ruff, "check", "--no-cache", *mode(["--fix"], []), *python],
        "clang-format": [*clang_format, *mode(["-i"], ["--dry-run", "--Werror"]), *native],
    }
    if arguments.buildifier:
        allowed = "-warnings=" + ",".join(f"-native-{rule}" for rule in _NATIVE_RULES)
        options = [*mode(["-mode=fix"], ["-mode=check"]), "-lint=warn", allowed]
        bazel = [name for name in files if name.endswith(_BAZEL_FILES)]
        commands["buildifier"] = [arguments.buildifier, *options, *bazel]
    results = {name: subprocess.call(command, cwd=root) for name, command in commands.items()}
    with tempfile.TemporaryDirectory() as scratch:
        # The folders are modules of `feedline`, so mypy must see them under that name.
        Path(scratch, "feedline").symlink_to(root)
        mypy = [sys.executable, "-m", "mypy", "--config-file=feedline/pyproject.toml"]
        results["mypy"] = subprocess.call([*mypy, *(f"feedline/{s}" for s in source)], cwd=scratch)
    for name, status in results.items():
        print(f"{name}: {'FAILED' if status else 'ok'}")
    return int(any(results.values()))


if __name__ == "__main__":
    sys.exit(main())
