"""Finds what a file system cannot do, as where a bucket is mounted, and moves files in spite of it.

gcsfuse renames files but not folders. mountpoint-s3 cannot change a file that it has written, and in most
buckets it renames nothing.
"""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Iterator

from feedline import core

PARTIAL_SUFFIX = ".partial"
RENAME, CHANGE = "rename a file", "change a file that it has written"

# gcsfuse gives EMFILE for a folder of more files than it may rename. mountpoint-s3 gives EBADF or EINVAL
# for a write that it does not take.
_REFUSALS = ("ENOSYS", "ENOTSUP", "EOPNOTSUPP", "EPERM", "EXDEV", "EMFILE", "EBADF", "EINVAL")

# Readers know a dataset's folder by the first of these, and a whole dataset or result by the others. So a
# folder's files are moved in this order, and removed in the opposite one.
_RANKS = {"features.json": -1, "dataset_info.json": 1, "feedline.json": 1}


def partial_name(path: str) -> str:
    """Returns a fresh name beside `path`, hidden so that no pattern matches it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")


@functools.lru_cache(256)
def lacks(folder: str) -> tuple[str, ...]:
    """Returns which of RENAME and CHANGE fail in an absolute folder, or where it is to be made."""
    if not os.path.exists(folder):
        return lacks(os.path.dirname(folder))
    first, second = (partial_name(os.path.join(folder, "probe")) for _ in range(2))
    missing = [RENAME, CHANGE]
    try:
        with open(first, "xb") as file:
            file.write(b"0")
        with _unless_refused():
            with open(first, "r+b") as file:
                file.write(b"1")
            missing.remove(CHANGE)
        if renamed(first, second):
            missing.remove(RENAME)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(first if RENAME in missing else second)
    return tuple(missing)


def require_abilities(folder: str, *abilities: str) -> None:
    """Raises StorageError unless a folder can be written, and has these abilities, or by default both."""
    with core.storage_errors("write", folder):
        missing = [each for each in lacks(folder) if each in abilities or not abilities]
    if missing:
        raise core.StorageError(
            f"Cannot write to {folder}: its file system cannot {missing[0]}, as is usual for a mounted "
            "bucket. Write to a disk, and copy the result there."
        )


def check_replaceable(path: str) -> None:
    """Raises StorageError unless a new file or folder can safely take this absolute name."""
    with core.storage_errors("write", path):
        can_rename = RENAME not in lacks(os.path.dirname(path))
    if not can_rename and os.path.lexists(path):
        raise core.StorageError(
            f"Cannot replace {path}: its file system cannot {RENAME}. Delete it, or choose another name."
        )


def renamed(old: str, new: str) -> bool:
    """Renames a file or a folder. Returns False if the file system does not do that."""
    with _unless_refused():
        os.replace(old, new)
        return True
    return False


def move(old: str, new: str) -> None:
    """Renames, or else copies, a file or a folder."""
    if renamed(old, new):
        return
    if os.path.isdir(old):
        os.makedirs(new, exist_ok=True)
        if os.listdir(new):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        for name in _in_order(old):
            move(os.path.join(old, name), os.path.join(new, name))
        return
    copy = new if RENAME in lacks(os.path.dirname(new)) else partial_name(new)
    os.makedirs(os.path.dirname(new), exist_ok=True)  # A bucket forgets an empty folder.
    with open(old, "rb") as source, open(copy, "xb") as target:
        try:
            shutil.copyfileobj(source, target)
            target.flush()
            os.fsync(target.fileno())
        except BaseException:
            with contextlib.suppress(OSError):
                target.close()  # A bucket cannot delete a file that is being written.
            remove(copy)
            raise
    if copy != new:
        os.replace(copy, new)


def remove(path: str) -> None:
    """Removes what it can of a file or a folder."""
    with contextlib.suppress(OSError):
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
        else:
            for name in reversed(_in_order(path)):
                remove(os.path.join(path, name))
            os.rmdir(path)


def _in_order(folder: str) -> list[str]:
    return sorted(os.listdir(folder), key=lambda name: _RANKS.get(name, 0))


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if errno.errorcode.get(error.errno or 0) not in _REFUSALS:
            raise
