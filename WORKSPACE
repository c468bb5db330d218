# The name makes each folder importable as `feedline.<folder>`.
workspace(name = "feedline")

load("//third_party:repositories.bzl", "feedline_repositories")

feedline_repositories()

load("@pypi//:packages.bzl", "PACKAGES")
load("//third_party:pypi.bzl", "pypi_packages")

pypi_packages(PACKAGES)

register_toolchains(
    "//third_party/python:toolchain",
    "//third_party/zig:linux_x86_64",
)
