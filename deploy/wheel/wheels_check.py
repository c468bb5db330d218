"""The wheels: audited, read, and the aarch64 one run as a Cortex-A53 on glibc 2.28. Bazel only.

`.ci/check_pythons` runs the other x86-64 wheels, and `.ci/check_install` compares with setup.py's.
"""

import email
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from feedline.deploy.probe_data import write_probe_data
from feedline.tools.testing import python

DEPLOY = Path(__file__).parents[1]
RUNFILES = Path(os.environ["TEST_SRCDIR"])
WHEELS = sorted((DEPLOY / "wheels.dist").glob("*.whl"))
PROJECT = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]

each_wheel = pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.stem.split("-", 3)[3])


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_python_in_the_classifiers_has_a_wheel_for_each_processor():
    minors = re.findall(r"Python :: 3\.(\d+)", "\n".join(PROJECT["classifiers"]))
    assert f">=3.{minors[0]}" == PROJECT["requires-python"]
    interpreters = [f"cp3{minor}-cp3{minor}" for minor in minors] + ["cp314-cp314t"]
    assert {wheel.name for wheel in WHEELS} == {
        f"feedline-{PROJECT['version']}-{interpreter}-manylinux_2_28_{cpu}.whl"
        for interpreter in interpreters
        for cpu in ("aarch64", "x86_64")
    }


@each_wheel
def test_auditwheel_agrees_with_the_tag(wheel):
    report = json.loads(run(sys.executable, "-m", "auditwheel", "show", "--json", wheel))
    glibc, cpu = re.fullmatch(r"manylinux_2_(\d+)_(\w+)", report["overall_tag"]).groups()
    assert int(glibc) <= 28
    assert wheel.stem.endswith(cpu)
    assert not report["external_libs"]


@each_wheel
def test_the_contents(wheel):
    abi, cpu = re.search(r"-cp(\d+t?)-manylinux_2_28_(\w+)", wheel.stem).groups()
    info = f"feedline-{PROJECT['version']}.dist-info"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = email.message_from_bytes(archive.read(f"{info}/METADATA"))
        assert b"feedline = feedline.cli:main" in archive.read(f"{info}/entry_points.txt")
        assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        assert not [name for name in names if b"/execroot/" in archive.read(name)]
    assert metadata.get_all("Provides-Extra") == [*PROJECT["optional-dependencies"]]
    assert {f"{info}/licenses/LICENSE", "feedline/core/py.typed"} <= set(names)
    assert not [name for name in names if name.endswith(("_test.py", "benchmark.py"))]
    stubs = [name.removesuffix(".pyi") for name in names if name.endswith(".pyi")]
    assert stubs
    assert {name for name in names if name.endswith(".so")} == {
        f"{stub}.cpython-{abi}-{cpu}-linux-gnu.so" for stub in stubs
    }


def test_the_headers_of_x86_64_serve_aarch64():
    """Only pyconfig.h depends on the processor, and no public header uses a macro that differs."""

    def macros(repository):
        text = (RUNFILES / repository / "prefix/include/python3.11/pyconfig.h").read_text()
        return set(re.findall(r"^#\s*define (\w+)(.*)", text, re.MULTILINE))

    differing = {name for name, _ in macros("python_x86_64") ^ macros("python_aarch64")}
    assert differing
    folders = [*RUNFILES.glob("python_cp*/prefix/include/python3*")]
    assert len(folders) == len(WHEELS) // 2 - 1
    for folder in folders:
        for header in [*folder.glob("*.h"), *folder.glob("cpython/*.h")]:
            if header.name not in ("pyconfig.h", "pymacconfig.h"):  # These define the macros.
                assert not differing & set(re.findall(r"\w+", header.read_text())), header


def test_the_aarch64_wheel_installs_and_gives_the_same_bits(tmp_path):
    site, data, root = tmp_path / "site", tmp_path / "data", tmp_path / "root"
    choice = ["--platform=manylinux_2_28_aarch64", "--no-index", f"--find-links={WHEELS[0].parent}"]
    run(
        sys.executable, "-m", "pip", "install", "--no-deps", f"--target={site}", *choice, "feedline"
    )
    data.mkdir()
    write_probe_data(data)
    expected = python((DEPLOY / "probe.py").read_text(), data)

    qemu = RUNFILES / "qemu/prefix"
    root.mkdir()
    for name in ("lib", "lib64"):
        (root / name).symlink_to(qemu / "aarch64-conda-linux-gnu/sysroot/lib64")
    board = [qemu / "bin/qemu-execve-aarch64", "-cpu", "cortex-a53", "-L", root]
    board += [RUNFILES / "python_aarch64/prefix/bin/python3.11", "-B", "-P"]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [site, *RUNFILES.glob("aarch64_*/site-packages")])),
        "FEEDLINE_CACHE_DIR": str(tmp_path / "cache"),
    }
    assert run(*board, DEPLOY / "probe.py", data, env=environment).strip() == expected
    version = run(*board, site / "bin/feedline", "--version", env=environment)
    assert version.split() == ["feedline", PROJECT["version"]]
