load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "images",
    data = [":_native.so"],
    visibility = [
        "cli",
        "dataset",
        "edgetpu_bench",
        "formats",
        "preprocessing",
        "tfds_source",
    ],
    deps = ["//core"],
)

kernel_library(
    name = "kernels",
    srcs = glob(["kernels/**/*.cc"]),
    hdrs = glob(["kernels/**/*.h"]),
    deps = ["//core:kernel_support"],
)

# Building this is the check.
kernel_library(
    name = "libjpeg_layout_check",
    srcs = ["libjpeg_layout_check.cc"],
    deps = [
        ":kernels",
        "@libjpeg//:headers",
    ],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [":kernels"],
)

pytest_tests(
    needs = {
        "codecs_test": [
            "//tools/testing:tensorflow",
            "@pypi//:scikit-learn",
        ],
        "functions_test": ["//tools/testing:tensorflow"],
        "jpeg_test": [
            "//tools/testing:jpeg_cases",
            "//tools/testing:tensorflow",
        ],
    },
    deps = [
        ":images",
        "//third_party:codecs",
        "//tools/testing:pictures",
    ],
)
