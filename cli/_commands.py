"""Adds groups and commands to the command line."""

import argparse
from collections.abc import Callable
from typing import Any

from feedline.cli._status import Status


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
