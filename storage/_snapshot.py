"""Detects that a file changed after a source was created."""

import contextlib
import io
import os
import stat
import zlib
from collections.abc import Sequence
from typing import Any, cast

from feedline import core
from feedline.storage._paths import Stamp, opened
from feedline.storage._stores import REQUESTS_AT_ONCE
from feedline.storage._urls import is_url

_SAMPLE_BYTES = 4096


class Snapshot:
    """The sizes and times of some files at one moment. It is thread-safe and picklable.

    Each URL costs a request, so URLs are not queried until the first of them is checked. When it is
    unpickled on another machine, it takes a new snapshot of the local files, since each machine may
    have its own copies.

    If only a file's ctime has changed, that may be a `chmod`, a link, or a copy that kept the size and
    the time. To tell, it keeps a sample of the first file's bytes. Reading all files would be slow.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._look([path for path in paths if not is_url(path)])
        self._remote: dict[str, Stamp] | None = None
        self._lock = core.ForkSafeLock()

    def __getstate__(self) -> dict[str, Any]:
        self._remote_stamps()  # So that all copies agree.
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._machine != os.uname().nodename:
            self._look([*self._local])

    def _look(self, paths: list[str]) -> None:
        self._machine = os.uname().nodename
        self._local = {path: _status(path) for path in paths}
        self._witness = next((path for path in paths if self._local[path]), None)
        self._sample = self._witness and _ends_of(self._witness)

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
            changed = self._has_changed(path, may_grow)
        if changed:
            raise core.FileChangedError(
                f"{path} has changed since it was opened. Wait until it is completely written, "
                "and open it again."
            )

    def _has_changed(self, path: str, may_grow: bool) -> bool:
        old, new = self._local[path], _status(path)
        if not (old and new) or (
            may_grow and new.st_size > old.st_size and new.st_ino == old.st_ino
        ):
            return False
        if (old.st_size, old.st_mtime_ns) != (new.st_size, new.st_mtime_ns):
            return True
        if old.st_ctime_ns == new.st_ctime_ns:
            return False
        if old.st_ino != new.st_ino or self.is_overwritten():
            return True
        self._local[path] = new
        return False

    def is_overwritten(self) -> bool:
        """Whether the first file has other bytes at its start or at its old end."""
        sample = self._witness and self._sample and _ends_of(self._witness, self._sample[0])
        return bool(sample) and sample != self._sample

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


def _ends_of(path: str, size: int | None = None) -> tuple[int, int] | None:
    """Returns a file's size, and a checksum of the first and last bytes within it."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END) if size is None else size
        count = min(size, _SAMPLE_BYTES)
        return size, zlib.crc32(
            b"".join(os.pread(file.fileno(), count, at) for at in (0, size - count))
        )
    return None
