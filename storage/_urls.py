"""URLs, and what goes with one: its options and its credentials.

The text of a URL has placeholders where its credentials were. So it is safe to print, to store and to
use as a key, anywhere. Only the request itself gets the real URL.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from feedline import core

Path: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None
"""Keyword arguments for fsspec's driver, such as credentials. `anon=True` works for any bucket."""

_URL = re.compile(r"[a-z][\w+.-]*(::[\w+.-]+)*://", re.IGNORECASE)

# The fields by which S3, Google Cloud, CloudFront and Azure sign a URL. Any other field may choose the
# content, and so may one that is only called a token.
_SIGNATURE = re.compile(r"((x-amz-|x-goog-)?signature|sig)=", re.IGNORECASE)
_PART_OF_SIGNING = re.compile(
    r"""(
        x-(amz|goog)-(algorithm|credential|date|expires|signedheaders|security-token|signature)
        | signature | expires | policy | key-pair-id | keyname | awsaccesskeyid | googleaccessid
        | sig | s[eiprstv] | sip | spr | srt | sk(oid|tid|[estv])
    )=""",
    re.VERBOSE | re.IGNORECASE,
)


class _Access(NamedTuple):
    options: dict[str, Any]
    secrets: dict[str, str]
    token: str


class _Url(str):
    """A URL that keeps its access when it is passed on or pickled."""

    __slots__ = ("access",)
    access: _Access


# For a URL that was never given to `as_path`.
_PLAIN = _Access({}, {}, os.urandom(8).hex())


def is_url(path: str) -> bool:
    """Whether `path`, as `as_path` returns it, is read through fsspec."""
    return bool(_URL.match(path))


def is_http(url: str) -> bool:
    """Whether `url` is on a plain web server, which may not list its folders."""
    return url.lower().startswith(("http://", "https://"))


def options_of(path: object) -> dict[str, Any]:
    """Returns the storage options that `as_path` attached to a URL."""
    return _access_of(path).options


def token_of(url: str) -> str:
    """Returns a token that is new each time that a URL is given to `as_path`, and so for each new source."""
    return _access_of(url).token


def with_credentials(url: str) -> str:
    """Returns a URL with its credentials, for a request. Never print it."""
    text = str(url)
    for placeholder, secret in _access_of(url).secrets.items():
        text = text.replace(placeholder, secret)
    return text


def as_path(path: Path | bytes, storage_options: Options = None) -> str:
    """Returns a path or a URL as text, with `~` and `file://` resolved.

    A URL keeps its `storage_options` and its credentials through every function here, but not through
    those of `str`.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise core.ArgumentTypeError(f"A path must be a str or a pathlib.Path, not {path!r}.")
    if not isinstance(storage_options, Mapping | None):
        raise core.ArgumentTypeError(
            f"storage_options is a dict, such as {{'anon': True}}, not a "
            f"{type(storage_options).__name__}."
        )
    text = os.path.expanduser(os.fsdecode(path).removeprefix("file://"))
    if text.split("/")[0] == "~":
        raise core.NotFoundError(
            f"Cannot find {text}, because this user has no home folder. Set HOME, or give another path."
        )
    if not is_url(text):
        return text
    known = _access_of(path)
    options = dict(known.options or storage_options or {})
    return _url(text, _Access(options, known.secrets, os.urandom(8).hex()))


def with_access_of(original: str, path: str) -> str:
    """Returns `path`, with the storage options and the credentials of `original`."""
    return _url(path, _access_of(original)) if is_url(path) else path


def join(folder: str, *names: str) -> str:
    """Returns the path of something in a folder. It keeps the folder's query, which may be a token."""
    bare = without_query(folder)
    return with_access_of(folder, os.path.join(bare, *names) + folder[len(bare) :])


def parent(path: str) -> str:
    """Returns the folder that holds `path`, with the same query."""
    bare = without_query(path)
    return with_access_of(path, os.path.dirname(bare) + path[len(bare) :])


def identity(path: str) -> bytes:
    """Returns the same bytes for every name of one file, and for every signature of one URL."""
    if not is_url(path):
        return os.fsencode(os.path.realpath(path))
    fields = _access_of(path).secrets.get(path.rpartition("?")[2], "").split("&")
    if any(map(_SIGNATURE.match, fields)):
        others = [field for field in fields if not _PART_OF_SIGNING.match(field)]
        path = without_query(path) + (f"?{core.digest(others)}" if others else "")
    return os.fsencode(path)


def base_name(path: str) -> str:
    """Returns the name of a file, without its folder or a URL's query."""
    return os.path.basename(without_query(path))


def without_query(path: str) -> str:
    """Returns a path as it is, and a URL less its query."""
    return re.sub(r"\?hidden-\w+$", "", path) if is_url(path) else path


def _access_of(path: object) -> _Access:
    return path.access if isinstance(path, _Url) else _PLAIN


def _url(text: str, access: _Access) -> str:
    text, secrets = core.without_secrets(text)
    url = _Url(text)
    url.access = access._replace(secrets=access.secrets | secrets) if secrets else access
    return url
