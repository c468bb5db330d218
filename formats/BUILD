load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "formats",
    visibility = [
        "adapters",
        "cli",
        "dataset",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "//pipeline",
        "//storage",
    ],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"],
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//tools/workloads:with_peers",
        "@pypi//:datasets",
    ],
)

pytest_tests(
    needs = {
        "image_folder_test": ["//tools/testing:stores"],
        "tables_test": [
            "//tools/testing:stores",
            "@pypi//:pyarrow",
        ],
    },
    uses = {
        "bounds_test": ["@pypi//:pyarrow"],
        "csv_test": ["@pypi//:pyarrow"],
    },
    deps = ["//adapters"],
)
