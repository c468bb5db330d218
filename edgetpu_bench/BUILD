load("@rules_python//python:defs.bzl", "py_binary", "py_test")
load("//tools:defs.bzl", "component", "pytest_test", "pytest_tests")

component(
    name = "edgetpu_bench",
    visibility = ["cli"],
    deps = [
        "//core",
        "//measure",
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
    data = [":model"],
    deps = [
        ":edgetpu_bench",
        "//tools/workloads:graphs",
    ],
)

py_binary(
    name = "calibration",
    srcs = ["calibration.py"],
    deps = [
        ":edgetpu_bench",
        "//tools/workloads:graphs",
    ],
)

pytest_tests(
    needs = {
        "device_test": ["//tools/testing:coral"],
        "model_test": ["//tools/testing:coral"],
        "run_test": ["//tools/testing:coral"],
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
