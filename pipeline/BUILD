load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "pipeline",
    data = [":_native.so"],
    visibility = [
        "adapters",
        "cli",
        "dataset",
        "edgetpu_bench",
        "formats",
        "preprocessing",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "//storage",
        "@pypi//:absl-py",
        "@pypi//:cloudpickle",
    ],
)

kernel_library(
    name = "kernels",
    srcs = glob(["*/*.cc"]),
    hdrs = glob(["*/*.h"]),
    deps = ["//core:kernel_support"],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [":kernels"],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//tools/testing:documents",
        "//tools/workloads:with_peers",
        "@pypi//:datasets",
        "@pypi//:scikit-learn",
        "@pypi//:torch",
        "@pypi//:transformers",
        "@pypi//:trl",
    ],
)

pytest_tests(
    needs = {
        "after_threads_test": [
            "@pypi//:grpcio",
            "@pypi//:jax",
        ],
        "exit_test": ["@pypi//:torch"],
        "cluster_test": ["@pypi//:ray"],
        "tensors_test": ["@pypi//:torch"],
    },
    slow = [
        "scan_test",
        "threads_test",
        "user_modules_test",
        "worker_check_test",
        "workers_test",
    ],
    deps = [
        ":pipeline",
        "//tools/testing:documents",
    ],
)
