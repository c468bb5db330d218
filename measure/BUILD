load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "measure",
    visibility = ["cli"],
    deps = [
        "//core",
        "@pypi//:absl-py",
    ],
)

pytest_tests()
