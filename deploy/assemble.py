"""Packs a tarball from the plan that bundle.bzl writes: `assemble.py PLAN OUTPUT`.

It holds no timestamp, user name or build path, so the same inputs give the same bytes.
"""

import fnmatch
import gzip
import hashlib
import importlib.util
import io
import json
import marshal
import sys
import tarfile
import warnings
from pathlib import Path, PurePosixPath

from feedline.deploy import contents

_MANIFEST = "feedline-manifest.json"
_LOADERS = {"aarch64": "/lib/ld-linux-aarch64.so.1", "x86_64": "/lib64/ld-linux-x86-64.so.2"}

# A board with no real-time clock boots with an early date, and tar warns about files dated later.
_TIME = 24 * 60 * 60
_CHECKED_BY_HASH = 0b11


def _compiled(name: str, source: bytes) -> bytes:
    """Returns the byte code, without which each start in a read-only folder would compile NumPy again."""
    with warnings.catch_warnings(action="ignore"):
        code = compile(source, name, "exec", dont_inherit=True)
    header = importlib.util.MAGIC_NUMBER + _CHECKED_BY_HASH.to_bytes(4, "little")
    return header + importlib.util.source_hash(source) + marshal.dumps(code)


def _pack(files: dict[str, bytes], output: Path) -> None:
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents}
    with (
        output.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) as packed,
        tarfile.open(None, "w", packed) as archive,
    ):
        for name in sorted(folders | files.keys()):
            entry = tarfile.TarInfo(str(PurePosixPath("feedline", name)))
            content = files.get(name, b"")
            entry.type = tarfile.DIRTYPE if name in folders else tarfile.REGTYPE
            runs = name.startswith("bin/") or content.startswith(b"\x7fELF")
            entry.mode = 0o755 if runs or name in folders else 0o644
            entry.mtime, entry.size = _TIME, len(content)
            archive.addfile(entry, io.BytesIO(content))


def main(plan_path: str, output: str) -> None:
    """Writes the tarball."""
    plan = json.loads(Path(plan_path).read_text())
    files = {name: path.read_bytes() for name, path in sorted(contents.choose(plan).items())}
    for name, path in plan["launchers"].items():
        script = Path(path).read_text().replace("@CPU@", plan["cpu"])
        files[f"bin/{name}"] = script.replace("@SYSTEM_LOADER@", _LOADERS[plan["cpu"]]).encode()
    for name in fnmatch.filter(files, f"{contents.STDLIB}*.py"):
        # `cache_from_source` would follow the PYTHONPYCACHEPREFIX that bundle.bzl sets.
        folder, _, module = name.removesuffix(".py").rpartition("/")
        cached = f"{folder}/__pycache__/{module}.{sys.implementation.cache_tag}.pyc"
        files[cached] = _compiled(name, files[name])
    listed = "\n".join(Path(plan[each]["PACKAGES"]).read_text() for each in ("python", "glibc"))
    built_from = {line.split()[0] for line in listed.splitlines() if line}
    for name in fnmatch.filter(files, "*.dist-info/*"):
        built_from.add(name.split("/")[3].removesuffix(".dist-info"))
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    manifest = {"cpu": plan["cpu"], "built_from": sorted(built_from), "sha256": digests}
    _pack(files | {_MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}, Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
