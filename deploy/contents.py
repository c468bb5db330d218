"""Chooses a tarball's files: the needed parts of Python and each package, and the libraries they link."""

import fnmatch
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedline.deploy import elf

STDLIB = "lib/python3.11"
SITE = f"{STDLIB}/site-packages"

_NEVER = [
    *(f"*/{folder}/*" for folder in ("__pycache__", "tests", "include")),
    *(f"*.{suffix}" for suffix in ("a", "pyi", "pxd", "pyx", "c", "h")),
]
_UNUSED_FOLDERS = """
site-packages test config-* ensurepip idlelib lib2to3 distutils venv tkinter turtledemo curses
sqlite3 dbm pydoc_data
"""
_UNUSED_EXTENSIONS = "_tkinter _curses* _sqlite3 readline nis _crypt _test* *xx* ossaudiodev"
_NOT_OF_PYTHON = [
    *(f"/{name}/*" for name in _UNUSED_FOLDERS.split()),
    *(f"/lib-dynload/{name}.*" for name in _UNUSED_EXTENSIONS.split()),
    "/_sysconfigdata_*conda*",
    "/turtle.py",
]
_NOT_OF_PACKAGES = [
    "/bin/*",
    "*.dist-info/RECORD",
    "*.dist-info/INSTALLER",
    "*.dist-info/direct_url.json",
    "/numpy/f2py/*",
    "/PIL/_avif.*",
    "/PIL/_imagingtk.*",
    "/PIL/_imagingft.*",
    "/ai_edge_litert/libLiteRtWebGpuAccelerator.so",
    "/ai_edge_litert/vendors/*",
]
# Of its dozens of codecs, feedline uses those for PNG.
_OF_IMAGECODECS = ("_png.", "_deflate.", "_shared")

# A board's own libraries may need any of these, and must get them from the same glibc as libc.
_OF_GLIBC = (
    "libanl.so.1 libdl.so.2 libm.so.6 libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1"
)


def choose(plan: Mapping[str, Any]) -> dict[str, Path]:
    """Returns the source of each file, by its path in the tarball."""
    python, cpu = Path(plan["python"]["prefix"]), plan["cpu"]
    glibc = Path(plan["glibc"]["prefix"], f"{cpu}-conda-linux-gnu/sysroot/lib64")
    files = {"libexec/python3.11": python / "bin/python3.11"}
    files |= {STDLIB + name: path for name, path in _under(python / STDLIB, _NOT_OF_PYTHON)}
    # A library of a wheel, like one of Python or glibc, comes along only if something links it.
    libraries: dict[str, tuple[str, Path]] = {}
    sources = {python / "lib": "lib", glibc: "lib/glibc", glibc.with_name("lib"): "lib/glibc"}
    for source, folder in sources.items():
        libraries |= {path.name: (f"{folder}/{path.name}", path) for path in source.glob("*.so*")}
    for package in plan["packages"]:
        for name, path in _under(Path(package), _NOT_OF_PACKAGES):
            is_codec = fnmatch.fnmatch(name, "/imagecodecs/*.so")
            if name.split("/")[1].endswith(".libs"):
                libraries[SITE + name] = (SITE + name, path)
            elif not is_codec or path.name.startswith(_OF_IMAGECODECS):
                files[SITE + name] = path
    files |= {name: Path(path) for name, path in plan["files"].items()}
    files |= dict(libraries[name] for name in _OF_GLIBC.split())
    _add_linked(files, libraries)

    licences = dict(_wheel_licences(files))
    for folder, texts in [
        ("licenses", Path(plan["python"]["licenses"])),
        ("licenses", Path(plan["glibc"]["licenses"])),
        # These packages install their licences among their files.
        ("licenses/glibc", glibc.parent / "usr/share/licenses/glibc"),
        ("licenses/gcc-libs", python / "share/licenses/gcc-libs"),
    ]:
        licences |= {folder + name: path for name, path in _under(texts, [])}
    from_binutils = next(path for name, path in licences.items() if name.endswith("/COPYING3"))
    licences["licenses/gcc-libs/COPYING3"] = from_binutils
    for text in ("LICENSE-libpng", "LICENSE-libdeflate"):
        licences[f"licenses/imagecodecs/{text}"] = files[f"{SITE}/imagecodecs/licenses/{text}"]
    return licences | files


def _under(folder: Path, left_out: list[str]) -> Iterator[tuple[str, Path]]:
    """Yields each file with its path from the folder, which starts with a slash."""
    for inner, _, names in os.walk(folder):
        for path in (Path(inner, name) for name in names):
            name = f"/{path.relative_to(folder)}"
            if not any(fnmatch.fnmatch(name, pattern) for pattern in _NEVER + left_out):
                yield name, path


def _wheel_licences(files: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    """Yields the licence texts of the wheels, and their metadata, in which some only name a licence."""
    for name, path in sorted(files.items(), key=lambda item: (-item[0].count("/"), item[0])):
        is_text = path.name.upper().startswith(("LICEN", "COPYING", "NOTICE", "METADATA"))
        if is_text and ".dist-info/" in name:
            package = name.removeprefix(SITE).split("/")[1].partition("-")[0]
            yield f"licenses/{package}/{path.name}", path


def _add_linked(files: dict[str, Path], libraries: Mapping[str, tuple[str, Path]]) -> None:
    pending = list(files)
    while pending:
        name = pending.pop()
        if not (binary := elf.read(files[name])):
            continue
        for needed in binary.needed:
            beside = [f"{at}/{needed}" for at in (*binary.folders(name), os.path.dirname(name))]
            found = next((libraries[key] for key in (*beside, needed) if key in libraries), None)
            if found and found[0] not in files:
                files[found[0]] = found[1]
                pending.append(found[0])
