load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "preprocessing",
    data = [":_native.so"],
    visibility = ["cli"],
    deps = [
        "//core",
        "//hashing",
        "//images",
        "//pipeline",
        "//storage",
    ],
)

kernel_library(
    name = "text",
    srcs = ["layers/text.cc"],
    hdrs = ["layers/text.h"],
    deps = ["//core:kernel_support"],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [":text"],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"],
    deps = [
        "//tools/workloads:with_peers",
        "@pypi//:scikit-learn",
        "@pypi//:spdl",
        "@pypi//:torch",
    ],
)

pytest_tests(
    needs = {
        "distributions_test": ["//tools/testing:image_cases"],
        "images_test": ["//tools/testing:image_cases"],
        "others_test": [
            "//tools/testing:tensorflow",
            "@pypi//:sentencepiece",
        ],
    },
    deps = [
        ":preprocessing",
        "//third_party:codecs",
        "//tools/testing:pictures",
    ],
)
