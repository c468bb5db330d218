load("@rules_python//python:defs.bzl", "py_library")

exports_files([
    "CHANGELOG.md",
    "LICENSE",
    "README.md",
    "mkdocs.yml",
    "pyproject.toml",
])

# `import feedline`. Every component depends on it. Its names are imported on first use, so what uses
# `feedline.load` must depend on //dataset too.
py_library(
    name = "package",
    srcs = ["__init__.py"],
    data = ["py.typed"],
    visibility = ["//:__subpackages__"],
)

# `python -m feedline`. What depends on this must depend on //cli too.
py_library(
    name = "main",
    srcs = ["__main__.py"],
    visibility = [
        "//cli:__pkg__",
        "//deploy:__pkg__",
    ],
)

py_library(
    name = "conftest",
    testonly = True,
    srcs = ["conftest.py"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":package",
        "@pypi//:hypothesis",
        "@pypi//:pytest",
    ],
)
