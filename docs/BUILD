load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//tools:defs.bzl", "pytest_tests")

exports_files(["guides/edgetpu_bench.md"])

filegroup(
    name = "manual",
    srcs = glob([
        "**/*.md",
        "*.css",
        "*.svg",
    ]) + [
        "//:README.md",
        "//:mkdocs.yml",
    ],
)

py_library(
    name = "pages",
    srcs = ["pages.py"],
)

py_library(
    name = "site",
    srcs = [
        "run_mkdocs.py",
        "site_hooks.py",
    ],
    deps = [
        "//cli",
        "@pypi//:mkdocs",
        "@pypi//:mkdocs-material",
        "@pypi//:mkdocstrings-python",
        "@pypi//:ruff",
    ],
)

py_binary(
    name = "mkdocs",
    srcs = ["run_mkdocs.py"],
    main = "run_mkdocs.py",
    deps = [":site"],
)

pytest_tests(
    data = {
        "manual_test": [":manual"],
        "site_test": [":manual"],
    },
    needs = {
        "manual_test": [
            ":pages",
            "//third_party:astronomy",
            "//third_party:formats",
            "//tools/testing:command",
            "//tools/testing:coral",
            "//tools/testing:frameworks",
            "@pypi//:accelerate",
            "@pypi//:datasets",
            "@pypi//:h5py",
            "@pypi//:lightning",
            "@pypi//:orbax-checkpoint",
            "@pypi//:sentencepiece",
            "@pypi//:torchdata",
            "@pypi//:transformers",
        ],
        "site_test": [":site"],
    },
    deps = [],
)
