"""Atomic writes: a file appears complete under its name, or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def partial_name(path: str) -> str:
    """Returns a fresh name beside `path`, hidden so that no pattern matches it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")


def publish(partial: str, path: str) -> None:
    """Flushes and renames a finished file, so that a power cut leaves the old or the new one."""
    prepare(partial, path)
    os.replace(partial, path)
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
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no fsync.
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
    partial = partial_name(path)
    try:
        with open(partial, "xb") as file:
            yield file
        (publish if durable else os.replace)(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
