"""Runs Bazel's Python with feedline importable. It takes the arguments that `python` takes."""

import os
import sys

if __name__ == "__main__":
    # As with any other Python, a script can import the modules in its own folder.
    del os.environ["PYTHONSAFEPATH"]
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
