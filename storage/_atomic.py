"""Atomic writes: a file appears complete under its name, or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from feedline import core
from feedline.storage import _mounts


def temporary_name(path: str, cleanup: contextlib.ExitStack) -> str:
    """Returns a name under which to make `path`, and has `cleanup` remove it.

    It is beside `path`, or in the system's temporary folder if `path` is on a mount that lacks something.
    """
    _mounts.check_replaceable(path := os.path.abspath(path))
    partial = doomed = _mounts.partial_name(path)
    if _mounts.lacks(os.path.dirname(path)):
        import tempfile  # Slow to import, and seldom needed.

        doomed = tempfile.mkdtemp(prefix="feedline-")
        partial = os.path.join(doomed, os.path.basename(path))
    cleanup.callback(_mounts.remove, doomed)
    return partial


@contextlib.contextmanager
def keeping(made: Iterable[str], path: str, cleanup: contextlib.ExitStack | None) -> Iterator[None]:
    """Cancels `cleanup` if finished work fails to take its name, and says where that work is."""
    try:
        with core.storage_errors("write", path):
            yield
    except BaseException as error:
        if cleanup and (left := [*filter(os.path.lexists, made)]):
            cleanup.pop_all()
            if isinstance(error, core.StorageError):
                error.args = (f"{error} What was written is kept in {', '.join(left)}.",)
        raise


def publish(partial: str, path: str, cleanup: contextlib.ExitStack | None = None) -> None:
    """Flushes and renames a finished file, so that a power cut leaves the old or the new one."""
    prepare(partial, path)
    with keeping([partial], path, cleanup):
        _mounts.move(partial, path)
    flush_folder(os.path.dirname(path) or ".")


def prepare(partial: str, path: str) -> None:
    """Flushes what is to replace `path`, and keeps it from everyone who has no access to `path`."""
    with contextlib.suppress(OSError):
        os.chmod(partial, os.stat(partial).st_mode & (os.stat(path).st_mode | 0o7700))
    flush(partial)


def flush_folder(folder: str) -> None:
    """Waits until the renames in a folder are on the disk."""
    with contextlib.suppress(PermissionError):  # A folder may allow writing and not reading.
        flush(folder)


def flush(path: str) -> None:
    """Waits until a file or a folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # There is no fsync.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def atomic_write(path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Opens a temporary file, and renames it to `path` if the block ends without an error.

    Args:
        path: The final name.
        durable: Whether to flush to the disk first. The cache does not, since it validates what it
            reads.
    """
    with contextlib.ExitStack() as cleanup:
        with open(partial := temporary_name(path, cleanup), "xb") as file:
            yield file
        if durable:
            publish(partial, os.path.abspath(path), cleanup)
        else:
            os.replace(partial, path)
