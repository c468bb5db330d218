"""The names of `feedline.storage` that were first released here."""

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
