load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "pytest_tests")

py_binary(
    name = "digits",
    srcs = ["digits.py"],
    deps = [
        "//core",
        "//pipeline",
        "//tfds_source",
        "//third_party:codecs",
        "@pypi//:absl-py",
        "@pypi//:numpy",
        "@pypi//:scikit-learn",
    ],
)

pytest_tests(needs = {"digits_test": [":digits"]})
