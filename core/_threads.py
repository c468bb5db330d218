"""Threads and locks that are safe with forks, with Ctrl-C and at exit."""

import atexit
import contextlib
import ctypes
import math
import operator
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from feedline.core._errors import WorkerError

_T = TypeVar("_T")

WAKE_SECONDS = 0.25
"""The longest wait. Ctrl-C does not end a wait if it comes just before it, or reaches another thread."""

_LIBC = ctypes.PyDLL(None)
_Handler = ctypes.c_void_p * 8  # Room for a `struct _pthread_cleanup_buffer`.
_RUNNING: set[int] = set()


def parked_at_shutdown(function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls `function` on a daemon thread, so that the interpreter can shut down during the call.

    Before 3.14, Python ends such a thread with `pthread_exit` when it next asks for the GIL. glibc then
    unwinds its stack, which aborts the process if there is C++ on it, such as a PyTorch op. But glibc
    first runs a cleanup handler that lies outside the stack, and this one sleeps until the process ends.

    A `longjmp`, as at an error of libjpeg, drops the handler. So each task is parked anew.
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


class Task(Generic[_T]):
    """A call that has been given to a `ThreadPool`. Any number of threads may wait for it."""

    _value: _T

    def __init__(self, function: Callable[..., _T], arguments: Sequence[Any], owner: int) -> None:
        self._call, self._owner = [function, *arguments], owner
        self._error: BaseException | None = None
        self._done, self._unfinished = False, threading.Lock()
        self._unfinished.acquire()

    def wait(self, seconds: float = math.inf) -> bool:
        """Returns True as soon as the call has ended or been dropped, or False after that long."""
        while not self._done and seconds > 0:
            if self._owner != os.getpid():
                self._end(WorkerError("The process forked while a thread was making this call."))
            elif self._unfinished.acquire(timeout=min(seconds, WAKE_SECONDS)):
                self._unfinished.release()
            seconds -= WAKE_SECONDS
        return self._done

    def result(self) -> _T:
        """Waits for the call, and returns its value or raises its error."""
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value

    def _run(self) -> None:
        try:
            self._value = parked_at_shutdown(*self._call)
        except BaseException as error:
            self._end(error)
        else:
            self._end(None)

    def _end(self, error: BaseException | None) -> None:
        self._call, self._error, self._done = [], error, True
        self._unfinished.release()


class ThreadPool:
    """Makes calls in the order of their submission, on threads that start as they are needed.

    Unlike the standard library's pool, it lets the program exit while a call hangs. In a forked child
    or a pickled copy it is empty, and ready for new calls.

    Args:
        threads: The most threads at a time.
        name: Their name.
        keep_idle: Whether a thread with no work waits until the pool is closed or dropped. Otherwise
            it ends.

    Attributes:
        threads: That number, which may be raised.
    """

    def __init__(self, threads: int, name: str = "feedline", keep_idle: bool = False) -> None:
        self._options = self.threads, self._name, self._keep_idle = threads, name, keep_idle
        self._reset()
        _RESET_AT_FORK.add(self)

    def submit(self, function: Callable[..., _T], *arguments: Any) -> Task[_T]:
        """Queues `function(*arguments)`. Its error is raised only by the task's `result`."""
        self._waiting.put(task := Task(function, arguments, self._owner))
        with self._lock:
            if len(self._threads) < self.threads:
                # The thread must not hold the pool, which could then never be dropped.
                shared = self._waiting, self._threads, self._lock, self._keep_idle
                thread = threading.Thread(target=_serve, args=shared, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return task

    def close(self, patience: float = 0) -> None:
        """Drops the calls that have not begun, and waits up to `patience` seconds for the others.

        It is safe in a finalizer, on any thread.
        """
        with contextlib.suppress(queue.Empty):
            while task := self._waiting.get_nowait():
                task._end(WorkerError("The threads were closed before this call began."))
        self._waiting.put(None)
        if threading.current_thread() not in (threads := self._threads.copy()):
            deadline = time.monotonic() + patience
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))

    def __del__(self) -> None:
        self._waiting.put(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadPool, self._options

    def _reset(self) -> None:
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._waiting: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []


def _serve(waiting: Any, threads: list[threading.Thread], lock: Any, keep_idle: bool) -> None:
    while True:
        try:
            task = waiting.get(block=keep_idle)
        except queue.Empty:
            with lock:
                if waiting.empty():
                    return threads.remove(threading.current_thread())
            continue
        if task is None:
            waiting.put(None)  # For the next thread.
            return
        task._run()
        del task  # Or an idle thread would keep its last result alive.


def in_threads(function: Callable[[_T], object], items: Sequence[_T], threads: int) -> None:
    """Calls `function` on each item in a `ThreadPool`, and raises the error of the first that fails."""
    # Threads can share an iterator only under the GIL.
    waiting, lock = enumerate(items), threading.Lock()
    errors: dict[int, BaseException] = {}

    def take() -> tuple[int, _T] | None:
        with lock:
            return next(waiting, None)

    def work(call: Callable[..., object]) -> None:
        while not errors and (entry := take()):
            try:
                call(function, entry[1])
            except BaseException as error:
                errors[entry[0]] = error

    try:
        if len(items) <= 1 or not threads:
            work(operator.call)
        else:
            pool = ThreadPool(threads)
            for task in [pool.submit(work, parked_at_shutdown) for _ in items[:threads]]:
                task.wait()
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
        self._reset()
        _RESET_AT_FORK.add(self)

    def _reset(self) -> None:
        self.held = threading.RLock()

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


_RESET_AT_FORK: weakref.WeakSet[ForkSafeLock | ThreadPool] = weakref.WeakSet()


def _reset_all() -> None:
    _RUNNING.clear()
    for each in _RESET_AT_FORK:
        each._reset()


os.register_at_fork(after_in_child=_reset_all)
