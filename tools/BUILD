load("@rules_python//python:defs.bzl", "py_binary")

exports_files([
    "python.py",
    "run_pytest.py",
])

py_binary(
    name = "lint",
    srcs = ["lint.py"],
    args = ["--buildifier=$(rootpath @buildifier)"],
    data = ["@buildifier"],
    deps = [
        "@pypi//:clang-format",
        "@pypi//:hypothesis",
        "@pypi//:mkdocs",
        "@pypi//:mypy",
        "@pypi//:numpy",
        "@pypi//:packaging",
        "@pypi//:pillow",
        "@pypi//:py-rattler",
        "@pypi//:pytest",
        "@pypi//:ruff",
        "@pypi//:types-tqdm",
    ],
)

py_binary(
    name = "oldest",
    srcs = ["oldest.py"],
    tags = ["manual"],
    deps = ["@pypi//:packaging"],
)
