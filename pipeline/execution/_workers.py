"""Worker processes, as their parent sees them. `_worker_main` is the other side.

A worker is a fresh interpreter and never a fork, so it is safe whatever threads the parent has. One
of the Prefetcher's threads waits for each of a worker's threads. The two send short messages over a
socket, and everything else through shared memory.
"""

import contextlib
import functools
import itertools
import math
import os
import queue
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.execution import _pickling, _shared_memory, _user_modules, _worker_main
from feedline.pipeline.execution._prefetch import Maker
from feedline.pipeline.execution._sizing import thread_count
from feedline.pipeline.execution._steps import Run
from feedline.pipeline.execution._worker_check import check_batch
from feedline.pipeline.execution._worker_main import MESSAGE, NEW_JOB, NEW_THREAD, NO_JOB, SAMPLE
from feedline.pipeline.execution._worker_state import ENVIRONMENT

_START = f"import sys; sys.path[:] = sys.argv[4:]; import {_worker_main.__name__} as m; m.main()"

# Workers that agree on hash() let the check tell a value that depends on it from a random one.
_HASH_SEED = {"PYTHONHASHSEED": "0"}


class Channel:
    """The connection to one thread of a worker. It closes when it is dropped, which ends that thread."""

    _process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self._socket, self._theirs = socket.socketpair()
        for end in (self._socket, self._theirs):
            end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        self._replies = _shared_file()
        weakref.finalize(self, _close, [self._socket, self._theirs, self._replies])

    def send(self, start: int, stop: int = 0, *files: Any) -> None:
        """Sends a message. If the worker has died, the next `receive` says so."""
        with contextlib.suppress(OSError):
            message, descriptors = MESSAGE.pack(start, stop), [file.fileno() for file in files]
            socket.send_fds(self._socket, [message], descriptors)

    def wait(self) -> bool:
        """Waits for the answer to a message, and returns False if the worker has died."""
        try:
            return bool(self._socket.recv(1))
        except OSError:
            return False

    def receive(self, which: str) -> Run:
        """Waits for a run. `which` describes it, in case the worker dies."""
        if self.wait():
            run: Run = _shared_memory.read(self._replies.fileno())
            return run
        status = self._process.wait()
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            how += ", which often means that memory ran out" * (status == -signal.SIGKILL)
        raise core.WorkerError(
            f"The worker process {self._process.pid} {how}, before it finished {which}. "
            "With workers=0 the same code runs in this process, where it is easier to debug."
        )


class Worker(Channel):
    """A process, and the channel to its main thread. It ends when it is dropped or its parent dies."""

    def __init__(self) -> None:
        super().__init__()
        lifeline, holder = os.pipe()
        self._lifeline = open(holder, "wb", buffering=0)  # noqa: SIM115
        descriptors = [self._theirs.fileno(), self._replies.fileno(), lifeline]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *map(str, [*descriptors, *sys.path])],
                stdin=subprocess.DEVNULL,
                env={**_HASH_SEED, **os.environ, **ENVIRONMENT},
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C is the parent's to handle.
            )
        finally:
            self._theirs.close()
            os.close(lifeline)
        self._owner = os.getpid()
        weakref.finalize(self, _end, self._process, self._owner, [self._lifeline])
        _WORKERS.add(self)

    @property
    def alive(self) -> bool:
        """Whether it can take another job."""
        return self._owner == os.getpid() and self._process.poll() is None

    def new_thread(self) -> Channel:
        """Starts one more thread for the job that the worker has."""
        channel = Channel()
        channel._process = self._process
        with channel._theirs:
            self.send(NEW_THREAD, 0, channel._theirs, channel._replies)
        return channel

    def sample(self) -> Run:
        """Returns the batch for the check."""
        self.send(SAMPLE)
        return self.receive("its sample batch")

    def kill(self) -> None:
        """Ends the process at once."""
        _end(self._process, self._owner, [])


def _end(process: subprocess.Popen[bytes], owner: int, files: list[Any]) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    _close(files)


def _close(files: list[Any]) -> None:
    for file in files:
        file.close()


def _shared_file() -> Any:
    return open(_native.shared_file(), "r+b", buffering=0)


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()


def _let_go_of_lifelines() -> None:
    """A forked child must not keep its parent's workers alive."""
    for worker in _WORKERS:
        worker._lifeline.close()


os.register_at_fork(after_in_child=_let_go_of_lifelines)


