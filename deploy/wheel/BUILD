load("@rules_python//python:defs.bzl", "py_binary")
load("//third_party/python:abis.bzl", "OTHER_ABIS")
load("//tools:defs.bzl", "pytest_test")

py_binary(
    name = "pack",
    srcs = ["pack.py"],
    visibility = ["//deploy:__pkg__"],
    deps = [
        "@pypi//:setuptools",
        "@pypi//:wheel",
    ],
)

pytest_test(
    name = "wheels_check",
    size = "large",
    data = [
        "//deploy:wheels",
        "@aarch64_absl_py//:files",
        "@aarch64_cloudpickle//:files",
        "@aarch64_h5py//:files",
        "@aarch64_imagecodecs//:files",
        "@aarch64_numpy//:files",
        "@aarch64_pillow//:files",
        "@aarch64_tqdm//:files",
        "@python_aarch64//:files",
        "@python_x86_64//:files",
        "@qemu//:files",
    ] + ["@python_%s//:files" % abi for abi in OTHER_ABIS],
    tags = ["manual"],
    deps = [
        "//deploy:probe",
        "//tools/testing",
        "@pypi//:auditwheel",
    ],
)
