load("@rules_python//python:defs.bzl", "py_binary")

py_binary(
    name = "pack",
    srcs = ["pack.py"],
    visibility = ["//deploy:__pkg__"],
    deps = [
        "@pypi//:setuptools",
        "@pypi//:wheel",
    ],
)
