"""Detects that a file changed after a source was created."""

import contextlib
import io
import os
import stat
from collections.abc import Sequence
from typing import Any, cast

from feedline import core
from feedline.storage._paths import Stamp, opened
from feedline.storage._stores import REQUESTS_AT_ONCE
from feedline.storage._urls import is_url


class Snapshot:
    """The sizes and times of some files at one moment. It is thread-safe and picklable.

    Each URL costs a request, so URLs are not queried until the first of them is checked. When it is
    unpickled on another machine, it takes a new snapshot of the local files, since each machine may
    have its own copies.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._machine = os.uname().nodename
        self._local = {path: _status(path) for path in paths if not is_url(path)}
        self._remote: dict[str, Stamp] | None = None
        self._lock = core.ForkSafeLock()

    def __getstate__(self) -> dict[str, Any]:
        self._remote_stamps()  # So that all copies agree.
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._machine != os.uname().nodename:
            self._machine = os.uname().nodename
            self._local = {path: _status(path) for path in self._local}

    def check(self, path: str, stamp: Stamp | None = None, *, may_grow: bool = False) -> None:
        """Raises FileChangedError if the file has changed. Call it after reading the file.

        Args:
            path: One of the files. A deleted file passes, since no new data can have been read from
                it.
            stamp: For a URL, its stamp at the time of the read. Passing it saves a request.
            may_grow: Whether a local file may have been appended to.
        """
        if is_url(path):
            before = self._remote_stamps().get(path)
            changed = before is not None and before != (stamp or Stamp.of(path))
        else:
            old, new = self._local[path], _status(path)
            changed = old is not None and new is not None and _differ(old, new, may_grow)
        if changed:
            raise core.FileChangedError(
                f"{path} has changed since it was opened. Wait until it is completely written, "
                "and open it again."
            )

    def stamp(self, path: str) -> Stamp:
        """Returns a local file's current stamp, or a URL's stamp from the snapshot, which saves a request."""
        with core.storage_errors("read", path):
            return (self._remote_stamps().get(path) if is_url(path) else None) or Stamp.of(path)

    def revision(self, path: str) -> tuple[int | str, ...]:
        """Returns values that change when a file does. If its server reports no version, the file is read."""
        import hashlib  # It loads OpenSSL, which takes a while.

        if (stamp := self.stamp(path)).shows_changes:
            return tuple(stamp)
        with opened(path) as (file, _):
            return (hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest(),)

    def _remote_stamps(self) -> dict[str, Stamp]:
        with self._lock:
            if self._remote is None:
                stamps = {}

                def ask(url: str) -> None:
                    with contextlib.suppress(OSError):  # Reading this URL raises the error again.
                        stamps[url] = Stamp.of(url)

                core.in_threads(ask, [*filter(is_url, self._paths)], REQUESTS_AT_ONCE)
                self._remote = stamps
            return self._remote


def _status(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _differ(old: os.stat_result, new: os.stat_result, may_grow: bool) -> bool:
    if may_grow and new.st_size > old.st_size and new.st_ino == old.st_ino:
        return False
    if (old.st_size, old.st_mtime_ns) != (new.st_size, new.st_mtime_ns):
        return True
    # A copy can keep the size and the time, but not ctime. chmod, chown and ln change that too.
    access = [(each.st_mode, each.st_uid, each.st_gid, each.st_nlink) for each in (old, new)]
    return old.st_ctime_ns != new.st_ctime_ns and access[0] == access[1]
