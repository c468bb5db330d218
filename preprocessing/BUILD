load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "preprocessing",
    visibility = ["cli"],
    deps = [
        "//core",
        "//images",
        "//pipeline",
        "//storage",
    ],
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
