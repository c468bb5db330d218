"""The entry point of every test target: pytest, with Bazel's filter and report file."""

import os
import sys

import pytest


def main() -> int:
    """Runs the test files that the arguments name."""
    # pytest rewrites the assertions of every package whose plugin it finds by itself. The sandbox
    # keeps no bytecode, so that would add a second to each test.
    arguments = ["--disable-plugin-autoload", "-p", "hypothesispytest"]
    arguments += ["-p", "no:cacheprovider", *sys.argv[1:]]
    if scratch := os.environ.get("TEST_TMPDIR"):
        arguments.append(f"--basetemp={scratch}/pytest")
    if report := os.environ.get("XML_OUTPUT_FILE"):
        arguments.append(f"--junitxml={report}")
    if selection := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        arguments += ["-k", selection]
    return pytest.main(arguments)


if __name__ == "__main__":
    sys.exit(main())
