load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//deploy/wheel:wheels.bzl", "wheels")
load("//third_party/python:abis.bzl", "OTHER_ABIS")
load("//tools:defs.bzl", "pytest_test")
load(":bundle.bzl", "cross_built", "feedline_bundle")

package(default_visibility = ["//visibility:public"])

[platform(
    name = cpu,
    constraint_values = [
        "@platforms//cpu:" + cpu,
        "@platforms//os:linux",
    ],
) for cpu in ("aarch64", "x86_64")]

feedline_bundle(
    name = "coral_aarch64",
    cpu = "aarch64",
    models = ["//edgetpu_bench:model"],
)

feedline_bundle(
    name = "linux_x86_64",
    cpu = "x86_64",
    models = ["//edgetpu_bench:model"],
)

# `./bazelw run` copies them into dist/. The second has only Python 3.11's, and is quick to build.
[wheels(
    name = name,
    extensions = [
        "//formats:_native",
        "//hashing:_native",
        "//images:_native",
        "//pipeline:_native",
        "//preprocessing:_native",
        "//records:_examples_native",
        "//records:_files_native",
        "//storage:_native",
        "//tfds_source:_native",
        "//wavenet_input:_native",
    ],
    libraries = [
        "//:main",
        "//cli",
    ],
    other_abis = other_abis,
    project = [
        "//:LICENSE",
        "//:README.md",
        "//:pyproject.toml",
    ],
    tags = ["manual"],
    # It builds for both processors by itself, so --config=aarch64 would only pack the same again.
    target_compatible_with = ["@platforms//cpu:x86_64"],
) for name, other_abis in [
    ("wheels", OTHER_ABIS),
    ("wheels_cp311", []),
]]

py_library(
    name = "contents",
    data = [
        "//adapters:scripts",
        "//edgetpu_bench:scripts",
        "//formats:scripts",
        "//hashing:scripts",
        "//pipeline:scripts",
        "//records:scripts",
        "//tfds_source:scripts",
        "//wavenet_input:scripts",
    ],
    deps = [
        "//:main",
        "//cli",
        "//tools/workloads",
        "@pypi//:h5py",
    ],
)

filegroup(
    name = "launchers",
    srcs = glob(["*.sh"]),
)

py_binary(
    name = "assemble",
    srcs = [
        "assemble.py",
        "contents.py",
        "elf.py",
    ],
    deps = ["@pypi//:pyelftools"],
)

py_library(
    name = "probe",
    testonly = True,
    srcs = ["probe_data.py"],
    data = ["probe.py"],
    deps = [
        "//tools/testing:command",
        "//tools/testing:record_files",
        "@pypi//:h5py",
    ],
)

cross_built(
    name = "fake_libedgetpu_aarch64.so",
    testonly = True,
    cpu = "aarch64",
    target = "//tools/testing:fake_libedgetpu.so",
)

pytest_test(
    name = "tarball_check",
    size = "large",
    data = [
        ":coral_aarch64",
        ":fake_libedgetpu_aarch64.so",
        ":linux_x86_64",
        "@qemu//:files",
    ],
    deps = [
        ":assemble",
        ":probe",
        "//tools/testing",
        "//tools/testing:board_python",
        "//tools/testing:command",
        "//tools/testing:image_cases",
        "//tools/testing:jpeg_cases",
        "//tools/workloads:graphs",
    ],
)
