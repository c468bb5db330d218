load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//tools:defs.bzl", "pytest_tests")

py_binary(
    name = "digits",
    srcs = ["digits.py"],
    deps = [
        "//core",
        "//dataset",
        "//tfds_source",
        "//third_party:codecs",
        "@pypi//:absl-py",
        "@pypi//:numpy",
        "@pypi//:scikit-learn",
    ],
)

py_binary(
    name = "sample_images",
    srcs = ["sample_images.py"],
    visibility = ["//docs:__pkg__"],
    deps = [
        "@pypi//:absl-py",
        "@pypi//:numpy",
        "@pypi//:pillow",
    ],
)

py_binary(
    name = "vision",
    srcs = ["vision.py"],
    deps = [
        "//dataset",
        "//third_party:codecs",
        "@pypi//:jax",
    ],
)

py_binary(
    name = "detection",
    srcs = ["detection.py"],
    deps = [
        "//dataset",
        "//records",
        "//third_party:codecs",
        "@pypi//:absl-py",
        "@pypi//:torch",
    ],
)

py_binary(
    name = "language",
    srcs = ["language.py"],
    deps = [
        "//dataset",
        "//preprocessing",
        "//tfds_source",
        "@pypi//:absl-py",
        "@pypi//:sentencepiece",
    ],
)

py_binary(
    name = "robot_frames",
    srcs = ["robot_frames.py"],
    deps = [
        "//dataset",
        "//preprocessing",
        "//tfds_source",
        "//third_party:codecs",
        "@pypi//:absl-py",
    ],
)

py_binary(
    name = "transits",
    srcs = ["transits.py"],
    deps = [
        "//adapters",
        "//edgetpu_bench",
        "//third_party:astronomy",
        "//wavenet_input",
        "@pypi//:ai-edge-litert",
        "@pypi//:keras",
        "@pypi//:tensorflow-cpu",
    ],
)

py_binary(
    name = "keywords",
    srcs = ["keywords.py"],
    deps = [
        "//dataset",
        "//edgetpu_bench",
        "//third_party:audio",
        "@pypi//:ai-edge-litert",
        "@pypi//:keras",
        "@pypi//:tensorflow-cpu",
    ],
)

py_binary(
    name = "hashed_features",
    srcs = ["hashed_features.py"],
    deps = [
        "//dataset",
        "//preprocessing",
        "//records",
        "@pypi//:h5py",
        "@pypi//:jax",
    ],
)

py_binary(
    name = "two_processes",
    srcs = ["two_processes.py"],
    deps = [
        "//dataset",
        "@pypi//:absl-py",
        "@pypi//:torch",
    ],
)

py_library(
    name = "extending_format",
    srcs = ["extending_format.py"],
    visibility = ["//docs:__pkg__"],
    deps = ["//dataset"],
)

py_binary(
    name = "extending_order",
    srcs = ["extending_order.py"],
    visibility = ["//docs:__pkg__"],
    deps = [
        "//adapters",
        "//pipeline",
    ],
)

py_binary(
    name = "extending_step",
    srcs = ["extending_step.py"],
    visibility = ["//docs:__pkg__"],
    deps = [
        "//adapters",
        "//preprocessing",
    ],
)

pytest_tests(
    needs = {
        "detection_test": [
            ":detection",
            "//images",
            "//records",
        ],
        "digits_test": [":digits"],
        "language_test": [":language"],
        "vision_test": [
            ":sample_images",
            ":vision",
        ],
        "frameworks_test": [
            ":hashed_features",
            ":keywords",
            ":transits",
            ":two_processes",
        ],
    },
    uses = {
        "digits_test": ["//tools/testing:command"],
        "extending_format_test": [":extending_format"],
        "extending_test": [
            ":extending_order",
            ":extending_step",
        ],
        "robot_frames_test": [":robot_frames"],
    },
    deps = [],
)
