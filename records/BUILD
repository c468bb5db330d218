load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "records",
    data = [
        ":_examples_native.so",
        ":_files_native.so",
    ],
    visibility = [
        "cli",
        "dataset",
        "formats",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "//storage",
    ],
)

kernel_library(
    name = "files",
    srcs = ["kernels/framing.cc"],
    hdrs = ["kernels/framing.h"],
    deps = [
        "//storage:crc32c",
        "//storage:framing",
    ],
)

kernel_library(
    name = "examples",
    srcs = [
        "kernels/encoder.cc",
        "kernels/outline.cc",
        "kernels/parser.cc",
        "kernels/survey.cc",
        "kernels/tensor.cc",
    ],
    hdrs = [
        "kernels/encoder.h",
        "kernels/outline.h",
        "kernels/parser.h",
        "kernels/survey.h",
        "kernels/tensor.h",
    ],
    deps = [
        ":wire",
        "//storage:crc32c",
        "//storage:visitor",
    ],
)

kernel_library(
    name = "wire",
    hdrs = [
        "kernels/example.h",
        "kernels/wire.h",
    ],
    visibility = ["//wavenet_input:__pkg__"],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "python_payloads",
    hdrs = ["python_payloads.h"],
    visibility = ["//wavenet_input:__pkg__"],
    deps = [
        ":wire",
        "//core:python",
        "//storage:python_payloads",
    ],
)

python_extension(
    name = "_files_native",
    srcs = ["files_binding.cc"],
    deps = [":files"],
)

python_extension(
    name = "_examples_native",
    srcs = ["examples_binding.cc"],
    deps = [
        ":examples",
        ":files",
        ":python_payloads",
    ],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    deps = ["//tools/workloads:with_peers"],
)

pytest_tests(
    needs = {
        "buckets_test": [
            "//tools/testing:loader",
            "//tools/testing:stores",
        ],
        "changes_test": [
            "//tools/testing:stores",
            "@pypi//:huggingface-hub",
        ],
        "parser_test": ["//tools/testing:tensorflow"],
        "protocol_test": [
            "//tools/testing:stores",
            "@pypi//:huggingface-hub",
        ],
        "ranges_test": [
            "//tools/testing:loader",
            "//tools/testing:stores",
        ],
        "remote_test": ["//tools/testing:stores"],
        "secrets_test": ["//tools/testing:stores"],
        "tensorflow_test": ["//tools/testing:tensorflow"],
    },
    slow = [
        "disk_test",
        "files_test",
    ],
    uses = {
        "disk_test": ["//tools/testing:loader"],
        "files_test": ["//tools/testing:loader"],
        "framing_test": ["//tools/testing:loader"],
    },
    deps = [
        ":records",
        "//tools/testing:record_files",
    ],
)
