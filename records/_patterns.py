"""Turns the ways in which people name shards into a list of files."""

import glob
import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from feedline import core

Path: TypeAlias = str | os.PathLike[str]
Patterns: TypeAlias = Path | Iterable[Path]

_SHARDED = re.compile(r"(?P<stem>.+)@(?P<count>\d+|\*)(?P<suffix>\.[^/]*)?")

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


def expand(patterns: Patterns) -> list[str]:
    """Returns the files that `patterns` name, in the order given and sorted within each pattern.

    Args:
        patterns: One or a list of: a file; a folder, for the shards directly in it; a glob, where
            `**` descends; `name@100` or `name@*`, for `name-00000-of-00100` and the rest; or
            several of these joined by commas. The name of something that exists is taken as is.

    Raises:
        NotFoundError: A pattern matches nothing, or a numbered shard is missing.
    """
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    files = []
    for pattern in patterns:
        if not isinstance(pattern, str | bytes | os.PathLike):
            raise core.ArgumentTypeError(f"A file pattern must be a path, not {pattern!r}.")
        text = os.fsdecode(pattern)
        whole = os.path.lexists(os.path.expanduser(text)) or "," not in text
        parts = [text] if whole else [part.strip() for part in text.split(",")]
        for part in filter(None, parts):
            files += _expand_one(os.path.expanduser(part))
    if not files:
        raise core.ArgumentError(f"No file pattern was given: {patterns!r}.")
    return files


def _expand_one(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        return _in_folder(pattern)
    if os.path.exists(pattern):
        return [pattern]
    if sharded := _SHARDED.fullmatch(pattern):
        return _numbered(pattern, sharded["stem"], sharded["count"], sharded["suffix"] or "")
    matches = sorted(glob.glob(pattern, recursive=True))
    if not matches:
        # The folder's own name may hold brackets.
        folder, name = os.path.split(pattern)
        matches = sorted(glob.glob(os.path.join(glob.escape(folder), name)))
    files = [match for match in matches if not os.path.isdir(match)]
    if not files and matches:
        return [file for folder in matches for file in _in_folder(folder)]
    if not files:
        raise core.NotFoundError(f"No file matches {pattern}. {_what_is_beside(pattern)}")
    # `folder/*` takes in the metadata too, unless that is all it was aimed at.
    return [file for file in files if not _is_sidecar(file)] or files


def _is_sidecar(path: str) -> bool:
    return bool(_SIDECAR.fullmatch(os.path.basename(path)))


def _in_folder(folder: str) -> list[str]:
    with core.storage_errors("list", folder):
        entries = sorted(os.path.join(folder, name) for name in os.listdir(folder))
    files = [path for path in entries if not _is_sidecar(path) and not os.path.isdir(path)]
    if files:
        return files
    inner = [os.path.basename(path) for path in entries if os.path.isdir(path)]
    # Folders usually part training data from test data, so they are not mixed unasked.
    hint = f" Name one of its folders ({', '.join(inner[:10])}), or {folder}/** for all."
    raise core.NotFoundError(f"The folder {folder} holds no record files.{hint if inner else ''}")


def _numbered(pattern: str, stem: str, count: str, suffix: str) -> list[str]:
    found = glob.glob(f"{glob.escape(stem)}-[0-9]*-of-[0-9]*{glob.escape(suffix)}")
    numbering = re.compile(rf"-(\d+)-of-(\d+){re.escape(suffix)}")
    sets: dict[int, dict[int, str]] = {}
    for path in found:
        if numbers := numbering.fullmatch(path, len(stem)):
            sets.setdefault(int(numbers[2]), {})[int(numbers[1])] = path
    if count == "*" and len(sets) > 1:
        raise core.ArgumentError(
            f"{pattern} is ambiguous: there are sets of {sorted(sets)} shards. Give the number."
        )
    total = min(sets, default=0) if count == "*" else int(count)
    if total not in sets or not total:
        raise core.NotFoundError(f"No file matches {pattern}. {_what_is_beside(stem)}")
    for index in range(total):
        if index not in sets[total]:
            raise core.NotFoundError(
                f"{stem}-{index:05}-of-{total:05}{suffix} is missing: "
                f"{pattern} has {len(sets[total])} of its {total} shards."
            )
    return [sets[total][index] for index in range(total)]


def _what_is_beside(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        return core.did_you_mean(name, os.listdir(folder or "."))
    except OSError:
        return f"Check the folder {folder}."
