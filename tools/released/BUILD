load("@rules_python//python:defs.bzl", "py_binary")
load("//tools:defs.bzl", "pytest_tests")

package(default_testonly = True)

py_binary(
    name = "record",
    srcs = [
        "interface.py",
        "loaders.py",
        "record.py",
    ],
    data = glob(["4c0d5a9/**"]),
    deps = ["//tools/testing:command"],
)

pytest_tests(
    needs = {
        "interface_test": [
            ":record",
            "//tools/testing:frameworks",
        ],
        "stored_test": [":record"],
    },
    deps = [],
)
