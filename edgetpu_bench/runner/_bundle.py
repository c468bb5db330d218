"""What differs when feedline runs from its tarball."""

import dataclasses
import functools
import hashlib
import json
import os
import pathlib
import shutil
import sys

from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.runner import _process

MANIFEST = "feedline-manifest.json"


def root() -> pathlib.Path | None:
    """Returns the folder of the unpacked tarball, if this is its Python."""
    prefix = pathlib.Path(sys.prefix)
    bundled = any((prefix / name).exists() for name in (MANIFEST, "libexec/python3.11"))
    return prefix if bundled else None


def for_edgetpu(settings: Settings) -> Settings:
    """Selects the board's Python if it has pycoral, since that matches the board's libedgetpu."""
    if settings.python or settings.runtime not in (None, "pycoral") or not (folder := root()):
        return settings
    outside = [p for p in os.get_exec_path() if not os.path.realpath(p).startswith(f"{folder}/")]
    for search in (os.pathsep.join(outside), "/usr/bin"):
        python = shutil.which("python3", path=search)
        if python and _has_pycoral(python, settings.timeout):
            return dataclasses.replace(settings, python=python)
    return settings


@functools.cache
def _has_pycoral(python: str, timeout: float) -> bool:
    settings = Settings(python=python, runtime="pycoral", timeout=timeout)
    return _process.work(settings, {"tpu": False, "periods": 0}).done


def changed_files(folder: pathlib.Path) -> list[str]:
    """Returns the files that are missing, or that differ from the manifest's hashes."""
    try:
        expected = dict(json.loads((folder / MANIFEST).read_text())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return [MANIFEST]
    return [name for name, sha256 in expected.items() if _sha256(folder / name) != sha256]


def _sha256(path: pathlib.Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
