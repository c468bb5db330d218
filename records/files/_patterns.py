"""Turns the ways in which people name shards into a list of files."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from feedline import core, storage
from feedline.storage import Path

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
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    texts = [storage.spelled(pattern, storage_options) for pattern in patterns]
    parts = [
        storage.spelled(storage.like(text, part), storage_options)
        for text in texts
        for part in _parts(text)
    ]
    if not parts:
        raise core.ArgumentError(f"No file pattern was given: {patterns!r}.")
    return [storage.like(part, file) for part in parts for file in _expand_one(part)]


def _parts(text: str) -> list[str]:
    if storage.is_url(text):
        # A URL's query may hold commas of its own.
        parts = re.split(r",(?=\s*(?:\w+://|[/~]|$))", text)
    else:
        parts = [text] if os.path.lexists(text) or "," not in text else text.split(",")
    if len(parts) > 1:
        parts = [storage.spelled(part.strip()) for part in parts]
    return [part for part in parts if part]


def _expand_one(pattern: str) -> list[str]:
    if kind := storage.kind(pattern):
        return _in_folder(pattern) if kind == "folder" else [pattern]
    if sharded := _SHARDED.fullmatch(pattern):
        return _numbered(
            pattern,
            storage.like(pattern, sharded["stem"]),
            sharded["count"],
            sharded["suffix"] or "",
        )
    matches = storage.glob(pattern)
    files = [match for match, is_folder in matches.items() if not is_folder]
    if not files and matches:
        return [file for folder in matches for file in _in_folder(folder)]
    if not files:
        raise core.NotFoundError(f"No file matches {pattern}. {_what_is_beside(pattern)}")
    # `folder/*` takes in the metadata too, unless that is all it was aimed at.
    return [file for file in files if not _is_sidecar(file)] or files


def _is_sidecar(path: str) -> bool:
    return bool(_SIDECAR.fullmatch(os.path.basename(path)))


def _in_folder(folder: str) -> list[str]:
    entries = storage.list_folder(folder)
    files = [name for name, is_folder in entries.items() if not (is_folder or _is_sidecar(name))]
    if files:
        return [os.path.join(folder, name) for name in files]
    inner = [name for name, is_folder in entries.items() if is_folder]
    # Folders usually part training data from test data, so they are not mixed unasked.
    hint = f" Name one of its folders ({', '.join(inner[:10])}), or {folder}/** for all."
    raise core.NotFoundError(f"The folder {folder} holds no record files.{hint if inner else ''}")


def _numbered(pattern: str, stem: str, count: str, suffix: str) -> list[str]:
    folder, prefix = storage.parent(stem), os.path.basename(stem)
    names = _names_in(folder)
    if names is None and storage.is_url(stem) and count != "*":
        # A web server need not list its files. A missing one shows when it is read.
        return [f"{stem}-{index:05}-of-{int(count):05}{suffix}" for index in range(int(count))]
    numbering = re.compile(rf"{re.escape(prefix)}-(\d+)-of-(\d+){re.escape(suffix)}")
    sets: dict[int, dict[int, str]] = {}
    for name in names or []:
        if numbers := numbering.fullmatch(name):
            sets.setdefault(int(numbers[2]), {})[int(numbers[1])] = os.path.join(folder, name)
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


def _names_in(folder: str) -> list[str] | None:
    try:
        return list(storage.list_folder(folder or "."))
    except core.StorageError:
        return None


def _what_is_beside(path: str) -> str:
    folder, name = storage.parent(path), os.path.basename(path)
    names = _names_in(folder)
    return f"Check the folder {folder}." if names is None else core.did_you_mean(name, names)
