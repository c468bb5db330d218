"""The macros that every component's BUILD file uses."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_python//python:defs.bzl", "py_library", "py_test")
load("//third_party/python:abis.bzl", "OTHER_ABIS")

# setup.py gives the same flags, less the warnings, to builds without Bazel.
_COPTS = [
    "-std=c++17",
    "-fvisibility=hidden",
    "-ffp-contract=off",  # A fused multiply-add would change the bits of a pixel.
    "-fomit-frame-pointer",  # The JPEG decoder needs every register.
    "-Wall",
    "-Wextra",
    "-Werror",
]

# What runs on its own, and is in the tarballs but not in the libraries.
_SCRIPTS = ["benchmark.py", "benchmarks/*.py", "calibration.py", "hardware_check.py"]

_EVERYWHERE = ["//examples:__pkg__", "//tools:__subpackages__"]

def kernel_library(name, **attributes):
    """C++ that knows nothing of Python."""
    cc_library(name = name, copts = _COPTS, linkstatic = True, **attributes)

def python_extension(name, srcs, deps = []):
    """The extension module `<name>.so`, to be listed in the `data` of a `py_library`.

    `<name>.<abi>.so` is the same for each other interpreter that gets a wheel. They share `deps`.

    Args:
      name: the module's, within its package.
      srcs: the binding, which is compiled for each interpreter.
      deps: kernels, and libraries that have only headers.
    """
    headers = {"": "//third_party/python:headers"}
    headers.update({"." + abi: "@python_%s//:headers" % abi for abi in OTHER_ABIS})
    for suffix, python in headers.items():
        cc_binary(
            name = name + suffix + ".so",
            srcs = srcs,
            copts = _COPTS,
            linkshared = True,
            tags = ["manual"] if suffix else [],
            visibility = ["//deploy:__pkg__"],
            deps = deps + ["//core:python", python],
        )

def pytest_test(name, file = None, deps = [], data = [], args = [], **attributes):
    """Runs `file`, or else `<name>.py`, under pytest."""
    file = file or name + ".py"
    py_test(
        name = name,
        srcs = [file, "//tools:run_pytest.py"],
        main = "//tools:run_pytest.py",
        args = ["$(rootpath %s)" % file] + args,
        data = data + ["//:pyproject.toml"],
        deps = deps + ["//:conftest"],
        **attributes
    )

def component(name, deps = [], data = [], visibility = []):
    """The library of a folder: its Python files, less the tests and the benchmark.

    `visibility` names the folders that may depend on it, besides //examples and //tools. A test or a
    benchmark that needs a component outside its own layer reaches it through //tools.
    """
    py_library(
        name = name,
        srcs = native.glob(["**/*.py"], exclude = ["**/*_test.py", "*_check.py"] + _SCRIPTS),
        data = data + native.glob(["py.typed", "*.pyi"]),
        deps = deps + ["//:package", "@pypi//:numpy"],
        visibility = ["//%s:__pkg__" % folder for folder in visibility] + _EVERYWHERE,
    )
    native.filegroup(name = "scripts", srcs = native.glob(_SCRIPTS), visibility = ["//deploy:__pkg__"])

def pytest_tests(deps, uses = {}, needs = {}, data = {}, slow = []):
    """A test for each `*_test.py` of the folder and its subfolders.

    A test depends only on what it uses, so that a change elsewhere does not run it again.

    Args:
      deps: what all of them use.
      uses: the further dependencies of some tests, by name.
      needs: the same, for dependencies that are slow to start, such as a framework. A test without
        any is tagged "no_framework", and also "fast" unless it is `slow`.
      data: the further files of some tests, by name.
      slow: the names of those that start many interpreters.
    """
    for file in native.glob(["**/*_test.py"]):
        name = file.rpartition("/")[2].removesuffix(".py")
        tags = [] if name in needs else ["no_framework"] + ([] if name in slow else ["fast"])
        pytest_test(
            name = name,
            file = file,
            size = "large" if name in needs else "medium",
            tags = tags,
            deps = ["//tools/testing"] + deps + uses.get(name, []) + needs.get(name, []),
            data = data.get(name, []),
        )
