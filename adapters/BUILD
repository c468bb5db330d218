load("//tools:defs.bzl", "component")

component(
    name = "adapters",
    visibility = [
        "cli",
        "tfds_source",
    ],
    deps = [
        "//core",
        "//pipeline",
    ],
)
