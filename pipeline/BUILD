load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "pipeline",
    data = [":_native.so"],
    visibility = [
        "adapters",
        "cli",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "@pypi//:cloudpickle",
    ],
)

kernel_library(
    name = "permutation",
    srcs = ["orders/permutation.cc"],
    hdrs = ["orders/permutation.h"],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [":permutation"],
)

pytest_tests(
    deps = [":pipeline"],
)
