load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "cli",
    visibility = [
        "deploy",
        "docs",
    ],
    deps = [
        "//core",
        "//dataset",
        "//edgetpu_bench",
        "//formats",
        "//pipeline",
        "//preprocessing",
        "//records",
        "//storage",
        "//tfds_source",
        "//wavenet_input",
        "@pypi//:absl-py",
    ],
)

py_library(
    name = "with_extras",
    deps = [
        ":cli",
        "//third_party:astronomy",
        "//third_party:audio",
        "//third_party:codecs",
        "//third_party:formats",
        "//third_party:stores",
        "@pypi//:ai-edge-litert",
        "@pypi//:datasets",
        "@pypi//:sentencepiece",
    ],
)

py_binary(
    name = "feedline",
    srcs = ["__main__.py"],
    main = "__main__.py",
    deps = [":with_extras"],
)

# With bazel-bin/cli on the PATH, `feedline` and `python` work as in an activated environment.
py_binary(
    name = "python",
    srcs = ["//tools:python.py"],
    deps = [
        ":with_extras",
        "//:main",
        "@pypi//:h5py",
    ],
)

pytest_tests(
    needs = {
        "data_test": [
            "//tools/testing:stores",
            "@pypi//:pyarrow",
        ],
        "evaluate_command_test": [
            "//tools/testing:coral",
            "@pypi//:pyarrow",
        ],
        "predict_command_test": ["//tools/testing:coral"],
        "secrets_test": [
            "//tools/testing:stores",
            "@pypi//:pyarrow",
        ],
    },
    uses = {
        "convert_command_test": ["@pypi//:pyarrow"],
        "main_test": ["//:main"],
    },
    deps = [
        "//tools/testing:command",
        "//tools/testing:episodes",
        "//tools/testing:record_files",
    ],
)
