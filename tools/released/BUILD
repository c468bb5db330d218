load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "pytest_tests")

package(default_testonly = True)

py_binary(
    name = "record",
    srcs = [
        "loaders.py",
        "record.py",
    ],
    data = glob([
        "4c0d5a9/**",
        "7239db7/**",
    ]),
    deps = [
        "//tools/testing:command",
        "@pypi//:datasets",
        "@pypi//:grain",
        "@pypi//:h5py",
        "@pypi//:pyarrow",
        "@pypi//:sentencepiece",
        "@pypi//:torch",
    ],
)

pytest_tests(
    needs = {"stored_test": [":record"]},
    deps = [],
)
