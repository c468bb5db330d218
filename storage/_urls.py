"""URLs, and the options that go with one."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from feedline import core

Path: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None
"""Keyword arguments for fsspec's driver, such as credentials. `anon=True` works for any bucket."""

_URL = re.compile(r"[a-z][\w+.-]*(::[\w+.-]+)*://", re.IGNORECASE)


class _Url(str):
    """A URL that keeps its storage options when it is passed on or pickled. The options are never printed."""

    options: dict[str, Any]

    def __new__(cls, text: str, options: Options = None) -> Self:
        url = super().__new__(cls, text)
        url.options = dict(options or {})
        return url


def is_url(path: str) -> bool:
    """Whether `path`, as `spelled` returns it, is read through fsspec."""
    return bool(_URL.match(path))


def is_http(url: str) -> bool:
    """Whether `url` is on a plain web server, which may not list its folders."""
    return url.lower().startswith(("http://", "https://"))


def options_of(path: object) -> dict[str, Any]:
    """Returns the storage options that `spelled` attached to a URL."""
    return path.options if isinstance(path, _Url) else {}


def spelled(path: Path | bytes, storage_options: Options = None) -> str:
    """Returns a path or a URL as text, with `~` and `file://` resolved.

    A URL keeps its `storage_options` through every function here, but not through those of `str`.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise core.ArgumentTypeError(f"A path must be a str or a pathlib.Path, not {path!r}.")
    if not isinstance(storage_options, Mapping | None):
        raise core.ArgumentTypeError(
            f"storage_options is a dict, such as {{'anon': True}}, not a "
            f"{type(storage_options).__name__}."
        )
    text = os.path.expanduser(os.fsdecode(path).removeprefix("file://"))
    options = options_of(path) or storage_options
    return _Url(text, options) if options and is_url(text) else text


def like(original: str, path: str) -> str:
    """Returns `path`, with the storage options of `original`."""
    options = options_of(original)
    return _Url(path, options) if options and is_url(path) else path


def join(folder: str, *names: str) -> str:
    """Returns the path of something in a folder."""
    return like(folder, os.path.join(folder, *names))


def parent(path: str) -> str:
    """Returns the folder that holds `path`."""
    return like(path, os.path.dirname(path))
