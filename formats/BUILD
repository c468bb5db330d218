load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "formats",
    data = [":_native.so"],
    visibility = [
        "adapters",
        "cli",
        "dataset",
        "preprocessing",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "//images",
        "//pipeline",
        "//storage",
    ],
)

kernel_library(
    name = "tar_samples",
    srcs = ["tar/samples.cc"],
    hdrs = ["tar/samples.h"],
    deps = [
        "//storage:crc32c",
        "//storage:framing",
    ],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [
        ":tar_samples",
        "//storage:framing",
        "//storage:python_payloads",
    ],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//tools/workloads:lerobot_files",
        "//tools/workloads:with_peers",
        "@pypi//:datasets",
        "@pypi//:scikit-learn",
        "@pypi//:torch",
        "@pypi//:webdataset",
    ],
)

pytest_tests(
    needs = {
        "hugging_face_test": [
            "//third_party:codecs",
            "@pypi//:datasets",
            "@pypi//:pyarrow",
        ],
        "files_test": [
            "//tools/testing:stores",
            "@pypi//:deltalake",
            "@pypi//:pyarrow",
        ],
        "image_folder_test": ["//tools/testing:stores"],
        "layouts_test": [
            "//third_party:codecs",
            "//tools/testing:stores",
            "@pypi//:pyarrow",
        ],
        "tar_test": [
            "//third_party:codecs",
            "//tools/testing:stores",
            "@pypi//:webdataset",
        ],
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
