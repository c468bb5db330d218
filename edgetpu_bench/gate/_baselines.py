"""Finds and opens a baseline: a run's JSON file, or a CSV file of Coral's benchmark scripts."""

import os
import pathlib
import re

from feedline import core
from feedline.edgetpu_bench._results import Run
from feedline.edgetpu_bench._settings import Path
from feedline.edgetpu_bench.gate._reference import Reference, parse_reference
from feedline.edgetpu_bench.reports._stored import parse_run

_FAMILIES = ("basic_engine", "inference")


def load_baseline(path: Path, encoding: str | None = None) -> Run | Reference:
    """Reads a baseline file of either kind.

    Args:
        path: A run's JSON file, or a CSV file of Coral's benchmark scripts. The kind is detected
            from the content, unless the name ends in `.json`.
        encoding: The encoding of a CSV file, such as `"cp1252"` or `"utf-16"`. By default UTF-8.

    Returns:
        A `Run` for a JSON file, or a `Reference` for a CSV file.

    Raises:
        DataError: If the file is damaged, or is of neither kind.
    """
    name = os.fspath(path)
    with core.storage_errors("read", name), open(name, "rb") as file:
        content = file.read()
    # JSON's own reader tells UTF-8 from UTF-16, in which PowerShell saves it.
    if re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{\[]", content) or name.lower().endswith(".json"):
        return parse_run(name, content)
    return parse_reference(name, content, encoding)


def for_machine(path: Path, machine: str) -> Path:
    """Returns this machine's baseline file if `path` is a folder, and otherwise `path` itself."""
    if not os.path.isdir(path):
        return path
    folder = pathlib.Path(path)
    wanted = [f"{family}_reference_{machine}.csv" for family in _FAMILIES] + [f"{machine}.json"]
    for name in wanted:
        if found := [*folder.glob(name), *sorted(folder.glob(f"*/{name}"))]:
            return found[0]
    others = sorted(
        each.name for family in _FAMILIES for each in folder.glob(f"{family}_reference_*.csv")
    )
    raise core.NotFoundError(
        f"{path} has no reference for this machine, which would be {' or '.join(wanted)}. "
        f"It has: {', '.join(others) or 'none'}. Name a file, or make one with --json."
    )
