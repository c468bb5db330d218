"""Runs one worker process under a time limit."""

import contextlib
import dataclasses
import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from feedline import core
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.runner import _worker

Event = dict[str, Any]

_LOG_BYTES = 1 << 20
_SECONDS_TO_CLOSE = 10
_SETTINGS_SENT = ("runtime", "clock", "seconds", "warmup", "timeout")


@dataclasses.dataclass
class Outcome:
    """What a worker reported, and how it ended.

    Attributes:
        facts: Its runtime, versions and devices.
        stage: The last stage that it began.
        model: The model that it was working on.
        done: Whether it finished its work.
        closed: Whether it then closed the device, without a hang or a crash.
        error: The message of the exception that ended it.
        status: Its exit status, or minus the number of the signal that killed it.
        log: The end of its standard error.
    """

    facts: Event = dataclasses.field(default_factory=dict)
    stage: str = "start"
    model: str | None = None
    error: str | None = None
    done: bool = False
    closed: bool = False
    hung: bool = False
    status: int = 0
    log: str = ""


def work(
    settings: Settings, job: Event, listen: Callable[[Event], object] | None = None
) -> Outcome:
    """Runs a job to its end. After "ready", the worker waits until `listen` has returned."""
    outcome = Outcome()
    with running(settings, job, outcome) as (send, events):
        for event in events:
            if listen:
                listen(event)
            if event["event"] == "ready":
                send(None)
    return outcome


@contextlib.contextmanager
def running(
    settings: Settings, job: Event, outcome: Outcome
) -> Iterator[tuple[Callable[[Any], None], Iterator[Event]]]:
    """Starts a worker, and yields a function that sends it a message, and its events."""
    python = os.fspath(settings.python or sys.executable)
    defaults: Event = {
        **{name: getattr(settings, name) for name in _SETTINGS_SENT},
        "library": os.fspath(settings.library),
        "delegate": settings.delegate and os.fspath(settings.delegate),
        "delegate_options": dict(each.split("=", 1) for each in settings.delegate_options),
        "subjects": [],
        "outputs": [],
        "periods": 1,
        "with_copy": True,
        "yardstick": True,
        "wait": False,
    }
    with tempfile.TemporaryFile() as log:
        with _started(python, log) as process:
            _send(process, defaults | job)
            yield functools.partial(_send, process), _events(process, settings.timeout, outcome)
        outcome.status = process.returncode
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        outcome.log = log.read().decode(errors="replace")


@contextlib.contextmanager
def _started(python: str, log: IO[bytes]) -> Iterator["subprocess.Popen[bytes]"]:
    pipe, owner = subprocess.PIPE, os.getpid()
    try:
        process = subprocess.Popen(
            [python, _worker.__file__],
            0,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            env=_environment(python),
            start_new_session=True,
        )
    except OSError as error:
        raise core.ArgumentError(
            f"Cannot start {python}: {error.strerror}. --python must name a Python interpreter."
        ) from None
    with process:
        try:
            yield process
        finally:
            # Kill the whole process group: the interpreter may be a script that started another process.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if os.getpid() == owner:  # A forked process must leave its parent's worker alone.
                    os.killpg(process.pid, signal.SIGKILL)


def _environment(python: str) -> dict[str, str]:
    # The yardstick's BLAS would keep threads spinning beside the model.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    if os.path.abspath(shutil.which(python) or python) != os.path.abspath(sys.executable):
        # Another Python must not see the packages that Bazel's launcher gives this one.
        entries = environment.get("PYTHONPATH", "").split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(e for e in entries if ".runfiles" not in e)
    return environment


def _send(process: "subprocess.Popen[bytes]", message: Any) -> None:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.write(json.dumps(message).encode() + b"\n")


def _events(
    process: "subprocess.Popen[bytes]", timeout: float, outcome: Outcome
) -> Iterator[Event]:
    """Yields each event, after noting it in `outcome`."""
    assert process.stdout
    mark, pending = _worker.MARK.encode(), b""
    while not (outcome.closed or outcome.error is not None):
        timeout = min(timeout, _SECONDS_TO_CLOSE) if outcome.done else timeout
        if not select.select([process.stdout], [], [], timeout)[0]:
            outcome.hung = True
            return
        if not (more := process.stdout.read(1 << 16)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            return
        *lines, pending = (pending + more).split(b"\n")
        for event in (
            json.loads(line[len(mark) :].decode()) for line in lines if line.startswith(mark)
        ):
            if event["event"] == "facts":
                outcome.facts |= event
            elif event["event"] == "state":
                vars(outcome).update(event["state"])
            yield event
