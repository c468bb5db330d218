load("@rules_python//python:defs.bzl", "py_library")
load("//tools:defs.bzl", "kernel_library", "pytest_tests")

package(default_visibility = ["//:__subpackages__"])

py_library(
    name = "core",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    data = ["py.typed"],
    deps = [
        "@pypi//:numpy",
        "@pypi//:tqdm",
    ],
)

kernel_library(
    name = "kernel_support",
    hdrs = [
        "blocks.h",
        "buffer.h",
        "bytes.h",
        "cpu.h",
        "random.h",
    ],
)

# `python_extension` adds the headers of each interpreter.
kernel_library(
    name = "python",
    hdrs = ["python.h"],
    deps = [
        ":kernel_support",
    ] + select({
        "@platforms//cpu:aarch64": ["@aarch64_numpy//:headers"],
        "//conditions:default": ["@pypi_numpy//:headers"],
    }),
)

pytest_tests(
    uses = {"strings_test": ["@pypi//:pyarrow"]},
    deps = [":core"],
)
