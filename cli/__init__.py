"""The `feedline` command: parsing and printing only."""

from feedline.cli._main import main

__all__ = ["main"]
