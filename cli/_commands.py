"""Adds groups and commands to the command line. A command returns its exit status."""

import argparse
import enum
from collections.abc import Callable
from typing import Any


class Status(enum.IntEnum):
    """The exit statuses."""

    FINE = 0
    FAILED = 1  # The check failed: damaged data, or a regression.
    UNUSABLE = 2  # Wrong usage, or input that cannot be used.
    DEVICE_FAILED = 3  # The device or the runtime failed.
    UNDECIDED = 4  # A benchmark comparison was inconclusive.


class Group:
    """Commands that share their first word, such as `feedline data`."""

    def __init__(self, groups: Any, name: str, summary: str) -> None:
        parser = groups.add_parser(name, help=summary, description=_sentence(summary))
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        self, name: str, run: Callable[[argparse.Namespace], Status], summary: str
    ) -> argparse.ArgumentParser:
        """Adds a command, and returns its parser."""
        parser: argparse.ArgumentParser = self._commands.add_parser(
            name, help=summary, description=_sentence(summary)
        )
        parser.set_defaults(run=run)
        return parser


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."
