"""Builds the wheel from the sources that Bazel builds. The metadata is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

COMPONENTS = sorted(marker.parent.name for marker in Path().glob("*/py.typed"))

# Each module's sources, within its component.
EXTENSIONS = {
    "hashing._arrow_native": ["arrow_binding"],
    "hashing._native": ["binding", "hasher", "block_baseline", "block_avx2", "block_avx512"],
    "pipeline._native": ["binding", "permutation"],
    "records._examples_native": ["examples_binding", "parser", "survey"],
    "records._files_native": ["files_binding", "crc32c", "framing", "gather", "mapping"],
    "tfds_source._native": ["binding"],
    "wavenet_input._native": ["binding", "series"],
}


class BuildWithoutTests(build_py):  # type: ignore[misc]
    """Leaves out the tests and benchmarks that lie beside the code."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        """Returns the modules to ship."""
        found = super().find_package_modules(package, package_dir)
        return [
            each
            for each in found
            if not each[1].endswith(("_test", "_check", "benchmark", "calibration"))
        ]


def extension(name: str, sources: list[str]) -> Extension:
    """Returns one extension module."""
    return Extension(
        f"feedline.{name}",
        [f"{name.partition('.')[0]}/{source}.cc" for source in sources],
        depends=sorted(str(header) for folder in COMPONENTS for header in Path(folder).glob("*.h")),
        include_dirs=[".", numpy.get_include()],
        extra_compile_args=["-std=c++17", "-fvisibility=hidden", "-O3", "-g0", "-pthread"],
        extra_link_args=["-pthread"],
        language="c++",
    )


setup(
    packages=[f"feedline.{name}" for name in COMPONENTS],
    package_dir={f"feedline.{name}": name for name in COMPONENTS},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[extension(name, sources) for name, sources in EXTENSIONS.items()],
    cmdclass={"build_py": BuildWithoutTests},
)
