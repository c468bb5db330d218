load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//tools:defs.bzl", "kernel_library", "pytest_test", "python_extension")

py_library(
    name = "records",
    srcs = glob(
        ["_*.py"],
        exclude = ["*_test.py"],
    ),
    data = [
        ":_examples_native.so",
        ":_files_native.so",
    ],
    visibility = [
        "//cli:__pkg__",
        "//examples:__pkg__",
        "//testing:__pkg__",
        "//tfds_source:__pkg__",
    ],
    deps = [
        "//core",
        "@pypi//:numpy",
    ],
)

kernel_library(
    name = "files",
    srcs = [
        "crc32c.cc",
        "framing.cc",
        "gather.cc",
        "mapping.cc",
    ],
    hdrs = [
        "crc32c.h",
        "framing.h",
        "gather.h",
        "mapping.h",
    ],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "examples",
    srcs = [
        "parser.cc",
        "survey.cc",
    ],
    hdrs = [
        "example.h",
        "parser.h",
        "survey.h",
        "wire.h",
    ],
    deps = ["//core:kernel_support"],
)

python_extension(
    name = "_files_native",
    srcs = ["files_binding.cc"],
    deps = [":files"],
)

python_extension(
    name = "_examples_native",
    srcs = ["examples_binding.cc"],
    deps = [":examples"],
)
