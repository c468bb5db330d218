load("@rules_python//python:defs.bzl", "py_binary", "py_library")

package(default_visibility = ["//:__subpackages__"])

py_library(
    name = "workloads",
    srcs = glob(["*.py"]),
    deps = [
        "//adapters",
        "//edgetpu_bench",
        "//hashing",
        "//measure",
        "//pipeline",
        "//preprocessing",
        "//records",
        "//tfds_source",
        "//third_party:codecs",
        "//wavenet_input",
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

# Parts of the above, for the tests and benchmarks that need no more.

py_library(
    name = "harness",
    deps = ["//measure"],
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
    name = "tf_steps",
    srcs = ["tf_steps.py"],
)
