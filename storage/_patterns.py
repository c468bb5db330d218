"""Expands folders, globs and shard patterns into a list of files."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from feedline import core
from feedline.storage._paths import glob, kind, list_folder
from feedline.storage._replace import finish_replacing
from feedline.storage._urls import (
    Options,
    Path,
    as_path,
    base_name,
    is_url,
    join,
    parent,
    with_access_of,
    with_credentials,
    without_query,
)

_SHARDED = re.compile(r"(?P<stem>.+)@(?P<count>\d+|\*)(?P<suffix>\.[^/]*)?")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_GLOB = re.compile(r"[*?[]")


def expand(
    patterns: Path | Iterable[Path],
    counts: Callable[[str], bool],
    what: str,
    *,
    storage_options: Options = None,
) -> list[str]:
    """Returns the files that match `patterns`, which take the forms that `records.expand` describes.

    Args:
        patterns: Files, folders, globs or sets of shards.
        counts: Returns whether to include a file that was found in a folder or by a glob.
        what: The kind of file that is wanted, for error messages.
        storage_options: Options for the fsspec driver of a URL.
    """
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    texts = [as_path(pattern, storage_options) for pattern in patterns]
    parts = [
        as_path(with_access_of(text, part), storage_options)
        for text in texts
        for part in _parts(text)
    ]
    if not parts:
        raise core.ArgumentError(f"No file pattern was given: {patterns!r}.")
    _finish_writes(parts)
    while True:
        files = [
            with_access_of(part, file) for part in parts for file in _expand_one(part, counts, what)
        ]
        if not _finish_writes(files):
            return files


def _finish_writes(paths: list[str]) -> bool:
    folders = {os.path.dirname(path) or "." for path in paths if not is_url(path)}
    return sum(map(finish_replacing, folders)) > 0


def _parts(text: str) -> list[str]:
    if is_url(text):
        # A URL's query may hold commas of its own.
        parts = re.split(r",(?=\s*(?:\w+://|[/~]|$))", with_credentials(text))
    else:
        parts = [text] if os.path.lexists(text) else re.split(r",(?![^{]*\})", text)
    if len(parts) > 1:
        parts = [part.strip() for part in parts]
    return [part for part in parts if part]


def _expand_one(pattern: str, counts: Callable[[str], bool], what: str) -> list[str]:
    bare = without_query(pattern)
    sharded, braced = _SHARDED.fullmatch(bare), _BRACES.search(bare)
    if found := kind(pattern, certain=not (sharded or braced or _GLOB.search(bare))):
        return _in_folder(pattern, counts, what) if found == "folder" else [pattern]
    if braced:
        return _braced(pattern, counts, what)
    if sharded:
        return _numbered(pattern, *sharded.groups(""))
    matches = glob(pattern) if _GLOB.search(bare) else {}
    files = [match for match, is_folder in matches.items() if not is_folder]
    if not files and matches:
        return [file for folder in matches for file in _in_folder(folder, counts, what)]
    if not files:
        raise core.NotFoundError(f"No file matches {pattern}. {_what_is_beside(pattern)}")
    # `folder/*` matches metadata files too. Drop those, unless nothing else matched.
    return [*filter(counts, files)] or files


def _braced(pattern: str, counts: Callable[[str], bool], what: str) -> list[str]:
    files, listing = [], functools.cache(_names_in)
    for text in dict.fromkeys(_spellings(bare := without_query(pattern))):
        path = with_access_of(pattern, text + pattern[len(bare) :])
        # One listing serves all the files of a folder. Without one, a missing file is reported when read.
        is_plain = is_url(text) and not (_GLOB.search(text) or _SHARDED.fullmatch(text))
        names = listing(parent(path)) if is_plain else None
        if is_plain and (not names or names.get(base_name(path)) is False):
            files.append(path)
        else:
            files += _expand_one(path, counts, what)
    return files


def _spellings(text: str) -> Iterator[str]:
    """Expands `{a,b}` and `{08..10}`, as a shell does."""
    if not (braces := _BRACES.search(text)):
        yield text
        return
    first, last, listed = braces.groups()
    if listed:
        choices = listed.split(",")
    else:
        padded = any(bound != str(int(bound)) for bound in (first, last))
        width, step = max(len(first), len(last)) * padded, 1 if int(first) <= int(last) else -1
        choices = [str(n).zfill(width) for n in range(int(first), int(last) + step, step)]
    for choice in choices:
        yield from _spellings(text[: braces.start()] + choice + text[braces.end() :])


def _in_folder(folder: str, counts: Callable[[str], bool], what: str) -> list[str]:
    entries = list_folder(folder)
    files = [name for name, is_folder in entries.items() if not is_folder and counts(name)]
    if files:
        return [join(folder, name) for name in files]
    inner = [name for name, is_folder in entries.items() if is_folder]
    # Subfolders often separate training data from test data, so they are never mixed implicitly.
    hint = (
        f" Name one of its subfolders ({', '.join(inner[:10])}), or use {join(folder, '**')} for all of "
        "them."
    )
    raise core.NotFoundError(f"The folder {folder} holds no {what}.{hint if inner else ''}")


def _numbered(pattern: str, stem: str, count: str, suffix: str) -> list[str]:
    folder, prefix = parent(pattern), os.path.basename(stem)
    names = _names_in(folder)
    if names is None and is_url(stem) and count == "*":
        names = list_folder(folder)  # It raises the reason.
    elif names is None and is_url(stem):
        # A web server may not list its files. A missing shard is then reported when it is read.
        total = int(count)
        return [join(folder, f"{prefix}-{n:05}-of-{total:05}{suffix}") for n in range(total)]
    numbering = re.compile(rf"{re.escape(prefix)}-(\d+)-of-(\d+){re.escape(suffix)}")
    sets: dict[int, dict[int, str]] = {}
    for name in names or []:
        if numbers := numbering.fullmatch(name):
            sets.setdefault(int(numbers[2]), {})[int(numbers[1])] = join(folder, name)
    if count == "*" and len(sets) > 1:
        raise core.ArgumentError(
            f"{pattern} is ambiguous: there are sets of {sorted(sets)} shards. Give the number."
        )
    total = min(sets, default=0) if count == "*" else int(count)
    if total not in sets or not total:
        raise core.NotFoundError(
            f"No file matches {pattern}. {_what_is_beside(join(folder, prefix))}"
        )
    for index in range(total):
        if index not in sets[total]:
            raise core.NotFoundError(
                f"{stem}-{index:05}-of-{total:05}{suffix} is missing: "
                f"{pattern} has {len(sets[total])} of its {total} shards."
            )
    return [sets[total][index] for index in range(total)]


def _names_in(folder: str) -> dict[str, bool] | None:
    try:
        return list_folder(folder or ".")
    except core.StorageError:
        return None


def _what_is_beside(path: str) -> str:
    folder, name = parent(path), base_name(path)
    names = _names_in(folder)
    return f"Check the folder {folder}." if names is None else core.did_you_mean(name, names)
