"""Measures models in a process of its own. It needs only Python 3.7, NumPy and a runtime.

It reads one job as a line of JSON, and prints events as lines of JSON after `MARK`. It says which
stage it has reached before each one, since a fault in a delegate kills the process without a word.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import platform
import signal
import sys
import time
from typing import Any, Callable

MARK = "feedline:"
DEFAULT_LIBRARY = "libedgetpu.so.1"

RUNTIMES = {
    "ai-edge-litert": "ai_edge_litert.interpreter",
    "tflite-runtime": "tflite_runtime.interpreter",
    "tensorflow": "tensorflow",
    "pycoral": "pycoral.utils.edgetpu",
}
# For the Edge TPU the older ones come first: libedgetpu is built for one runtime's version.
_FOR_TPU = ["pycoral", "tflite-runtime", "ai-edge-litert", "tensorflow"]

_BLOCK_SECONDS = 0.008
_LONGEST_BLOCK = 50
_MOST_ROUNDS_A_SECOND = 250  # More samples of a tiny model would only swell the result file.
_FEWEST_ROUNDS = 5


class Events:
    """The channel to the parent. Whatever a library prints goes to standard error."""

    def __init__(self, patience: float) -> None:
        self._out = os.fdopen(os.dup(1), "w")
        self._patience = int(patience) + 10
        os.dup2(2, 1)

    def send(self, event: str, **facts: Any) -> None:
        """Sends an event."""
        signal.alarm(self._patience)  # If the parent is gone, nothing else would end a hang.
        self._out.write("\n" + MARK + json.dumps(dict(facts, event=event)) + "\n")
        self._out.flush()


class Runtime:
    """One of the four runtimes, and libedgetpu."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        reasons = []
        for self.name in (
            [job["runtime"]] if job["runtime"] else _FOR_TPU if job["tpu"] else RUNTIMES
        ):
            try:
                self._module: Any = importlib.import_module(RUNTIMES[self.name])
                break
            except (ImportError, OSError) as error:
                reasons.append(f"{self.name}: {error}")
        else:
            raise ImportError("; ".join(reasons))
        self._own_delegate = self.name == "pycoral" and job["library"] == DEFAULT_LIBRARY
        inner = RUNTIMES["tflite-runtime" if self.name == "pycoral" else self.name]
        self._lite: Any = lambda: importlib.import_module(inner)
        packages = {RUNTIMES[self.name].partition(".")[0], inner.partition(".")[0], "numpy"}
        self.versions = {
            name: getattr(sys.modules.get(name), "__version__", None) for name in packages
        }

    def devices(self) -> list[dict[str, str]]:
        """Returns the Edge TPUs, and notes the library's version."""
        if self._own_delegate:
            self.versions["libedgetpu"] = getattr(
                self._module, "get_runtime_version", lambda: None
            )()
            return list(self._module.list_edge_tpus())

        class Device(ctypes.Structure):
            _fields_ = [("type", ctypes.c_int), ("path", ctypes.c_char_p)]

        library = ctypes.CDLL(self._job["library"])
        library.edgetpu_version.restype = ctypes.c_char_p
        library.edgetpu_list_devices.restype = ctypes.POINTER(Device)
        self.versions["libedgetpu"] = library.edgetpu_version().decode(errors="replace")
        count = ctypes.c_size_t()
        listed = library.edgetpu_list_devices(ctypes.byref(count))
        found = [
            {"type": "usb" if d.type else "pci", "path": d.path.decode()}
            for d in listed[: count.value]
        ]
        if listed:
            library.edgetpu_free_devices(listed)
        return found

    def delegate(self, device: str) -> Any:
        """Opens a device."""
        options = {"device": device}
        if self._job["clock"]:
            options["Performance"] = self._job["clock"].capitalize()
        lite = self._lite()
        load = (
            lite.lite.experimental.load_delegate
            if self.name == "tensorflow"
            else lite.load_delegate
        )
        try:
            return load(self._job["library"], options)
        except ValueError:
            # The library tells the reason only to its log, and only when asked.
            ctypes.CDLL(self._job["library"]).edgetpu_verbosity(1)
            return load(self._job["library"], options)

    def opener(self, device: str | None) -> Callable[[str, bool], Any]:
        """Returns a function from a path, and whether the model is compiled, to its interpreter."""
        threads = self._job["threads"]
        plain = (
            self._own_delegate
            and threads == 1
            and not self._job["clock"]
            and bool(self._job["subjects"])
        )
        delegates = [self.delegate(device)] if device and not plain else []

        def interpreter(path: str, compiled: bool) -> Any:
            if compiled and plain:
                return self._module.make_interpreter(path, device=device)
            lite = self._lite().lite if self.name == "tensorflow" else self._lite()
            chosen = delegates if compiled else None
            return lite.Interpreter(
                model_path=path, experimental_delegates=chosen, num_threads=threads
            )

        return interpreter


