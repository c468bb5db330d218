load("@rules_python//python:defs.bzl", "py_library", "py_test")
load("//tools:defs.bzl", "pytest_tests")
load(":sanitizers.bzl", "sanitized")

package(default_testonly = True)

py_library(
    name = "code",
    srcs = glob(["targets/*.py"]),
    deps = [
        "//third_party:astronomy",
        "//third_party:audio",
        "//tools/testing",
        "//tools/testing:command",
        "//tools/testing:coral",
        "//tools/testing:documents",
        "//tools/testing:jpeg_cases",
        "//tools/testing:pictures",
        "//tools/testing:record_files",
        "//tools/workloads:lerobot_files",
        "@pypi//:pyarrow",
    ],
)

# Each compiles the kernels again, so .ci/release runs them and `//...` does not.
[sanitized(
    name = "code_with_" + sanitizer,
    library = ":code",
    sanitizer = sanitizer,
    tags = ["manual"],
) for sanitizer in ("address", "thread")]

# As a test, a short seeded run of each target. For a long one: ./bazelw run //tools/fuzz -- --seconds=600 [TARGET...]
py_test(
    name = "fuzz",
    size = "large",
    srcs = ["fuzz.py"],
    tags = ["manual"],
    deps = [
        ":code_with_address",
        "@pypi//:atheris",
    ],
)

py_test(
    name = "races",
    size = "large",
    srcs = ["races.py"],
    data = ["@libsanitizer//:files"],
    tags = ["manual"],
    deps = [":code_with_thread"],
)

pytest_tests(
    needs = {"findings_test": [":code"]},
    deps = [],
)
