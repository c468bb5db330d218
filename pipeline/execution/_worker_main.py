"""What runs in a worker process."""

import fcntl
import os
import pickle
import signal
import socket
import struct
import sys
import traceback
from typing import Any

import cloudpickle

from feedline import core
from feedline.pipeline.execution import _parcels
from feedline.pipeline.execution._setting import Setting
from feedline.pipeline.execution._steps import Run

# A message is the first step to make and the step after the last, or one of the two codes. A new
# job comes with two files. Each message but NO_JOB is answered with one byte.
MESSAGE = struct.Struct("qq")
NEW_JOB, NO_JOB = -1, -2

running = False
"""Whether this process is a worker."""


def main() -> None:
    """Serves the parent. The arguments are the descriptors of the socket, the reply file and the lifeline."""
    global running
    running = True
    messages, replies, lifeline = map(int, sys.argv[1:4])
    del sys.argv[1:]
    for descriptor in (messages, replies, lifeline):
        os.set_inheritable(descriptor, False)
    # When the parent ends, its end of this pipe closes, and the system sends a signal that kills
    # this process. That works even while a transform is stuck in native code.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    if sys.platform == "linux":  # Elsewhere it is SIGIO.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    parent, job = socket.socket(fileno=messages), None
    try:
        while True:
            message, files, _, _ = socket.recv_fds(parent, MESSAGE.size, 2)
            if not message:
                break
            start, stop = MESSAGE.unpack(message)
            if start == NO_JOB:
                job = None
                os.ftruncate(replies, 0)
                continue
            if start == NEW_JOB:
                job = _load(files)
            else:
                _reply(replies, _make(job, range(start, stop)))
            parent.sendall(b"!")
    except ConnectionError:
        pass  # The parent has gone.
    os._exit(0)


def _load(files: list[int]) -> Any:
    """Returns the job, or the error that its first step is to raise."""
    try:
        setting: Setting = _parcels.attach(files[0])
        setting.adopt()
        job = _parcels.attach(files[1])
        setting.adopt_values()
        return job
    except Exception as error:
        error.add_note("This happened while a worker was unpickling the source and the transform.")
        return error
    finally:
        for file in files:
            os.close(file)


def _make(job: Any, steps: range) -> Run:
    if isinstance(job, Exception):
        return Run(error=job)
    maker, before_step = job

    def announced(step: int) -> bool:
        if before_step:
            before_step(step)
        return True

    run: Run = maker.make(steps, announced)
    return run


def _reply(replies: int, run: Run) -> None:
    if run.error is not None:
        run.error = _sendable(run.error)
    try:
        _parcels.write(replies, run)
    except Exception as error:
        failure = core.WorkerError(f"A worker could not send a batch back: {error!r}.")
        _parcels.write(replies, Run(error=failure))


def _sendable(error: BaseException) -> BaseException:
    """Returns an error that survives pickling. Its traceback would not, so it is added as a note."""
    frames = traceback.TracebackException.from_exception(error)
    frames.__notes__ = None
    notes = [
        *getattr(error, "__notes__", ()),
        f"In the worker:\n{''.join(frames.format()).rstrip()}",
    ]
    for candidate in (error, _Rebuilt(error)):
        try:
            error.__notes__ = notes
            copy = pickle.loads(cloudpickle.dumps(candidate))
            if str(copy) == str(error) and copy.__notes__ == notes:
                return candidate  # type: ignore[return-value]
        except Exception:
            continue
    stand_in = core.WorkerError(f"A worker raised {error!r}, which cannot be pickled.")
    stand_in.__notes__ = notes
    return stand_in


class _Rebuilt:
    """Pickles an error without calling its `__init__`, whose arguments often differ from `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _bare_error, (type(self._error), self._error.args), vars(self._error)


def _bare_error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    return error
