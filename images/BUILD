load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "images",
    visibility = [
        "cli",
        "tfds_source",
    ],
    deps = ["//core"],
)

pytest_tests(
    needs = {"codecs_test": ["//tools/testing:tensorflow"]},
    deps = [
        ":images",
        "//third_party:codecs",
    ],
)
