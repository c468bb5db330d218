"""A worker that stays alive, and runs the models that are loaded into it."""

import contextlib
import itertools
import os
import shutil
import tempfile
import threading
import weakref
from typing import Any

from feedline import core
from feedline.edgetpu_bench._settings import one_device
from feedline.edgetpu_bench.runner import _bundle, _process, _worker
from feedline.edgetpu_bench.runner._measuring import Subject, WorkerError
from feedline.edgetpu_bench.runner._process import Event, Outcome

# Only one process can open a device, so the models on a device share a worker.
_ON_DEVICES: "weakref.WeakValueDictionary[Any, Server]" = weakref.WeakValueDictionary()
_FINDING = core.ForkSafeLock()


class Server:
    """One worker. It answers requests in order, so several may be sent ahead.

    Attributes:
        outcome: What the worker has reported.
        users: The number of models that it holds.
    """

    def __init__(self, subject: Subject) -> None:
        self._tpu, self._owner = subject.tpu, os.getpid()
        self._settings = _bundle.for_edgetpu(subject.settings) if self._tpu else subject.settings
        job = {"serve": True, "tpu": self._tpu, "device": one_device(self._settings.device)}
        self.outcome, self.users, stack = Outcome(), 0, contextlib.ExitStack()
        running = _process.running(self._settings, job, self.outcome)
        self._send, self._events = stack.enter_context(running)
        self._folder = tempfile.mkdtemp(prefix="feedline-")
        self._end = weakref.finalize(self, _ended, stack, self._folder, self._owner)
        self._lock, self._files = threading.RLock(), itertools.count()
        self._sent = self._answered = 0
        self._answers: dict[int, Event] = {}
        self._error: Exception = core.DeviceError("The model's worker was stopped. Open it again.")

    @classmethod
    def of(cls, subject: Subject) -> "Server":
        """Returns a new worker for a model, or the one that has its device open. Call `release` later."""
        given = subject.settings
        key: Any = (os.getpid(), given.python, given.runtime, one_device(given.device), given.clock)
        key += (os.fspath(given.delegate or given.library), *given.delegate_options)
        with _FINDING:
            known = _ON_DEVICES if subject.tpu or given.delegate else {}
            if not ((server := known.get(key)) and server._end.alive):
                server = known[key] = cls(subject)
            server.users += 1
        return server

    def new_file(self) -> _worker.SharedArrays:
        """Returns a file for the arrays of one call at a time."""
        return _worker.SharedArrays(os.path.join(self._folder, str(next(self._files))))

    def check(self) -> None:
        """Raises if the worker cannot be used."""
        if os.getpid() != self._owner:
            raise core.DeviceError("A Model cannot be used after a fork. Open it in this process.")
        if not self._end.alive:
            raise self._error

    def send(self, **request: Any) -> int:
        """Sends a request, and returns its number."""
        with self._lock:
            self.check()
            self._sent += 1
            self._send(request)
            return self._sent

    def answer(self, number: int) -> Event:
        """Waits for the answer to a request."""
        with self._lock:
            try:
                while number not in self._answers:
                    self.check()
                    if (event := next(self._events, None)) is None:
                        self._end()
                        self._error = WorkerError.of(self.outcome, self._settings, tpu=self._tpu)
                    elif event["event"] == "answer":
                        self._answered += 1
                        self._answers[self._answered] = event
            except BaseException:  # After Ctrl-C, a later call could get this one's outputs.
                self._end()
                raise
            return self._answers.pop(number)

    def release(self, model: int, *, at_once: bool) -> None:
        """Drops a model. After the last one the worker closes its device, unless `at_once`, and ends."""
        with _FINDING, self._lock:
            self.users -= 1
            if self._end.alive and os.getpid() == self._owner:
                if self.users:
                    self.send(model=model)
                    return
                try:
                    self._send(None)
                    for _ in () if at_once else self._events:
                        pass
                finally:
                    self._end()


def _ended(stack: contextlib.ExitStack, folder: str, owner: int) -> None:
    stack.close()
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
