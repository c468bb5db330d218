"""The macros that every component's BUILD file uses."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_python//python:defs.bzl", "py_test")

# setup.py gives the same flags, less the warnings, to builds without Bazel.
_COPTS = [
    "-std=c++17",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-Werror",
]

def kernel_library(name, **attributes):
    """C++ that knows nothing of Python."""
    cc_library(name = name, copts = _COPTS, linkstatic = True, **attributes)

def python_extension(name, srcs, deps = []):
    """The extension module `<name>.so`, to be listed in the `data` of a `py_library`."""
    cc_binary(
        name = name + ".so",
        srcs = srcs,
        copts = _COPTS,
        linkshared = True,
        deps = deps + ["//core:python"],
    )

def pytest_test(name, deps = [], data = [], args = [], **attributes):
    """Runs `<name>.py` under pytest."""
    py_test(
        name = name,
        srcs = [name + ".py", "//tools:run_pytest.py"],
        main = "//tools:run_pytest.py",
        args = ["$(rootpath %s.py)" % name] + args,
        data = data + ["//:pyproject.toml"],
        deps = deps + ["//:conftest"],
        **attributes
    )
