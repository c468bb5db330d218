"""Chooses the command, and turns its errors into messages and exit statuses."""

import argparse
import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

from absl import app
from absl.flags import argparse_flags

from feedline import core
from feedline.cli import _data, _edgetpu, _lightcurves
from feedline.cli._status import Status

# As in pyproject.toml. A checkout and a tarball have no package metadata to read it from.
_VERSION = "0.1.0"


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and exits."""
    app.run(_run, flags_parser=_parse)
    raise AssertionError("app.run returned")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse_flags.ArgumentParser(
        prog="feedline",
        description="TensorFlow's input stack, without TensorFlow.",
        epilog="Run 'feedline GROUP --help' for the commands of a group.",
    )
    parser.add_argument("--version", action="version", version=f"feedline {_VERSION}")
    groups = parser.add_subparsers(
        title="command groups", metavar="GROUP", required=True, parser_class=argparse.ArgumentParser
    )
    for group in (_data, _lightcurves, _edgetpu):
        group.add_commands(groups)
    arguments: argparse.Namespace = parser.parse_args(argv[1:])
    return arguments


def _run(arguments: argparse.Namespace) -> int:
    # `bazel run` changes the working directory. Go back, so that the user's relative paths work.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    try:
        status: Status = arguments.run(arguments)
        sys.stdout.flush()
    except core.FeedlineError as error:
        print(f"feedline: {error}", file=sys.stderr)
        if isinstance(error, core.DeviceError):
            return Status.DEVICE_FAILED
        return Status.FAILED if isinstance(error, core.DamagedRecordError) else Status.UNUSABLE
    except BrokenPipeError:  # As in `feedline data head ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"feedline: warning: {message}", file=sys.stderr)
