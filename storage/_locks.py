"""File locks between threads and processes, which are released if their process is killed.

A file system without `flock`, such as Lustre under some options, gets leases instead. Each holder keeps a
file in a hidden folder, and touches it regularly. The lease of a killed process ends when that file is old.
"""

import contextlib
import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator

_LEASE_SECONDS = 60.0
_RENEWALS = 12  # In that time.


@contextlib.contextmanager
def locked(path: str, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Holds the lock of a file, which is made if need be, and yields its descriptor.

    If the file is removed meanwhile, its lock excludes nobody, so a new file is made and locked.

    Raises:
        BlockingIOError: If another has the lock, and `wait` is false.
    """
    kind = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        with contextlib.ExitStack() as stack:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            if flock(descriptor, kind):
                # Closing is not enough: a child forked meanwhile shares the lock.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            else:
                stack.enter_context(_leased(path, shared, wait))
            try:
                current = os.path.samestat(os.fstat(descriptor), os.stat(path))
            except FileNotFoundError:
                continue
            if current:
                yield descriptor
                return


def flock(descriptor: int, kind: int) -> bool:
    """Calls `flock`. Returns False if the file system has none."""
    try:
        fcntl.flock(descriptor, kind)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        return False
    return True


@contextlib.contextmanager
def _leased(path: str, shared: bool, wait: bool) -> Iterator[None]:
    folder = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.leases")
    own = os.path.join(folder, os.urandom(8).hex() + (".shared" if shared else ""))
    owner, released, pause = os.getpid(), threading.Lock(), 0.002
    released.acquire()  # Unlike an Event, it is safe after a fork and in a finalizer.

    def renew() -> None:
        while not released.acquire(timeout=_LEASE_SECONDS / _RENEWALS):
            with contextlib.suppress(OSError):
                os.utime(own)

    try:
        while not _claim(own, shared):
            if not wait:
                raise BlockingIOError(errno.EAGAIN, f"{path} is locked")
            os.unlink(own)
            # A random pause, since two that ask at once both step back.
            time.sleep((pause := min(2 * pause, 2)) * os.urandom(1)[0] / 255)
        threading.Thread(target=renew, name="feedline-lease", daemon=True).start()
        yield
    finally:
        released.release()
        with contextlib.suppress(OSError):
            if os.getpid() == owner:
                os.unlink(own)
                os.rmdir(folder)


def _claim(own: str, shared: bool) -> bool:
    """Makes a lease's file, and returns whether no other lease is in its way."""
    folder = os.path.dirname(own)
    while not os.path.exists(own):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        with contextlib.suppress(FileNotFoundError):  # The last holder has just removed the folder.
            os.close(os.open(own, os.O_WRONLY | os.O_CREAT, 0o666))
    now = os.stat(own).st_mtime  # By the file system's clock.
    for name in os.listdir(folder):
        if (other := os.path.join(folder, name)) != own and not (
            shared and name.endswith(".shared")
        ):
            with contextlib.suppress(FileNotFoundError):
                if now - os.stat(other).st_mtime < _LEASE_SECONDS:
                    return False
                os.unlink(other)
    return True
