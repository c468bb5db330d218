load("//tools:defs.bzl", "pytest_tests")

exports_files(["guides/edgetpu_bench.md"])

pytest_tests(
    data = {"manual_test": glob(["**/*.md"]) + ["//:README.md"]},
    needs = {"manual_test": [
        "//tools/testing:coral",
        "//tools/testing:frameworks",
        "@pypi//:accelerate",
        "@pypi//:datasets",
        "@pypi//:lightning",
        "@pypi//:orbax-checkpoint",
        "@pypi//:pyarrow",
        "@pypi//:torchdata",
        "@pypi//:transformers",
    ]},
    deps = [
        "//tools/testing:command",
        "//tools/testing:record_files",
    ],
)
