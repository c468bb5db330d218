load("//tools:defs.bzl", "component", "pytest_tests")

component(
    name = "dataset",
    visibility = [
        "cli",
        "deploy",
        "docs",
    ],
    deps = [
        "//adapters",
        "//core",
        "//formats",
        "//pipeline",
        "//preprocessing",
        "//records",
        "//storage",
        "//tfds_source",
    ],
)

pytest_tests(
    needs = {
        "frameworks_test": [
            "@pypi//:datasets",
            "@pypi//:jax",
            "@pypi//:torch",
        ],
        "lerobot_test": [
            "//tools/testing:stores",
            "//tools/workloads:lerobot_files",
            "@pypi//:huggingface-hub",
        ],
        "language_test": [
            "@pypi//:accelerate",
            "@pypi//:datasets",
            "@pypi//:pyarrow",
            "@pypi//:sentencepiece",
            "@pypi//:torch",
            "@pypi//:transformers",
        ],
        "preparing_test": ["//tools/testing:tfds"],
        "remote_test": [
            "//tools/testing:stores",
            "@pypi//:huggingface-hub",
            "@pypi//:pyarrow",
        ],
    },
    uses = {
        "load_test": [
            "@pypi//:pandas",
            "@pypi//:pyarrow",
        ],
        "sound_test": [
            "//third_party:audio",
            "@pypi//:fsspec",
        ],
        "token_files_test": ["//tools/testing:documents"],
    },
    deps = [
        ":dataset",
        "//third_party:codecs",
        "//tools/testing:episodes",
        "//tools/testing:record_files",
    ],
)
