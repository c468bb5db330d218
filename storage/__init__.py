"""Paths and URLs, the cache, atomic writes, and text files as people save them."""

from feedline.storage import spreadsheets
from feedline.storage._atomic import PARTIAL_SUFFIX, atomic_write, partial_name
from feedline.storage._cache import Cache
from feedline.storage._paths import (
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
    "PARTIAL_SUFFIX",
    "Cache",
    "Path",
    "Stamp",
    "absolute",
    "atomic_write",
    "glob",
    "identity",
    "is_url",
    "kind",
    "list_folder",
    "local_path",
    "opened",
    "partial_name",
    "read_bytes",
    "spelled",
    "spreadsheets",
]
