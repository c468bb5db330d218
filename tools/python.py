"""Runs Bazel's Python with feedline importable. It takes the arguments that `python` takes."""

import os
import sys

if __name__ == "__main__":
    # A script can import the modules beside it, as with any Python. Its folder comes last, because a
    # clone named `feedline` in that folder has no compiled extensions.
    script = next((each for each in sys.argv[1:] if each.endswith(".py")), "")
    os.environ["PYTHONPATH"] += os.pathsep + os.path.abspath(os.path.dirname(script))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
