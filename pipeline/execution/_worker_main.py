"""What runs in a worker process."""

import contextlib
import fcntl
import operator
import os
import pickle
import random
import signal
import socket
import struct
import sys
import threading
import traceback
from typing import Any

import cloudpickle

from feedline import core
from feedline.pipeline.execution import _shared_memory
from feedline.pipeline.execution._pickling import ReplyPickler, call
from feedline.pipeline.execution._sizing import GilProbe
from feedline.pipeline.execution._steps import Run
from feedline.pipeline.execution._worker_check import state_of

# A message is the first step to make and the step after the last, or one of the codes. NEW_JOB
# comes with a file, and NEW_THREAD with that thread's socket and reply file. Each message but NO_JOB and
# NEW_THREAD is answered with one byte.
MESSAGE = struct.Struct("qq")
NEW_JOB, NO_JOB, SAMPLE, NEW_THREAD = -1, -2, -3, -4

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
    _serve(messages, replies, None)
    os._exit(0)


def _serve(messages: int, replies: int, job: Any) -> None:
    """Answers the messages for one thread, until the parent closes its end or has gone."""
    with socket.socket(fileno=messages) as parent, contextlib.suppress(ConnectionError):
        parent.setblocking(True)
        while True:
            message, files, _, _ = socket.recv_fds(parent, MESSAGE.size, 2)
            if not message:
                break
            start, stop = MESSAGE.unpack(message)
            if start == NO_JOB:
                job.gil.stop()
                job = None
                os.ftruncate(replies, 0)
            elif start == NEW_THREAD:
                for descriptor in files:
                    os.set_inheritable(descriptor, False)
                if job:  # Other workers may have finished it already.
                    job.gil.start()
                threading.Thread(target=_serve, args=(*files, job), daemon=True).start()
            else:
                if start == NEW_JOB:
                    job = _Job(*files)
                else:
                    _reply(replies, job.run(start, stop))
                parent.sendall(b"!")
    os.close(replies)


class _Job:
    """The work of a `WorkerGroup`. An error in unpickling it is raised by the first step."""

    def __init__(self, file: int) -> None:
        self._error: Exception | None = None
        self._lock, self.gil, self._sent = threading.Lock(), GilProbe(), (0, 0)
        self._changed = False
        self._watched: tuple[list[Any], list[Any]] | None = None
        try:
            (self._make, self._sample), generators, own = _shared_memory.attach(file)
            self._unused = [(each, pickle.dumps(each)) for each in generators]
            self._watched = own, state_of(own)
        except Exception as error:
            error.add_note(
                "This happened while a worker was unpickling the source and the transform."
            )
            self._error = error
        finally:
            os.close(file)

    def run(self, start: int, stop: int) -> Run:
        """Answers a message with the batches of some steps, or with the sample for the check."""
        if self._error:
            return Run(error=self._error)
        try:
            run = self._run(range(start, stop)) if start >= 0 else Run([(self._sample(), 0, 0, 0)])
        except Exception as error:
            run = Run(error=error)
        with self._lock:
            watched, self._watched = self._watched, None
            sent, self._sent = self._sent, (self.gil.samples, self.gil.taken)
            run.gil = self._sent[0] - sent[0], self._sent[1] - sent[1]
            if watched:
                own, before = watched
                after = state_of(own)
                self._changed = len(after) != len(before) or any(
                    map(operator.is_not, before, after)
                )
            run.changed_state = self._changed  # Another thread's reply may arrive first.
        return run

    def _run(self, steps: range) -> Run:
        """Makes the batches. A generator that was copied gets a seed of its own once it is drawn from."""
        unused = len(self._unused)  # Another thread may seed one during this run.
        run: Run = self._make(steps)
        with self._lock:
            used = [pair for pair in self._unused if pickle.dumps(pair[0]) != pair[1]]
            for generator, state in used:
                self._unused.remove((generator, state))
                if steps.start:  # Otherwise every worker and every pass would draw the same.
                    seed = int(core.digest(state, steps.start), 16)
                    if isinstance(generator, random.Random):
                        generator.seed(seed)
                    else:
                        generator.state = type(generator)(seed).state
        return self._run(steps) if len(self._unused) < unused and steps.start else run


def _reply(replies: int, run: Run) -> None:
    if run.error is not None:
        run.error = _sendable(run.error)
    try:
        _shared_memory.write(replies, run, ReplyPickler)
    except Exception as error:
        failure = core.WorkerError(f"A worker could not send a batch back: {error!r}.")
        _shared_memory.write(replies, Run(error=failure))


def _sendable(error: BaseException) -> BaseException:
    """Returns an error that survives pickling. Its traceback would not, so it is added as a note."""
    frames = traceback.TracebackException.from_exception(error)
    frames.__notes__ = None
    notes = [
        *getattr(error, "__notes__", ()),
        f"In the worker:\n{''.join(frames.format()).rstrip()}",
    ]
    for candidate in (error, call(_rebuilt, type(error), error.args, vars(error))):
        with contextlib.suppress(Exception):
            error.__notes__ = notes
            copy = pickle.loads(cloudpickle.dumps(candidate))
            if str(copy) == str(error) and copy.__notes__ == notes:
                return candidate
    stand_in = core.WorkerError(f"A worker raised {error!r}, which cannot be pickled.")
    stand_in.__notes__ = notes
    return stand_in


def _rebuilt(kind: type[BaseException], arguments: Any, members: dict[str, Any]) -> BaseException:
    """Makes an error without calling its `__init__`, whose arguments often differ from `args`."""
    error = kind.__new__(kind)
    error.args, error.__dict__ = arguments, members
    return error
