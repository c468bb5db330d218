load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "hashing",
    data = [":_native.so"],
    visibility = [
        "cli",
        "preprocessing",
        "tfds_source",
    ],
    deps = ["//core"],
)

kernel_library(
    name = "siphash",
    hdrs = ["kernels/siphash.h"],
    visibility = ["//tfds_source:__pkg__"],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "hasher",
    srcs = [
        "kernels/block_avx2.cc",
        "kernels/block_avx512.cc",
        "kernels/block_baseline.cc",
        "kernels/block_kernel.h",
        "kernels/fingerprint.h",
        "kernels/hasher.cc",
        "kernels/lanes.h",
        "kernels/reduce.h",
        "kernels/registers.h",
        "kernels/sorter.h",
        "kernels/table.cc",
        "kernels/word_hashes.h",
    ],
    hdrs = [
        "kernels/block.h",
        "kernels/columns.h",
        "kernels/hasher.h",
        "kernels/table.h",
    ],
    deps = [":siphash"],
)

python_extension(
    name = "_native",
    srcs = [
        "binding.cc",
        "python_columns.h",
    ],
    deps = [":hasher"],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"],
    deps = [
        ":hashing",
        "//tools/workloads:harness",
        "@pypi//:keras",
        "@pypi//:pyarrow",
        "@pypi//:tensorflow-cpu",
    ],
)

pytest_tests(
    needs = {
        "containers_test": [
            "//tools/testing:frameworks",
            "@pypi//:pandas",
            "@pypi//:polars",
            "@pypi//:pyarrow",
        ],
        "keras_layers_test": ["//tools/testing:frameworks"],
        "layers_test": ["//tools/testing:frameworks"],
        "ops_test": ["//tools/testing:tensorflow"],
    },
    deps = [":hashing"],
)
