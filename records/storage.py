"""Keeps released names of `feedline.storage` importable from this module."""

from feedline.storage import (
    Path,
    Stamp,
    absolute,
    glob,
    identity,
    is_url,
    kind,
    list_folder,
    local_path,
    opened,
    read_bytes,
    spelled,
)

__all__ = [
    "Path",
    "Stamp",
    "absolute",
    "glob",
    "identity",
    "is_url",
    "kind",
    "list_folder",
    "local_path",
    "opened",
    "read_bytes",
    "spelled",
]
