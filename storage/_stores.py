"""Connects to a store through fsspec, and decides which of its failures are worth another try."""

import errno
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from feedline import core
from feedline.storage._urls import is_http, options_of, with_credentials

_T = TypeVar("_T")

# The waits between attempts. An attempt that receives new bytes restarts the sequence.
RETRY_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)

# A store that says it is busy gets waits this many times as long, or those that it asks for.
BUSY = (429, 503)
_BUSY_FACTOR = 10
_LONGEST_WAIT_SECONDS = 600

# As many as aiohttp keeps connections by default.
REQUESTS_AT_ONCE = 100

_SILENCE_SECONDS = 60

# These drivers do their own retries, for up to half a minute.
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class IncompleteError(ConnectionError):
    """Fewer bytes arrived than were asked for, and the driver did not notice."""


class ForbiddenError(PermissionError):
    """The store answered 403, as some do for a file that does not exist."""


def connect(url: str, *, as_stored: bool = False) -> tuple[Any, str]:
    """Returns fsspec's file system for `url`, and the path within it.

    With `as_stored`, gcsfs does not undo a `Content-Encoding`, which it cannot do for a range.
    """
    if re.search(r"[/?]hidden-[0-9a-f]{12}(@|$)", real := with_credentials(url)):
        raise core.ArgumentError(
            f"The credentials of {url} were lost when it was turned into plain text. Pass the "
            "original URL, or the very object that feedline returned."
        )
    fsspec, driver = core.require("fsspec", f"Reading {url}"), _DRIVERS.get(scheme(url))
    module: Any = driver and core.require(driver, f"Reading {url}")
    options = {**fsspec.config.conf.get(scheme(url), {}), **options_of(url)}
    # Only if it is needed, since aiohttp then searches the environment in a thread for each request.
    session: dict[str, Any] = {"trust_env": any(map(os.environ.get, _PROXY_VARIABLES))}
    if is_http(url):
        # A transfer may take as long as it makes progress, where aiohttp would stop it at 5 minutes.
        aiohttp = core.require("aiohttp", f"Reading {url}")
        timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        session |= {"timeout": timeout, "requote_redirect_url": False}
        session |= fsspec.config.conf.get("http", {}).get("client_kwargs", {})
        options["client_kwargs"] = session | options.get("client_kwargs", {})
        options.pop("anon", None)
    elif driver == "s3fs":
        pool = {"max_pool_connections": REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | options.get("config_kwargs", {})
    elif driver == "gcsfs":
        session["auto_decompress"] = not as_stored
        options["session_kwargs"] = session | (options.get("session_kwargs") or {})
        options |= {"token": "anon"} if options.pop("anon", False) else {}
    try:
        if driver == "gcsfs" and "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
            # The default class also opens a gRPC channel, after which a forked child hangs or crashes.
            store, path = module.core.GCSFileSystem(**options), real.partition("://")[2]
        elif is_http(url):
            store, path = fsspec.filesystem("http", **options), real
        else:
            store, path = fsspec.core.url_to_fs(real, **options)
    except ImportError as error:
        raise core.MissingDependencyError(f"Cannot read {url}: {error}") from error
    except (TypeError, ValueError) as error:
        _raise_alone(core.ArgumentError(f"Cannot read {url}: {_reason(url, error)}."))
    # A remembered listing would hide a changed file.
    if scheme(url) == "hf":
        store.dircache.clear()  # It may still remember that a repository exists.
    else:
        store.invalidate_cache()
    return store, path


def exactly(store: Any) -> dict[str, Any]:
    """Returns the arguments with which a driver fetches a range and does not read ahead."""
    return {} if store.async_impl else {"cache_type": "none"}


def retrying(url: str, request: Callable[[], _T]) -> _T:
    """Returns `request()`, which is tried again where that may help."""
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            return request()
        except Exception as error:
            wait_or_raise(url, error, waits)


def wait_or_raise(url: str, error: Exception, waits: Iterator[float]) -> None:
    """Waits if another try may help, and otherwise raises the OSError that fits."""
    if isinstance(error, core.FeedlineError | MemoryError):
        raise error
    status, name, reason = status_of(error), type(error).__name__, _reason(url, error)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        _raise_alone(FileNotFoundError(errno.ENOENT, "No such file or directory"))
    # gcsfs has only this word for a 403.
    forbidden = (
        isinstance(error, PermissionError) or status == 403 or reason.startswith("Forbidden")
    )
    if forbidden or status == 401 or "Credentials" in name:
        advice = "Pass credentials in storage_options"
        advice += "" if is_http(url) else ", or set anon=True in them if the data is public"
        kind = ForbiddenError if forbidden else PermissionError
        _raise_alone(kind(errno.EACCES, f"access was refused ({reason}). {advice}"))
    slow_down = getattr(error, "errno", None) == errno.EBUSY  # s3fs gives up on it within seconds.
    driver = _DRIVERS.get(scheme(url))
    if driver and not (slow_down or isinstance(error, IncompleteError)):
        _raise_alone(OSError(f"{driver} gave up with {name}: {reason}"))
    if (seconds := next(waits, None)) is None:
        tries = len(RETRY_SECONDS) + 1
        _raise_alone(OSError(f"{tries} tries failed, the last with {name}: {reason}"))
    if (asked := wait_asked_by(error)) > _LONGEST_WAIT_SECONDS:
        _raise_alone(OSError(f"the server asks to try again in {asked:,.0f} seconds ({reason})"))
    time.sleep(max(asked, seconds * (_BUSY_FACTOR if slow_down or status in BUSY else 1)))


def status_of(error: Exception) -> Any:
    """Returns the HTTP status behind a driver's error, or None."""
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status or getattr(getattr(error, "response", None), "status_code", None)


def wait_asked_by(error: Exception) -> float:
    """Returns the seconds in an answer's `Retry-After`, or in its `RateLimit` as the Hub sends it."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    limit = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    asked = str(headers.get("Retry-After", limit[1] if limit else "")).strip()
    return float(asked) if asked.isdecimal() else max(0, seconds_until(asked))


def seconds_until(date: str | None) -> float:
    """Returns the time until the date in a header. If there is none, it lies infinitely far back."""
    import email.utils  # Slow to import.

    parts = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parts) - time.time() if parts else -math.inf


def scheme(url: str) -> str:
    """Returns what precedes the "://" of a URL."""
    return url.partition("://")[0].lower()


def _reason(url: str, error: BaseException) -> str:
    """Returns a driver's message without credentials, even those of a URL that it was redirected to."""
    return " ".join(core.redacted(str(error).replace(with_credentials(url), url)).split())[:300]


def _raise_alone(error: Exception) -> NoReturn:
    """Raises an error that is not chained to the driver's, which holds the request's URL and headers."""
    try:
        raise error from None
    finally:
        error.__context__ = None