class WorkerGroup(Maker):
    """Some workers with a copy of one job. Each run goes to one that is free.

    Args:
        count: The number of workers.
        make: Makes a run in a worker.
        sample: Makes a batch that must be the same in a worker as in this process, or is None.
        idle: Workers to reuse. Those that finish the job are put back into it.
        varying: The leaves that are known to be random, or to depend on the process. It is added to.
        threads: The number of threads in each worker. None gives each as many as help, up to its share
            of the processors, if the job is known to be thread-safe, and otherwise one.

    Attributes:
        threads: The number of threads in all the workers at the start.
    """

    is_local = False

    def __init__(
        self,
        count: int,
        make: Callable[[range], Run],
        sample: Callable[[], core.Batch] | None,
        idle: list[Worker],
        varying: set[str],
        threads: int | None,
    ) -> None:
        if _worker_main.running:
            raise core.ArgumentError(
                "A worker cannot have workers of its own. If this happened while the worker imported "
                'your module, put the code that iterates the Loader under `if __name__ == "__main__":`.'
            )
        self._sample, self._idle, self._varying, self._job = sample, idle, varying, _shared_file()
        weakref.finalize(self, self._job.close)
        contents = _pickling.Contents(_user_modules.frozen_code())
        job = contents.around((make, sample))
        try:
            pickler = functools.partial(_pickling.JobPickler, contents, contents.own)
            _shared_memory.write(self._job.fileno(), job, pickler)
        except Exception as error:
            raise core.UnpicklableError(
                f"The source or the transform cannot be pickled for the workers: {error}. Open files "
                "and create locks inside the function that uses them, or pass workers=0."
            ) from error
        self._each = threads or max(1, contents.is_thread_safe * core.usable_cpus() // count)
        self.threads = count * self._each
        if not threads and self._each > 1:
            self.most_threads = self.threads
            self.threads = count * min(self._each, math.ceil(thread_count(None) / count))
        idle[:] = [worker for worker in idle if worker.alive]
        self._workers = [idle.pop() if idle else Worker() for _ in range(count)]
        for worker in self._workers:
            worker.send(NEW_JOB, 0, self._job)
        self._left, self._started = contents.values.left, time.monotonic()
        self._starting = self._workers.copy()
        self._prepared: set[Worker] = set()
        # A thread keeps the memory of its replies, so a worker's later threads are used last.
        self._free: queue.PriorityQueue[tuple[int, int, Channel]] = queue.PriorityQueue()
        self._turns = itertools.count()

    def prepare(self) -> None:
        """Waits until one more worker has unpickled the job."""
        with contextlib.suppress(IndexError):  # Other threads, or `check_now`, have done it.
            if (worker := self._starting.pop()).wait():
                self._prepared.add(worker)
            try:
                for number in range(1, self._each):
                    is_needed = number * len(self._workers) < self.threads
                    channel = worker.new_thread() if is_needed else worker
                    self._free.put((number, next(self._turns), channel))
            finally:
                self._free.put((0, next(self._turns), worker))

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        (number, _, worker), first, last = self._free.get(), steps[0], steps[-1]
        try:
            if number and isinstance(worker, Worker):  # This thread has not been needed before.
                worker = worker.new_thread()
            worker.send(steps.start, steps.stop)
            run = worker.receive(f"step {first}" if first == last else f"steps {first} to {last}")
            if run.changed_state:
                # Such as a file that it opens on first use. Running that code here would change the
                # user's objects, and so what the workers get for the next pass.
                self._sample = None
            return run
        finally:
            self._free.put((number, next(self._turns), worker))

    def release(self, *, finished: bool) -> None:
        for worker in self._workers:
            if finished and worker in self._prepared:
                worker.send(NO_JOB)
                self._idle.append(worker)
            else:
                worker.kill()

    def check(self, batch: core.Batch) -> None:
        """Raises if a worker's result of `sample` is not this process's. It checks only once."""
        sample, self._sample = self._sample, None
        if sample:
            seconds = time.monotonic() - self._started
            check_batch(batch, sample, self._from_new_worker(), seconds, self._left, self._varying)

    def check_now(self) -> None:
        """Checks a worker before any run, for a job whose runs have side effects."""
        if self._sample:
            worker = self._starting[-1]
            self.prepare()
            if (run := worker.sample()).error is None and not run.changed_state:
                self.check(run.made[0][0])
            self._sample = None

    def _from_new_worker(self) -> Iterator[core.Batch]:
        worker = Worker()
        worker.send(NEW_JOB, 0, self._job)
        with contextlib.suppress(core.WorkerError):
            worker.wait()
            while (run := worker.sample()).error is None:
                yield run.made[0][0]
