load("//tools:defs.bzl", "kernel_library")

kernel_library(
    name = "siphash",
    hdrs = ["siphash.h"],
    visibility = ["//tfds_source:__pkg__"],
    deps = ["//core:kernel_support"],
)
