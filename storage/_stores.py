"""Connects to a store through fsspec, and decides which of its failures are worth another try."""

import errno
import logging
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

# As many as aiohttp keeps connections by default.
REQUESTS_AT_ONCE = 100

_SILENCE_SECONDS = 60

# These drivers do their own retries, for up to half a minute.
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}


class IncompleteError(ConnectionError):
    """Fewer bytes arrived than were asked for, and the driver did not notice."""


def connect(url: str) -> tuple[Any, str]:
    """Returns fsspec's file system for `url`, and the path within it."""
    if re.search(r"[/?]hidden-[0-9a-f]{12}(@|$)", real := with_credentials(url)):
        raise core.ArgumentError(
            f"The credentials of {url} were lost when it was turned into plain text. Pass the "
            "original URL, or the very object that feedline returned."
        )
    fsspec, driver = core.require("fsspec", f"Reading {url}"), _driver(url)
    module: Any = driver and core.require(driver, f"Reading {url}")
    options = {**fsspec.config.conf.get(_scheme(url), {}), **options_of(url)}
    if is_http(url):
        # A transfer may take as long as it makes progress, where aiohttp would stop it at 5 minutes.
        aiohttp = core.require("aiohttp", f"Reading {url}")
        timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        shared = fsspec.config.conf.get("http", {}).get("client_kwargs", {})
        options["client_kwargs"] = {
            "timeout": timeout,
            **shared,
            **options.get("client_kwargs", {}),
        }
        options.pop("anon", None)
        logging.getLogger("fsspec.http").addFilter(_redact_log)
    elif driver == "s3fs":
        pool = {"max_pool_connections": REQUESTS_AT_ONCE}
        options["config_kwargs"] = pool | options.get("config_kwargs", {})
    elif driver == "gcsfs" and options.pop("anon", False):
        options["token"] = "anon"
    try:
        if driver == "gcsfs" and "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
            # The default class also opens a gRPC channel, after which a forked child hangs or crashes.
            store, path = module.core.GCSFileSystem(**options), real.partition("://")[2]
        else:
            store, path = fsspec.core.url_to_fs(real, **options)
    except ImportError as error:
        raise core.MissingDependencyError(f"Cannot read {url}: {error}") from error
    except (TypeError, ValueError) as error:
        _raise_alone(core.ArgumentError(f"Cannot read {url}: {_reason(url, error)}."))
    store.invalidate_cache()  # A remembered listing would hide a changed file.
    return store, path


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
    # fsspec reports any failure of a web server as a missing file.
    hidden = isinstance(error, FileNotFoundError) and is_http(str(error)) and error.__cause__
    cause = hidden or error
    status = getattr(cause, "status", None) or getattr(cause, "code", None)
    status = status or getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, FileNotFoundError) or status in (404, 410):
        _raise_alone(FileNotFoundError(errno.ENOENT, "No such file or directory"))
    name, reason = type(cause).__name__, _reason(url, cause)
    refused = isinstance(cause, PermissionError) or status in (401, 403) or "Credentials" in name
    if refused or reason.startswith("Forbidden"):  # gcsfs has only this word for a 403.
        advice = "Pass credentials in storage_options"
        advice += "" if is_http(url) else ", or set anon=True in them if the data is public"
        _raise_alone(PermissionError(errno.EACCES, f"access was refused ({reason}). {advice}"))
    if _driver(url) and not isinstance(error, IncompleteError):
        _raise_alone(OSError(f"{_driver(url)} gave up with {name}: {reason}"))
    if (seconds := next(waits, None)) is None:
        tries = len(RETRY_SECONDS) + 1
        _raise_alone(OSError(f"{tries} tries failed, the last with {name}: {reason}"))
    time.sleep(seconds)


def _reason(url: str, error: BaseException) -> str:
    """Returns a driver's message without credentials, even those of a URL that it was redirected to."""
    return " ".join(core.redacted(str(error).replace(with_credentials(url), url)).split())[:300]


def _raise_alone(error: Exception) -> NoReturn:
    """Raises an error that is not chained to the driver's, which holds the request's URL and headers."""
    try:
        raise error from None
    finally:
        error.__context__ = None


def _redact_log(record: logging.LogRecord) -> bool:
    """Takes credentials out of fsspec's log, which has the URL of each request."""
    failure = repr(str(record.exc_info[1])) if record.exc_info else ""
    record.msg = core.redacted(record.getMessage() + failure)
    record.args = record.exc_info = None
    return True


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def _driver(url: str) -> str | None:
    return _DRIVERS.get(_scheme(url))
