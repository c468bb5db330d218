"""Turns the ways in which people name shards into a list of files."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from feedline import storage
from feedline.storage import Path

Patterns: TypeAlias = Path | Iterable[Path]

# What lies beside shards and holds no TFRecords. Any other file counts, so that a shard is never
# left out for being damaged.
_SIDECAR = re.compile(
    r"""(
        \..* | _SUCCESS | (README|LICEN[CS]E|NOTICE)(\..*)? | Thumbs\.db | desktop\.ini
        | .*\.(jsonl?|txt|md|[ct]sv|ya?ml|pb|pbtxt|log|html|png|jpe?g|py|sh|tmp)
        | .*\.(crc|md5|sha256|index|idx|tfindex|subwords|tokens)
        | .*\.(array_record|parquet|riegeli)(-\d+-of-\d+)? | .*_index\.json
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def expand(patterns: Patterns, *, storage_options: storage.Options = None) -> list[str]:
    """Returns the files that `patterns` name, in the order given and sorted within each pattern.

    Args:
        patterns: One or a list of: a file; a folder, for the shards directly in it; a glob, where
            `**` descends; `name@100` or `name@*`, for `name-00000-of-00100` and the rest; or
            several of these joined by commas. The name of something that exists is taken as is.
            Each may be a URL.
        storage_options: For URLs: fsspec's options, such as credentials or `anon=True`. The results
            keep them when they are passed to another function of feedline.

    Raises:
        NotFoundError: A pattern matches nothing, or a numbered shard is missing.
    """
    return storage.expand(patterns, _may_be_shard, "record files", storage_options=storage_options)


def _may_be_shard(path: str) -> bool:
    return not _SIDECAR.fullmatch(os.path.basename(path))
