load("//tools:defs.bzl", "component", "kernel_library", "pytest_tests", "python_extension")

component(
    name = "storage",
    data = [":_native.so"],
    visibility = [
        "adapters",
        "cli",
        "dataset",
        "edgetpu_bench",
        "formats",
        "pipeline",
        "preprocessing",
        "records",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
    ],
)

kernel_library(
    name = "crc32c",
    srcs = ["kernels/crc32c.cc"],
    hdrs = ["kernels/crc32c.h"],
    visibility = [
        "//formats:__pkg__",
        "//records:__pkg__",
    ],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "framing",
    hdrs = [
        "kernels/framing.h",
        "kernels/posix.h",
    ],
    visibility = [
        "//formats:__pkg__",
        "//records:__pkg__",
    ],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "visitor",
    hdrs = ["kernels/visitor.h"],
    visibility = [
        "//records:__pkg__",
        "//wavenet_input:__pkg__",
    ],
    deps = ["//core:kernel_support"],
)

kernel_library(
    name = "gather",
    srcs = [
        "kernels/gather.cc",
        "kernels/mapping.cc",
        "kernels/page_cache.cc",
    ],
    hdrs = [
        "kernels/gather.h",
        "kernels/mapping.h",
        "kernels/page_cache.h",
        "kernels/shard.h",
    ],
    deps = [
        ":crc32c",
        ":framing",
        ":visitor",
    ],
)

kernel_library(
    name = "python_payloads",
    hdrs = ["python_payloads.h"],
    visibility = [
        "//formats:__pkg__",
        "//records:__pkg__",
    ],
    deps = ["//core:python"],
)

python_extension(
    name = "_native",
    srcs = ["binding.cc"],
    deps = [
        ":gather",
        ":python_payloads",
    ],
)

pytest_tests(
    needs = {"container_test": ["//tools/testing:stores"]},
    deps = [":storage"],
)
