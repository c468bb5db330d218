load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests", "python_extension")

component(
    name = "tfds_source",
    data = [":_native.so"],
    visibility = [
        "cli",
        "dataset",
        "formats",
    ],
    deps = [
        "//adapters",
        "//core",
        "//formats",
        "//images",
        "//pipeline",
        "//records",
        "//storage",
    ],
)

python_extension(
    name = "_native",
    srcs = [
        "binding.cc",
        "ids.h",
    ],
    deps = ["//hashing:siphash"],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//tools/workloads:with_peers",
        "@pypi//:scikit-learn",
    ],
)

pytest_tests(
    needs = {
        "cluster_test": ["@pypi//:ray"],
        "conformance_test": ["//tools/testing:tfds"],
        "consumers_test": [
            "@pypi//:grain",
            "@pypi//:torch",
        ],
        "convert_test": [
            "//tools/testing:stores",
            "//tools/testing:tfds",
            "@pypi//:datasets",
            "@pypi//:pyarrow",
        ],
        "feature_forms_test": ["//tools/testing:tfds"],
        "formats_test": ["//tools/testing:tfds"],
        "outlines_test": [
            "//tools/testing:episodes",
            "//tools/testing:stores",
        ],
        "remote_test": [
            "//tools/testing:stores",
            "//tools/testing:tfds",
        ],
        "scans_test": ["//tools/testing:stores"],
        "splits_test": ["//tools/testing:tfds"],
        "write_test": ["//tools/testing:tfds"],
    },
    uses = {
        "frames_test": ["//tools/testing:episodes"],
        "examples_test": [
            "@pypi//:pandas",
            "@pypi//:polars",
            "@pypi//:pyarrow",
        ],
    },
    deps = [
        ":tfds_source",
        "//third_party:audio",
        "//third_party:codecs",
        "//tools/testing:record_files",
    ],
)
