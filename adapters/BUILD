load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "adapters",
    visibility = [
        "cli",
        "dataset",
        "formats",
        "tfds_source",
    ],
    deps = [
        "//core",
        "//formats",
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
        "@pypi//:torch",
    ],
)

pytest_tests(
    needs = {
        "accelerate_test": [
            "@pypi//:accelerate",
            "@pypi//:torchdata",
            "@pypi//:transformers",
        ],
        "devices_test": ["@pypi//:accelerate"],
        "hugging_face_test": [
            "@pypi//:datasets",
            "@pypi//:pillow",
            "@pypi//:torch",
        ],
        "keras_resume_test": ["//tools/testing:frameworks"],
        "lightning_test": ["@pypi//:lightning"],
        "model_parallel_test": [
            "@pypi//:jax",
            "@pypi//:torch",
        ],
        "orbax_test": ["@pypi//:orbax-checkpoint"],
        "py_dataset_test": ["//tools/testing:frameworks"],
        "torchdata_test": ["@pypi//:torchdata"],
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
