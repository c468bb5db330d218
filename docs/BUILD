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
        "//:CHANGELOG.md",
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
        "migrating_test": ["migrating.md"],
        "site_test": [":manual"],
    },
    needs = {
        "manual_test": [
            ":pages",
            "//examples:extending_format",
            "//examples:extending_order",
            "//examples:extending_step",
            "//examples:sample_images",
            "//third_party:astronomy",
            "//third_party:formats",
            "//tools/testing:command",
            "//tools/testing:coral",
            "//tools/testing:frameworks",
            "//tools/testing:stores",
            "//tools/workloads:lerobot_files",
            "@pypi//:accelerate",
            "@pypi//:datasets",
            "@pypi//:h5py",
            "@pypi//:lightning",
            "@pypi//:orbax-checkpoint",
            "@pypi//:sentencepiece",
            "@pypi//:torchdata",
            "@pypi//:transformers",
        ],
        "migrating_test": [
            "//dataset",
            "//tools/testing:frameworks",
        ],
        "site_test": [":site"],
    },
    deps = [],
)
