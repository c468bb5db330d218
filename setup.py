"""Builds the wheel from the sources that Bazel builds. The metadata is in pyproject.toml.

It uses Bazel's compiler too, Zig's Clang, because the kernels are tuned for it: GCC's code for the
image kernels takes up to 1.5 times as long. If `CXX` is set, or Zig is not installed or does not
suit the system, it uses the system's compiler, which gives the same results.
"""

import importlib.util
import os
import platform
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.modified import newer_group

COMPONENTS = sorted(marker.parent.name for marker in Path().glob("*/py.typed"))

PACKAGES = sorted(
    str(file.parent)
    for name in COMPONENTS
    for file in Path(name).rglob("__init__.py")
    if file.parent.name != "benchmarks"
)

# Each module's sources, within its component.
EXTENSIONS = {
    "formats._native": "binding tar/* ../storage/kernels/crc32c",
    "hashing._native": "binding kernels/*",
    "images._native": "binding kernels/**/*",
    "pipeline._native": "binding */*",
    "preprocessing._native": "binding layers/*",
    "records._examples_native": (
        "examples_binding kernels/encoder kernels/framing kernels/outline kernels/parser "
        "kernels/survey kernels/tensor ../storage/kernels/crc32c"
    ),
    "records._files_native": "files_binding kernels/framing ../storage/kernels/crc32c",
    "storage._native": "binding kernels/*",
    "tfds_source._native": "binding",
    "wavenet_input._native": "binding series",
}

FLAGS = [
    "-std=c++17",
    "-fvisibility=hidden",
    "-ffp-contract=off",  # A fused multiply-add would change the bits of a pixel.
    "-fomit-frame-pointer",  # The JPEG decoder needs every register.
    "-O3",
    "-g0",
]

# As in third_party/zig/toolchain.bzl.
OLDEST_GLIBC = "2.28"
OLDEST_PROCESSORS = {"aarch64": "cortex_a53", "x86_64": "baseline"}


def zig_command() -> list[str] | None:
    """Returns the command that runs Zig's C++ compiler, or None if it is not to be used."""
    package, machine = importlib.util.find_spec("ziglang"), platform.machine()
    if os.environ.get("CXX") or not package or not package.origin:
        return None
    library, version = platform.libc_ver()
    if machine not in OLDEST_PROCESSORS or library != "glibc":
        return None
    if [*map(int, version.split(".")[:2])] < [*map(int, OLDEST_GLIBC.split("."))]:
        return None
    zig = str(Path(package.origin).with_name("zig"))
    target = f"{machine}-linux-gnu.{OLDEST_GLIBC}"
    return [zig, "c++", "-target", target, f"-mcpu={OLDEST_PROCESSORS[machine]}"]


class BuildInParallel(build_ext):  # type: ignore[misc]
    """Compiles the source files of all extensions side by side, and each file only once."""

    def build_extensions(self) -> None:
        """Builds the extensions that are out of date."""
        if zig := zig_command():
            # Debian's pyconfig.h includes a file from the folder above Python's own headers.
            above = str(Path(sysconfig.get_path("include")).parent)
            compiler = [*zig, "-fPIC", "-idirafter", above]
            linker = [*zig, "-shared", "-O3", "-g0", "-Wl,-S"]
        else:
            compiler = [*self.compiler.compiler_so_cxx, "-pthread", "-fno-trapping-math"]
            linker = [*self.compiler.linker_so_cxx, "-pthread"]
        compiler += [*FLAGS, "-I.", f"-I{numpy.get_include()}"]
        compiler += [f"-I{folder}" for folder in self.include_dirs]
        # Zig builds its C++ library at the first link, and keeps it in this cache.
        environment = {"ZIG_GLOBAL_CACHE_DIR": os.path.abspath(self.build_temp), **os.environ}

        def make(output: str, command: list[str]) -> None:
            Path(output).parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([*command, "-o", output], check=True, env=environment)

        outputs = {self.get_ext_fullpath(each.name): each for each in self.extensions}
        stale = {
            path: each.sources
            for path, each in outputs.items()
            if self.force or newer_group([*each.sources, *each.depends], path)
        }
        objects = {
            file: f"{self.build_temp}/{file}.o" for files in stale.values() for file in files
        }
        with ThreadPoolExecutor(self.parallel or min(os.cpu_count() or 1, 16)) as pool:
            list(pool.map(lambda file: make(objects[file], [*compiler, "-c", file]), objects))
        for path, files in stale.items():
            make(path, [*linker, *(objects[file] for file in files)])


class BuildWithoutTests(build_py):  # type: ignore[misc]
    """Leaves out the tests and benchmarks that are next to the code."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        """Returns the modules to ship."""
        found = super().find_package_modules(package, package_dir)
        if package == "feedline":
            return [each for each in found if each[1] in ("__init__", "__main__")]
        return [
            each
            for each in found
            if each[1].startswith("_")  # A private module is never a test or a program.
            or not each[1].endswith(("_test", "_check", "benchmark", "calibration"))
        ]


def extension(name: str, sources: str) -> Extension:
    """Returns one extension module."""
    component = Path(name.partition(".")[0])
    return Extension(
        f"feedline.{name}",
        sorted(
            os.path.normpath(file)
            for each in sources.split()
            for file in component.glob(f"{each}.cc")
        ),
        depends=sorted(
            str(header) for folder in COMPONENTS for header in Path(folder).rglob("*.h")
        ),
    )


setup(
    packages=["feedline"] + [f"feedline.{folder.replace('/', '.')}" for folder in PACKAGES],
    package_dir={"feedline": "."} | {f"feedline.{name}": name for name in COMPONENTS},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[extension(name, sources) for name, sources in EXTENSIONS.items()],
    cmdclass={"build_ext": BuildInParallel, "build_py": BuildWithoutTests},
)
