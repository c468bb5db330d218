"""Builds the wheel from the sources that Bazel builds. The metadata is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

COMPONENTS = sorted(marker.parent.name for marker in Path().glob("*/py.typed"))

PACKAGES = sorted(
    str(file.parent) for name in COMPONENTS for file in Path(name).rglob("__init__.py")
)

# Each module's sources, within its component.
EXTENSIONS = {
    "hashing._arrow_native": "arrow_binding",
    "hashing._native": "binding kernels/*",
    "images._native": "binding kernels/*",
    "pipeline._native": "binding */*",
    "preprocessing._native": "binding layers/*",
    "records._examples_native": (
        "examples_binding kernels/crc32c kernels/outline kernels/parser kernels/survey "
        "kernels/tensor"
    ),
    "records._files_native": (
        "files_binding kernels/crc32c kernels/framing kernels/gather kernels/mapping "
        "kernels/page_cache"
    ),
    "tfds_source._native": "binding",
    "wavenet_input._native": "binding series lightcurves/formats/cells",
}


class BuildWithoutTests(build_py):  # type: ignore[misc]
    """Leaves out the tests and benchmarks that lie beside the code."""

    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        """Returns the modules to ship."""
        found = super().find_package_modules(package, package_dir)
        if package == "feedline":
            return [each for each in found if each[1] == "__main__"]
        return [
            each
            for each in found
            if not each[1].endswith(("_test", "_check", "benchmark", "calibration"))
        ]


def extension(name: str, sources: str) -> Extension:
    """Returns one extension module."""
    component = Path(name.partition(".")[0])
    return Extension(
        f"feedline.{name}",
        sorted(str(file) for source in sources.split() for file in component.glob(f"{source}.cc")),
        depends=sorted(
            str(header) for folder in COMPONENTS for header in Path(folder).rglob("*.h")
        ),
        include_dirs=[".", numpy.get_include()],
        extra_compile_args=[
            "-std=c++17",
            "-fvisibility=hidden",
            "-ffp-contract=off",
            "-fno-trapping-math",
            "-O3",
            "-g0",
            "-pthread",
        ],
        extra_link_args=["-pthread"],
        language="c++",
    )


setup(
    # The root has no __init__.py, and is a package only for its __main__.py.
    packages=["feedline"] + [f"feedline.{folder.replace('/', '.')}" for folder in PACKAGES],
    package_dir={"feedline": "."} | {f"feedline.{name}": name for name in COMPONENTS},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[extension(name, sources) for name, sources in EXTENSIONS.items()],
    cmdclass={"build_py": BuildWithoutTests},
)
