load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "storage",
    visibility = [
        "adapters",
        "cli",
        "dataset",
        "edgetpu_bench",
        "formats",
        "pipeline",
        "preprocessing",
        "records",
        "tfds_source",
        "wavenet_input",
    ],
    deps = [
        "//core",
        "@pypi//:charset-normalizer",
    ],
)

pytest_tests(
    deps = [":storage"],
)
