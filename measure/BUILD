load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "measure",
    visibility = [
        "cli",
        "edgetpu_bench",
    ],
    deps = ["//core"],
)

pytest_tests(
    needs = {"intervals_test": ["@pypi//:scipy"]},
    deps = [":measure"],
)
