load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "adapters",
    visibility = [
        "cli",
        "tfds_source",
    ],
    deps = [
        "//core",
        "//pipeline",
    ],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"],
    deps = [
        "//tools/workloads:with_peers",
        "@pypi//:torch",
    ],
)

pytest_tests(
    needs = {
        "hosts_test": ["//tools/testing:frameworks"],
        "keras_test": ["//tools/testing:frameworks"],
        "matrix_test": [
            "//tools/testing:frameworks",
            "@pypi//:grain",
            "@pypi//:pandas",
            "@pypi//:polars",
            "@pypi//:pyarrow",
        ],
        "ray_test": ["@pypi//:ray"],
        "resume_test": ["//tools/testing:frameworks"],
        "tf_dataset_adapter_test": ["//tools/testing:frameworks"],
    },
    deps = [":adapters"],
)
