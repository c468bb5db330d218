"""Threads and locks that are safe with forks, with Ctrl-C and at exit."""

import atexit
import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")

WAKE_SECONDS = 0.25
"""The longest wait. Ctrl-C does not end a wait if it comes just before it, or reaches another thread."""

_LIBC = ctypes.PyDLL(None)
_Handler = ctypes.c_void_p * 8  # Room for a `struct _pthread_cleanup_buffer`.
_RUNNING: set[int] = set()


def usable_cpus() -> int:
    """Returns the number of processors that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parked_at_shutdown(function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls `function` on a daemon thread, so that the interpreter can shut down during the call.

    Before 3.14, Python ends such a thread with `pthread_exit` when it next asks for the GIL. glibc then
    unwinds its stack, which aborts the process if there is C++ on it, such as a PyTorch op. But glibc
    first runs a cleanup handler that lies outside the stack, and this one sleeps until the process ends.
    """
    if not hasattr(_LIBC, "gnu_get_libc_version"):
        return function(*arguments)
    handler = _Handler()
    _LIBC._pthread_cleanup_push(handler, _LIBC.pause, None)
    try:
        _RUNNING.add(id(handler))
        return function(*arguments)
    finally:
        _RUNNING.discard(id(handler))
        _LIBC._pthread_cleanup_pop(handler, 0)


@atexit.register
def _spare_running_calls() -> None:
    """If a call still runs, C's `exit` is to end the process before it destroys the libraries under it."""
    if _RUNNING:
        _LIBC.on_exit(_LIBC._exit, None)
        _LIBC["__cxa_atexit"](_LIBC.fflush, None, None)  # The last one runs first.


def in_threads(function: Callable[[_T], object], items: Sequence[_T], threads: int) -> None:
    """Calls `function` on each item, and raises the error of the first that fails.

    Unlike the standard library's pools, it lets the program exit while a call hangs.
    """
    # Threads can share an iterator only under the GIL.
    waiting, lock = enumerate(items), threading.Lock()
    errors: dict[int, BaseException] = {}

    def take() -> tuple[int, _T] | None:
        with lock:
            return next(waiting, None)

    def work() -> None:
        while not errors and (entry := take()):
            try:
                parked_at_shutdown(function, entry[1])
            except BaseException as error:
                errors[entry[0]] = error

    if len(items) <= 1:
        work()
    else:
        pool = [threading.Thread(target=work, daemon=True) for _ in items[:threads]]
        try:
            for thread in pool:
                thread.start()
            for thread in pool:
                while thread.is_alive():
                    thread.join(WAKE_SECONDS)
        except BaseException as interruption:
            errors[-1] = interruption
    if errors:
        raise errors[min(errors)]


class ForkSafeLock:
    """A reentrant lock that starts unlocked in a forked child or a pickled copy, where no thread owns it.

    Attributes:
        held: `with lock.held:` does what `with lock:` does, at less cost.
    """

    def __init__(self) -> None:
        self.held = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self.held.acquire()

    def __exit__(self, *_: object) -> None:
        self.held.release()

    @contextlib.contextmanager
    def unless_stuck(self) -> Iterator[bool]:
        """Holds the lock and yields True, or yields False if it cannot be acquired within a short wait."""
        lock = self.held
        taken = lock.acquire(timeout=0.2)
        try:
            yield taken
        finally:
            if taken:
                lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return ForkSafeLock, ()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _free_all() -> None:
    _RUNNING.clear()
    for lock in _LOCKS:
        lock.held = threading.RLock()


os.register_at_fork(after_in_child=_free_all)
