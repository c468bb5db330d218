load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_test", "pytest_tests", "python_extension")

component(
    name = "preprocessing",
    data = [":_native.so"],
    visibility = [
        "cli",
        "dataset",
        "edgetpu_bench",
        "formats",
    ],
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
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//third_party:audio",
        "//tools/workloads:torchvision",
        "//tools/workloads:with_peers",
        "@pypi//:scikit-learn",
        "@pypi//:spdl",
        "@pypi//:torch",
    ],
)

_KERAS = [
    "//tools/testing:tables",
    "//tools/testing:tensorflow",
    "@pypi//:keras",
    "@pypi//:scipy",
]

pytest_test(
    name = "keras2_check",
    size = "large",
    deps = [
        ":preprocessing",
        "//tools/testing",
        "//tools/testing:tables",
        "//tools/testing:tensorflow",
        "@keras2_tf_keras//:library",
    ],
)

pytest_tests(
    needs = {
        "clips_test": ["//tools/workloads:lerobot_files"],
        "distributions_test": ["//tools/testing:image_cases"],
        "combining_test": ["//formats"],
        "mixup_test": [
            "//formats",
            "//tools/workloads:torchvision",
            "@pypi//:scipy",
        ],
        "torchvision_test": [
            "//tools/workloads:torchvision",
            "@pypi//:scipy",
        ],
        "big_vision_test": [
            "//tools/testing:tensorflow",
            "@pypi//:fsspec",
            "@pypi//:scipy",
            "@pypi//:sentencepiece",
        ],
        "for_model_test": [
            "//tools/workloads:torchvision",
            "@pypi//:scipy",
            "@pypi//:transformers",
        ],
        "images_test": ["//tools/testing:image_cases"],
        "keras_files_test": _KERAS + ["@pypi//:h5py"],
        "lookup_test": _KERAS,
        "numbers_test": _KERAS,
        "others_test": [
            "//tools/testing:tensorflow",
            "@pypi//:sentencepiece",
        ],
        "scans_test": [
            "//tools/testing:documents",
            "@pypi//:sentencepiece",
        ],
        "sound_test": [
            "//third_party:audio",
            "//tools/testing:tensorflow",
            "@pypi//:transformers",
        ],
        "space_test": _KERAS,
        "text_test": _KERAS,
    },
    uses = {
        "adapt_test": [
            "//tools/testing:tables",
            "@pypi//:h5py",
            "@pypi//:pandas",
            "@pypi//:polars",
            "@pypi//:pyarrow",
            "@pypi//:scipy",
        ],
    },
    deps = [
        ":preprocessing",
        "//third_party:codecs",
        "//tools/testing:pictures",
    ],
)
