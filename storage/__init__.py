"""Paths and URLs, the cache, atomic writes, and text files as people save them."""

from feedline.storage import spreadsheets
from feedline.storage._atomic import PARTIAL_SUFFIX, atomic_write, partial_name, publish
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
from feedline.storage._snapshot import Snapshot
from feedline.storage._text import decode_text

__all__ = [
    "PARTIAL_SUFFIX",
    "Cache",
    "Path",
    "Snapshot",
    "Stamp",
    "absolute",
    "atomic_write",
    "decode_text",
    "glob",
    "identity",
    "is_url",
    "kind",
    "list_folder",
    "local_path",
    "opened",
    "partial_name",
    "publish",
    "read_bytes",
    "spelled",
    "spreadsheets",
]
