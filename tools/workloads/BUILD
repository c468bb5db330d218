load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//tools:defs.bzl", "pytest_test")

package(default_visibility = ["//:__subpackages__"])

py_library(
    name = "workloads",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    deps = [
        "//adapters",
        "//edgetpu_bench",
        "//hashing",
        "//images",
        "//measure",
        "//pipeline",
        "//preprocessing",
        "//records",
        "//tfds_source",
        "//third_party:codecs",
        "//wavenet_input",
        "@pypi//:absl-py",
        "@pypi//:ai-edge-litert",
    ],
)

py_library(
    name = "with_peers",
    deps = [
        ":workloads",
        "//third_party:stores",
        "@pypi//:grain",
        "@pypi//:importlib-resources",
        "@pypi//:keras",
        "@pypi//:pyarrow",
        "@pypi//:tensorflow-cpu",
        "@pypi//:tensorflow-datasets",
    ],
)

py_binary(
    name = "models",
    srcs = ["models.py"],
    deps = ["@pypi//:ai-edge-litert"],
)

py_library(
    name = "summary_library",
    srcs = [
        "summary/__init__.py",
        "summary/chart.py",
        "summary/jobs.py",
    ],
    deps = [
        "//measure",
        "@pypi//:matplotlib",
    ],
)

py_binary(
    name = "headlines",
    srcs = ["summary/headlines.py"],
    deps = [
        ":harness",
        ":summary_library",
        "//adapters:benchmark",
        "//formats:benchmark",
        "//pipeline:benchmark",
        "//preprocessing:benchmark",
        "//tfds_source:benchmark",
        "//wavenet_input:benchmark",
        "@pypi//:absl-py",
    ],
)

pytest_test(
    name = "summary_test",
    size = "medium",
    file = "summary/summary_test.py",
    tags = [
        "fast",
        "no_framework",
    ],
    deps = [":summary_library"],
)

pytest_test(
    name = "harness_test",
    size = "medium",
    tags = [
        "fast",
        "no_framework",
    ],
    deps = [
        ":harness",
        "//tools/testing",
    ],
)

# Parts of the above, for the tests and benchmarks that need no more.

py_library(
    name = "harness",
    srcs = ["harness.py"],
    deps = [
        "//hashing",
        "//measure",
        "@pypi//:absl-py",
    ],
)

py_library(
    name = "graphs",
    srcs = ["models.py"],
    deps = ["@pypi//:ai-edge-litert"],
)

py_library(
    name = "original",
    srcs = ["original.py"],
    deps = ["@pypi//:absl-py"],
)

py_library(
    name = "astrowavenet",
    srcs = ["astrowavenet.py"],
)

py_library(
    name = "lerobot_files",
    srcs = ["lerobot_files.py"],
    deps = [
        "@pypi//:av",
        "@pypi//:numpy",
        "@pypi//:pyarrow",
    ],
)

py_library(
    name = "tf_steps",
    srcs = ["tf_steps.py"],
)

py_library(
    name = "torchvision",
    srcs = ["real_torchvision.py"],
    deps = [
        "@pypi//:timm",
        "@pypi//:torchvision",
    ],
)
