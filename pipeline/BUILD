load("@rules_python//python:defs.bzl", "py_library")
load("//tools:defs.bzl", "kernel_library", "pytest_test", "python_extension")

py_library(
    name = "pipeline",
    srcs = glob(["_*.py"]),
    data = [":_native.so"],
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
    name = "permutation",
    srcs = ["permutation.cc"],
    hdrs = ["permutation.h"],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [":permutation"],
)
