load("@rules_python//python:defs.bzl", "py_binary", "py_test")
load("//tools:defs.bzl", "component", "pytest_test", "pytest_tests")

component(
    name = "edgetpu_bench",
    visibility = ["cli"],
    deps = [
        "//core",
        "//images",
        "//measure",
        "//pipeline",
        "//preprocessing",
        "//storage",
    ],
)

genrule(
    name = "model",
    outs = ["model.tflite"],
    cmd = "$(execpath //tools/workloads:models) $@",
    tools = ["//tools/workloads:models"],
    visibility = ["//deploy:__pkg__"],
)

py_binary(
    name = "benchmark",
    srcs = ["benchmark.py"],
    deps = [
        ":edgetpu_bench",
        "//tools/workloads",
    ],
)

py_binary(
    name = "calibration",
    srcs = ["calibration.py"],
    deps = [
        ":edgetpu_bench",
        "//tools/workloads:graphs",
        "@pypi//:absl-py",
    ],
)

pytest_tests(
    needs = {
        "device_test": ["//tools/testing:coral"],
        "evaluate_test": ["//tools/testing:coral"],
        "model_test": ["//tools/testing:coral"],
        "overlap_test": [
            "//tools/testing:tensorflow",
            "@pypi//:keras",
            "@pypi//:pycocotools",
        ],
        "run_test": ["//tools/testing:coral"],
        "running_test": [
            "//third_party:codecs",
            "//tools/testing:coral",
        ],
    },
    deps = [
        ":edgetpu_bench",
        "//tools/testing:command",
    ],
)

pytest_test(
    name = "runtimes_check",
    deps = [
        ":edgetpu_bench",
        "//tools/testing",
        "//tools/testing:board_python",
        "//tools/testing:tensorflow",
    ],
)

_OF_LIBEDGETPU_CHECK = [
    ":edgetpu_bench",
    "//tools/testing",
    "//tools/testing:board_python",
    "//tools/testing:command",
]

pytest_test(
    name = "libedgetpu_check",
    data = ["//docs:guides/edgetpu_bench.md"],
    deps = _OF_LIBEDGETPU_CHECK,
)

# The same tests on Google's libraries: ./bazelw run //edgetpu_bench:real_libedgetpu_check -- --libedgetpu=FOLDER
pytest_test(
    name = "real_libedgetpu_check",
    args = ["--libedgetpu="],
    data = ["//docs:guides/edgetpu_bench.md"],
    file = "libedgetpu_check.py",
    tags = ["manual"],
    deps = _OF_LIBEDGETPU_CHECK,
)

# For anyone with an Edge TPU. Its docstring says how to run it.
py_test(
    name = "hardware_check",
    srcs = ["hardware_check.py"],
    tags = [
        "local",
        "manual",
    ],
    deps = [
        ":edgetpu_bench",
        "@pypi//:ai-edge-litert",
    ],
)
