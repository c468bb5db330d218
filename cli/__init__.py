"""The `feedline` command. It parses arguments and prints results, and the other components do the work."""

from feedline.cli._main import main

__all__ = ["main"]
