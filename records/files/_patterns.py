"""Expands folders, globs and shard patterns into a list of TFRecord files."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from feedline import storage
from feedline.storage import Path

Patterns: TypeAlias = Path | Iterable[Path]
"""One file pattern or a list of them, in the forms that `expand` describes."""

# Files that are often next to shards, and hold no records. Every other file is included, so that a
# shard is never left out because it is damaged.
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
    """Returns the files that match `patterns`, in the order given and sorted within each pattern.

    A pattern is a local path or a URL, in one of these forms:

    - A file.
    - A folder, which means the shards directly in it.
    - A glob, in which `**` matches subfolders.
    - `name@100` or `name@*`, which means `name-00000-of-00100` and the other shards of that set.
    - Any of these with braces, such as `part-{000..099}` or `{train,test}`.
    - Several of these, joined by commas.

    If a file or a folder with that exact name exists, the pattern is not interpreted further.
    Folders and globs leave out hidden files and metadata, such as `*.json`.

    Args:
        patterns: One pattern, or a list of them.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`. The returned URLs keep these options when you pass them to other feedline
            functions.

    Raises:
        NotFoundError: A pattern matches nothing, or a numbered shard is missing.
    """
    return storage.expand(patterns, may_be_shard, "record files", storage_options=storage_options)


def may_be_shard(path: str) -> bool:
    return not _SIDECAR.fullmatch(storage.base_name(path))
