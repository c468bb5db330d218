# The name makes each folder importable as `feedline.<folder>`.
workspace(name = "feedline")

load("//third_party:repositories.bzl", "feedline_repositories")

feedline_repositories()

load("@pypi//:packages.bzl", "BOARD_PACKAGES", "PACKAGES")
load("//third_party:pypi.bzl", "pypi_packages")

pypi_packages(PACKAGES, BOARD_PACKAGES)

register_toolchains(
    "//third_party/python:linux_aarch64",
    "//third_party/python:linux_x86_64",
    "//third_party/zig:linux_aarch64",
    "//third_party/zig:linux_x86_64",
)
