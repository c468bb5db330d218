load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_python//python:defs.bzl", "py_library")
load("//tools:defs.bzl", "pytest_test", "pytest_tests")

package(
    default_testonly = True,
    default_visibility = ["//:__subpackages__"],
)

py_library(
    name = "testing",
    srcs = glob(["_*.py"]),
    deps = ["//core"],
)

py_library(
    name = "documents",
    testonly = False,  # A benchmark writes its token files with it.
    srcs = ["documents.py"],
    deps = ["//core"],
)

py_library(
    name = "tables",
    srcs = ["tables.py"],
    deps = ["@pypi//:numpy"],
)

py_library(
    name = "episodes",
    srcs = ["episodes.py"],
    deps = ["//tfds_source"],
)

py_library(
    name = "record_files",
    srcs = ["record_files.py"],
    deps = ["//records"],
)

py_library(
    name = "light_curve_files",
    srcs = ["light_curve_files.py"],
    deps = [
        "//wavenet_input",
        "@pypi//:pyarrow",
    ],
)

# For tests of the layers below it, which read through a Loader.
py_library(
    name = "loader",
    deps = ["//pipeline"],
)

# For tests that run the `feedline` command, or that span every component.
py_library(
    name = "command",
    deps = [
        "//cli",
        "//hashing",
        "//third_party:audio",
        "//third_party:codecs",
    ],
)

py_library(
    name = "tensorflow",
    srcs = ["oracle.py"],
    deps = ["@pypi//:tensorflow-cpu"],
)

py_library(
    name = "tfds",
    srcs = ["real_tfds.py"],
    deps = [
        ":tensorflow",
        "//third_party:formats",
        "//tools/workloads:original",
        "@pypi//:importlib-resources",
        "@pypi//:pandas",
        "@pypi//:pydub",
        "@pypi//:tensorflow-datasets",
    ],
)

py_library(
    name = "stores",
    srcs = ["servers.py"],
    deps = [
        ":testing",
        "//third_party:stores",
        "@pypi//:gcp-storage-emulator",
        "@pypi//:moto",
    ],
)

pytest_tests(
    needs = {
        "changed_data_test": [
            ":command",
            ":stores",
            "@pypi//:datasets",
            "@pypi//:grain",
            "@pypi//:pyarrow",
            "@pypi//:torch",
        ],
        "strings_test": [
            ":frameworks",
            "//adapters",
            "//preprocessing",
            "//records",
            "//tfds_source",
            "@pypi//:pyarrow",
        ],
    },
    slow = [
        "cache_test",
        "failures_test",
        "package_test",
    ],
    uses = {
        "cache_test": [
            ":command",
            ":documents",
            ":record_files",
            "@pypi//:pyarrow",
        ],
        "failures_test": [
            ":command",
            ":record_files",
            "@pypi//:pyarrow",
        ],
        "file_systems_test": [
            ":command",
            ":record_files",
            "@pypi//:h5py",
            "@pypi//:pyarrow",
        ],
        "package_test": [":command"],
        "threads_test": [
            ":command",
            ":pictures",
            ":record_files",
            "@pypi//:pyarrow",
        ],
    },
    deps = [],
)

# Takes the folder of real files: ./bazelw run //tools/testing:real_files_check -- --real_files=FOLDER
pytest_test(
    name = "real_files_check",
    tags = ["manual"],
    deps = [
        ":command",
        ":coral",
        ":testing",
        ":tfds",
        "//third_party:astronomy",
        "//tools/workloads:astrowavenet",
    ],
)

py_library(
    name = "frameworks",
    deps = [
        ":tensorflow",
        "@pypi//:jax",
        "@pypi//:keras",
        "@pypi//:scipy",
        "@pypi//:torch",
    ],
)

[cc_binary(
    name = name + ".so",
    srcs = [
        name + ".c",
        "simulated_bus.h",
    ],
    linkshared = True,
) for name in ("fake_libedgetpu", "simulated_libusb")]

py_library(
    name = "coral",
    srcs = ["coral.py"],
    data = [
        ":fake_libedgetpu.so",
        ":simulated_libusb.so",
    ],
    deps = ["//tools/workloads:graphs"],
)

py_library(
    name = "board_python",
    data = [
        "@board_numpy//:files",
        "@board_tflite_runtime//:files",
        "@py311_numpy//:files",
        "@py311_tflite_runtime//:files",
        "@py37_tflite_runtime//:files",
        "@python37//:files",
    ],
    deps = [":coral"],
)

py_library(
    name = "pictures",
    srcs = ["pictures.py"],
    deps = ["@pypi//:pillow"],
)

py_library(
    name = "image_cases",
    srcs = ["image_cases.py"],
    deps = [
        ":pictures",
        ":tensorflow",
        "//tools/workloads:tf_steps",
    ],
)

py_library(
    name = "jpeg_cases",
    srcs = ["jpeg_cases.py"],
    deps = [
        "//images",
        "@pypi//:pillow",
    ],
)
