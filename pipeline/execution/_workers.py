"""Worker processes, as their parent sees them. `_worker_main` is the other side.

A worker is a fresh interpreter and never a fork, so it is safe whatever threads the parent has. One
of the Prefetcher's threads drives each. The two send short messages over a socket, and everything
else through shared memory.
"""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.execution import _pickling, _shared_memory, _user_modules, _worker_main
from feedline.pipeline.execution._prefetch import Maker
from feedline.pipeline.execution._steps import Run, Steps
from feedline.pipeline.execution._worker_check import WorkerCheck
from feedline.pipeline.execution._worker_main import MESSAGE, NEW_JOB, NO_JOB, SAMPLE
from feedline.pipeline.execution._worker_state import WorkerState

_START = f"import sys; sys.path[:] = sys.argv[4:]; import {_worker_main.__name__} as m; m.main()"

# Workers that agree on hash() let the check tell a value that depends on it from a random one.
_HASH_SEED = {"PYTHONHASHSEED": "0"}


class Worker:
    """A process, which ends when this object is dropped or its parent dies."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        self._replies = _shared_file()
        lifeline, holder = os.pipe()
        self._lifeline = open(holder, "wb", buffering=0)  # noqa: SIM115
        descriptors = [theirs.fileno(), self._replies.fileno(), lifeline]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *map(str, [*descriptors, *sys.path])],
                stdin=subprocess.DEVNULL,
                env={**_HASH_SEED, **os.environ},
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C is the parent's to handle.
            )
        finally:
            theirs.close()
            os.close(lifeline)
        self._owner = os.getpid()
        files = [self._socket, self._replies, self._lifeline]
        weakref.finalize(self, _end, self._process, self._owner, files)
        _WORKERS.add(self)

    @property
    def alive(self) -> bool:
        """Whether it can take another job."""
        return self._owner == os.getpid() and self._process.poll() is None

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

    def receive(self, steps: range) -> Run:
        """Waits for the run of these steps."""
        if self.wait():
            run: Run = _shared_memory.read(self._replies.fileno())
            return run
        status = self._process.wait()
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            how += ", which often means that memory ran out" * (status == -signal.SIGKILL)
        which = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
        raise core.WorkerError(
            f"The worker process {self._process.pid} {how}, before it finished {which}. "
            "With workers=0 the same code runs in this process, where it is easier to debug."
        )

    def sample(self, step: int) -> Run:
        """Returns the batch for a `WorkerCheck`."""
        self.send(SAMPLE, step)
        return self.receive(range(step, step + 1))

    def kill(self) -> None:
        """Ends the process at once."""
        _end(self._process, self._owner, [])


def _end(process: subprocess.Popen[bytes], owner: int, files: list[Any]) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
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


class _Job:
    """The two files of a NEW_JOB message, which are closed when this object is dropped."""

    def __init__(self, steps: Steps, before_step: Callable[[int], object] | None) -> None:
        self.contents = contents = _pickling.Contents(_user_modules.frozen_code())
        self.files = state, job = [_shared_file(), _shared_file()]
        for file in self.files:
            weakref.finalize(self, file.close)
        _shared_memory.write(state.fileno(), WorkerState.of_this_process(contents.code))
        try:
            pickler = functools.partial(_pickling.JobPickler, contents)
            _shared_memory.write(job.fileno(), contents.around((steps, before_step)), pickler)
        except Exception as error:
            raise core.UnpicklableError(
                f"The source or the transform cannot be pickled for the workers: {error}. Open files "
                "and create locks inside the function that uses them, or pass workers=0."
            ) from error


class _Remote(Maker):
    def __init__(self, worker: Worker, job: _Job, idle: list[Worker]) -> None:
        self._worker, self._idle = worker, idle
        self.timed_on_processor = self._prepared = False
        worker.send(NEW_JOB, 0, *job.files)

    def prepare(self) -> None:
        self._prepared = self._prepared or self._worker.wait()

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        self._worker.send(steps.start, steps.stop)
        return self._worker.receive(steps)

    def release(self, *, finished: bool) -> None:
        if finished and self._prepared:
            self._worker.send(NO_JOB)
            self._idle.append(self._worker)
        else:
            self._worker.kill()


def start(
    count: int,
    idle: list[Worker],
    steps: Steps,
    before_step: Callable[[int], object] | None,
    first: int,
    varying: set[str],
) -> tuple[list[Maker], WorkerCheck | None]:
    """Sends a copy of `steps` to `count` workers. Those that finish the pass are put back into `idle`.

    Returns:
        A maker for each worker, and the check to call with the batch of step `first`. A source with a
        `worker_sample` is checked here instead, before any step.
    """
    if _worker_main.running:
        raise core.ArgumentError(
            "A worker cannot have workers of its own. If this happened while the worker imported your "
            'module, put the code that iterates the Loader under `if __name__ == "__main__":`.'
        )
    job = _Job(steps, before_step)
    idle[:] = [worker for worker in idle if worker.alive]
    workers = [idle.pop() if idle else Worker() for _ in range(count)]
    makers: list[Maker] = [_Remote(worker, job, idle) for worker in workers]
    sample = functools.partial(_worker_main.sample, steps, first)
    check = WorkerCheck(sample, lambda: _samples(job, first), job.contents, varying)
    if not hasattr(steps.source, "worker_sample"):
        return makers, check
    makers[0].prepare()
    if (run := workers[0].sample(first)).error is None:
        check(run.made[0][0])
    return makers, None


def _samples(job: _Job, step: int) -> Iterator[core.Batch]:
    worker = Worker()
    worker.send(NEW_JOB, 0, *job.files)
    with contextlib.suppress(core.WorkerError):
        worker.wait()
        while (run := worker.sample(step)).error is None:
            yield run.made[0][0]