def _loaded(events: Events, opener: Any, model: dict[str, Any]) -> tuple[Any, list[Any], float]:
    """Returns a model's interpreter, its inputs with their indices, and the seconds that loading took."""
    numpy = importlib.import_module("numpy")
    arrays = [numpy.load(path) for path in model["inputs"]]
    events.send("stage", stage="load", model=model["path"])
    if model["needs_ml_dtypes"]:
        importlib.import_module("ml_dtypes")
    started = time.perf_counter()
    interpreter = opener(model["path"], model["compiled"])
    feeds = []
    for detail, array in zip(interpreter.get_input_details(), arrays):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
        # A dtype that NumPy cannot store, such as bfloat16, comes as float32.
        feeds.append(
            (detail["index"], array if array.dtype.kind == "S" else array.astype(detail["dtype"]))
        )
    interpreter.allocate_tensors()
    return interpreter, feeds, time.perf_counter() - started


class Subject:
    """What one sample times: a model's inference, or several models' in turn."""

    def __init__(self, events: Events, opener: Any, models: list[dict[str, Any]]) -> None:
        self.path = models[0]["path"]
        self._loaded = [_loaded(events, opener, model) for model in models]
        calls = [interpreter.invoke for interpreter, _, _ in self._loaded]
        self.invoke = calls[0] if len(calls) == 1 else lambda: [call() for call in calls]
        events.send("stage", stage="first", model=self.path)
        (first,) = timed(self.copy_and_invoke, 1)
        load = 1000 * sum(seconds for _, _, seconds in self._loaded)
        self.trial: dict[str, Any] = {
            "load_ms": load,
            "first_ms": first,
            "samples_ms": [],
            "with_copy_ms": [],
        }
        self.block = 1

    def copy_and_invoke(self) -> None:
        """Copies each model's inputs in, and runs it."""
        for interpreter, feeds, _ in self._loaded:
            for index, array in feeds:
                interpreter.set_tensor(index, array)
            interpreter.invoke()

    def save_outputs(self, path: str) -> None:
        """Saves the last model's outputs."""
        interpreter = self._loaded[-1][0]
        outputs = [
            interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()
        ]
        stored = [x.astype({"O": "S", "V": "f"}.get(x.dtype.kind, x.dtype)) for x in outputs]
        importlib.import_module("numpy").savez(path, *stored)

    def warm_up(self, seconds: float) -> None:
        """Runs until caches and clocks have settled, and sizes the blocks."""
        end, times = time.perf_counter() + seconds, timed(self.invoke, 1)
        while time.perf_counter() < end:
            times += timed(self.invoke, 1)
        self.block = max(1, min(int(1000 * _BLOCK_SECONDS / min(times)), _LONGEST_BLOCK))


def timed(call: Callable[[], Any], count: int) -> list[float]:
    """Returns the milliseconds of each of so many calls."""
    clock = time.perf_counter_ns
    ends = [clock()] * (count + 1)
    for number in range(1, count + 1):
        call()
        ends[number] = clock()
    return [max(end - start, 1) / 1e6 for start, end in zip(ends, ends[1:])]


def _yardstick() -> Callable[[], list[float]]:
    """Returns a function that times fixed work, which shows how fast the machine is at the moment.

    A neighbour slows each kind of work differently, so there are two: arithmetic, and branches.
    """
    numpy = importlib.import_module("numpy")
    matrix, product = numpy.ones((2, 128, 128), numpy.float32)
    works = [
        lambda: numpy.dot(matrix, matrix, product),
        lambda: [number & 7 for _ in range(10) for number in range(200)],
    ]
    return lambda: [sorted(timed(work, 5))[2] for work in works]


