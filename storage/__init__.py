"""File access for feedline's other components: paths and URLs, the cache, atomic writes, and CSV text."""

from feedline.storage import spreadsheets
from feedline.storage._atomic import PARTIAL_SUFFIX, atomic_write, flush, partial_name, publish
from feedline.storage._cache import Cache
from feedline.storage._csv import CsvFile, CsvOptions
from feedline.storage._locks import locked
from feedline.storage._memory import room_for_files
from feedline.storage._paths import (
    Stamp,
    absolute,
    glob,
    identity,
    kind,
    list_folder,
    list_sizes,
    local_path,
    opened,
    read_bytes,
    written,
)
from feedline.storage._patterns import expand
from feedline.storage._ranges import Range, RangeReader
from feedline.storage._replace import finish_replacing, replacing
from feedline.storage._snapshot import Snapshot
from feedline.storage._text import as_text, decode_text
from feedline.storage._urls import (
    Options,
    Path,
    base_name,
    is_url,
    join,
    like,
    parent,
    revealed,
    spelled,
)

__all__: list[str] = []

# For feedline's other components. These are not in the reference.
__all__ += [
    "PARTIAL_SUFFIX",
    "Cache",
    "CsvFile",
    "CsvOptions",
    "Options",
    "Path",
    "Range",
    "RangeReader",
    "Snapshot",
    "Stamp",
    "absolute",
    "as_text",
    "atomic_write",
    "base_name",
    "decode_text",
    "expand",
    "finish_replacing",
    "flush",
    "glob",
    "identity",
    "is_url",
    "join",
    "kind",
    "like",
    "list_folder",
    "list_sizes",
    "local_path",
    "locked",
    "opened",
    "parent",
    "partial_name",
    "publish",
    "read_bytes",
    "replacing",
    "revealed",
    "room_for_files",
    "spelled",
    "spreadsheets",
    "written",
]
