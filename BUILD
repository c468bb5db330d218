load("@rules_python//python:defs.bzl", "py_library")

exports_files([
    "LICENSE",
    "README.md",
    "pyproject.toml",
])

py_library(
    name = "conftest",
    testonly = True,
    srcs = ["conftest.py"],
    visibility = ["//:__subpackages__"],
    deps = [
        "@pypi//:hypothesis",
        "@pypi//:pytest",
    ],
)
