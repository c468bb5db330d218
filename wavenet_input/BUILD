load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "wavenet_input",
    data = [":_native.so"],
    visibility = ["cli"],
    deps = [
        "//core",
        "//formats",
        "//pipeline",
        "//records",
        "//storage",
    ],
)

kernel_library(
    name = "series",
    srcs = ["series.cc"],
    hdrs = ["series.h"],
    deps = [
        "//records:wire",
        "//storage:visitor",
    ],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [
        ":series",
        "//records:python_payloads",
    ],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"] + glob(["benchmarks/*.py"]),
    visibility = ["//tools/workloads:__pkg__"],
    deps = [
        "//tools/workloads:with_peers",
        "@pypi//:lightkurve",
    ],
)

pytest_tests(
    needs = {
        "convert_test": ["//third_party:astronomy"],
        "formats_test": ["//third_party:astronomy"],
        "lightkurve_test": ["@pypi//:lightkurve"],
        "original_test": [
            "//tools/testing:tensorflow",
            "//tools/workloads:astrowavenet",
            "@pypi//:ml-collections",
        ],
        "recipe_test": ["@pypi//:astropy"],
    },
    uses = {"convert_test": ["//tools/testing:command"]},
    deps = [
        ":wavenet_input",
        "//tools/testing:light_curve_files",
        "//tools/testing:record_files",
    ],
)