def _megabytes(field: str) -> float | None:
    try:
        with open("/proc/self/status") as status:
            return next(
                int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith(field)
            )
    except (OSError, StopIteration):
        return None


def _rounds(events: Events, subjects: list[Subject], seconds: float, job: dict[str, Any]) -> None:
    """Gives the subjects short turns, so that a burst of load falls on all of them alike."""
    yardstick = _yardstick() if job["yardstick"] else None
    started = told = time.perf_counter()
    readings: list[list[float]] = []
    rounds = 0
    while rounds < job.get("rounds", _FEWEST_ROUNDS) or time.perf_counter() < started + seconds:
        for subject in subjects[:: -1 if rounds % 2 else 1]:
            if len(subjects) > 1 or time.perf_counter() > told + 1:
                events.send("stage", stage="steady", model=subject.path)
                told = time.perf_counter()
            if len(subjects) > 1 or (yardstick and subject.block > 1):
                subject.invoke()  # Its weights come back into the caches, the Edge TPU's too.
            subject.trial["samples_ms"] += timed(subject.invoke, subject.block)
            if job["with_copy"]:
                subject.trial["with_copy_ms"] += timed(
                    subject.copy_and_invoke, -(-subject.block // 3)
                )
        if yardstick:
            readings.append(yardstick())
        rounds += 1
        if "rounds" not in job and rounds >= max(_FEWEST_ROUNDS, _MOST_ROUNDS_A_SECOND * seconds):
            break
    for subject in subjects:
        subject.trial.update(block=subject.block, yardstick_ms=readings)


def _measure(events: Events, job: dict[str, Any], runtime: Runtime, device: str | None) -> None:
    events.send("stage", stage="open")
    opener, before = runtime.opener(device), _megabytes("VmRSS")
    subjects = [Subject(events, opener, models) for models in job["subjects"]]
    for subject, path in zip(subjects, job["outputs"]):
        subject.save_outputs(path)
    gc.disable()
    for subject in subjects:
        for _ in range(int(job["warmup"]) + 1):  # In parts, or a long one would look like a hang.
            events.send("stage", stage="steady", model=subject.path)
            subject.warm_up(job["warmup"] / (int(job["warmup"]) + 1))
    if job["wait"]:
        events.send("ready")
        sys.stdin.readline()
    started = time.perf_counter()
    for period in range(1, job["periods"] + 1):
        left = started + period * job["seconds"] - time.perf_counter()
        if left <= 0 and period > 1:  # The one before ran over it.
            continue
        _rounds(events, subjects, left, job)
        peak = _megabytes("VmHWM")
        memory = {"peak_memory_mb": peak, "model_memory_mb": peak and before and peak - before}
        events.send("trials", trials=[dict(subject.trial, **memory) for subject in subjects])
        for subject in subjects:
            subject.trial.update(samples_ms=[], with_copy_ms=[])


def _work(events: Events, job: dict[str, Any]) -> None:
    events.send("stage", stage="import")
    runtime = Runtime(job)
    facts = {
        "runtime": runtime.name,
        "python": platform.python_version(),
        "processor": platform.machine(),
        "versions": runtime.versions,
    }
    events.send("facts", **facts)
    device = job["device"] if job["tpu"] else None
    if device:
        events.send("stage", stage="library")
        devices = runtime.devices()
        events.send("facts", devices=devices, **facts)
        kind, _, number = device.partition(":")
        matching = [each for each in devices if kind in ("", each["type"])][int(number) :]
        events.send("stage", stage="device")
        if not matching:
            raise LookupError(device)
        events.send("facts", device=matching[0])
    _measure(events, job, runtime, device)


def main() -> None:
    """Does the job on standard input."""
    job = json.loads(sys.stdin.readline())
    events = Events(job["patience"])
    try:
        _work(events, job)
    except Exception as error:
        events.send("error", message=str(error))
    else:
        events.send("done")
    # A runtime may crash or hang as it is torn down, and all has been said.
    os._exit(0)


if __name__ == "__main__":
    main()
