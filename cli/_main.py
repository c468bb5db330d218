"""Chooses the command, and turns its errors into messages and exit statuses."""

import argparse
import io
import logging
import os
import signal
import sys
import warnings
from typing import NoReturn

from absl import app
from absl.flags import argparse_flags

from feedline import __version__, core
from feedline.cli import _data, _edgetpu, _input, _lightcurves
from feedline.cli._commands import Status
from feedline.cli._text import tell


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and exits."""
    app.run(_run, flags_parser=lambda argv: parser().parse_args(argv[1:]))
    raise AssertionError("app.run returned")


def parser() -> argparse.ArgumentParser:
    """Returns the parser of all commands."""
    whole: argparse.ArgumentParser = argparse_flags.ArgumentParser(
        prog="feedline",
        description="TensorFlow's input stack, without TensorFlow.",
        epilog="Run 'feedline GROUP --help' for the commands of a group.",
    )
    whole.add_argument("--version", action="version", version=f"feedline {__version__}")
    groups = whole.add_subparsers(
        title="command groups",
        dest="group",
        metavar="GROUP",
        required=True,
        parser_class=argparse.ArgumentParser,
    )
    for group in (_data, _lightcurves, _edgetpu):
        group.add_commands(groups)
    return whole


def _run(arguments: argparse.Namespace) -> int:
    # `bazel run` changes the working directory. Go back, so that the user's relative paths work.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    # INFO is Abseil's default, and shows other libraries' chatter.
    if logging.root.level == logging.INFO:
        logging.root.setLevel(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    def report(problem: object) -> None:
        text = _input.with_flags(str(problem)) if "class_names" in arguments else str(problem)
        tell(f"feedline: {text}")

    warnings.showwarning = lambda message, *_, **__: report(f"warning: {message}")
    try:
        status: Status = arguments.run(arguments)
        sys.stdout.flush()
    except core.FeedlineError as error:
        report(error)
        if isinstance(error, core.DeviceError):
            return Status.DEVICE_FAILED
        damaged = isinstance(error, core.DamagedRecordError | core.DamagedDataError)
        # For `edgetpu`, that status would read as a regression.
        return Status.FAILED if damaged and arguments.group != "edgetpu" else Status.UNUSABLE
    except BrokenPipeError:  # As in `feedline data head ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
