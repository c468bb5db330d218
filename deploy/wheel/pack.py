"""Packs the wheels that wheels.bzl has planned: `pack.py PLAN FOLDER`."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import build_meta

# Every file gets this date, so that each build gives the same bytes. Zip has none before 1980.
_TIMESTAMP = 315_532_800

_WHEEL = "Wheel-Version: 1.0\nGenerator: feedline\nRoot-Is-Purelib: false\nTag: {tag}\n"


def _copy(files: dict[str, str], folder: Path) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _write_metadata(project: Path, root: Path) -> Path:
    """Has setuptools write the `.dist-info` folder for a pyproject.toml into `root`, and returns it."""
    (project / "feedline").mkdir()  # Setuptools takes the name of the top-level package from it.
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.chdir(project), contextlib.redirect_stdout(io.StringIO()):
            name = build_meta.prepare_metadata_for_build_wheel(scratch)
        return Path(shutil.move(Path(scratch, name), root))


def main(plan_file: str, output: str) -> None:
    """Writes one wheel for each tag."""
    plan = json.loads(Path(plan_file).read_text())
    os.umask(0o022)  # A wheel stores its files' permissions.
    with tempfile.TemporaryDirectory() as scratch:
        project, root = Path(scratch, "project"), Path(scratch, "wheel")
        _copy({Path(file).name: file for file in plan["project"]}, project)
        _copy(plan["shared"], root / "feedline")
        metadata = _write_metadata(project, root)
        for tag, extensions in plan["wheels"].items():
            _copy(extensions, root / "feedline")
            (metadata / "WHEEL").write_text(_WHEEL.format(tag=tag))
            subprocess.run(
                [sys.executable, "-m", "wheel", "pack", f"--dest-dir={output}", root],
                env=os.environ | {"SOURCE_DATE_EPOCH": str(_TIMESTAMP)},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            for name in extensions:
                (root / "feedline" / name).unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
