"""Runs models in a process of its own. It needs only Python 3.7, NumPy and a runtime.

It reads one job as a line of JSON, and prints events as lines of JSON after `MARK`. It announces
each stage before starting it, because a fault in a delegate kills the process with no message.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import hashlib
import importlib
import json
import mmap
import os
import platform
import signal
import sys
import time
from typing import Any, Callable

MARK = "feedline:"
DEFAULT_LIBRARY = "libedgetpu.so.1"
NO_NODE = "The delegate took no node."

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
        self._told: tuple[str | None, float] = (None, 0)
        os.dup2(2, 1)

    def send(self, event: str, **facts: Any) -> None:
        """Sends an event."""
        signal.alarm(self._patience)  # If the parent is gone, nothing else would end a hang.
        self._out.write("\n" + MARK + json.dumps(dict(facts, event=event)) + "\n")
        self._out.flush()

    def begin(self, stage: str, model: str | None = None) -> None:
        """Announces a stage, and the model that it is for."""
        self.send("state", state={"stage": stage, "model": model, "done": stage == "close"})
        self._told = (model if stage == "steady" else None, time.perf_counter())

    def still_running(self, model: str) -> None:
        """Announces a model's inferences, unless that was done within the last second."""
        if model != self._told[0] or time.perf_counter() > self._told[1] + 1:
            self.begin("steady", model)

    def ask(self) -> Any:
        """Returns the parent's next message, or None if the parent is gone."""
        signal.alarm(0)
        return json.loads(sys.stdin.readline() or "null")


class SharedArrays:
    """A file that both processes map. It carries a call's inputs to the worker, and its outputs back."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._memory: Any = b""

    def put(self, arrays: list[Any]) -> list[Any]:
        """Copies arrays in, and returns the shape, the dtype and the offset of each."""
        places, end = [], 0
        for array in arrays:
            places.append((array.shape, array.dtype.str, end))
            end += -(-array.nbytes // 64) * 64
        if end >= len(self._memory):
            # Writing finds a full disk, where a map would crash.
            with open(self.path, "ab") as file:
                file.write(bytes(max(end + 1 - file.tell(), 0)))
        for view, array in zip(self.get(places), arrays):
            view[...] = array
        return places

    def get(self, places: list[Any]) -> list[Any]:
        """Returns views of the arrays, which are valid until the next `put`."""
        view = _numpy().ndarray
        try:
            return [view(shape, dtype, self._memory, at) for shape, dtype, at in places]
        except (TypeError, ValueError):  # The file has grown.
            with open(self.path, "r+b") as file:
                self._memory = mmap.mmap(file.fileno(), 0)
            return [view(shape, dtype, self._memory, at) for shape, dtype, at in places]


def _sha256_of_library(function: Any) -> str:
    """Returns the hash of the file that a loaded function came from."""
    found = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's path.
    ctypes.CDLL("libdl.so.2").dladdr(function, found)
    with open(found[0] or b"", "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


class Library:
    """The loaded libedgetpu."""

    def __init__(self, name: str) -> None:
        self.calls = ctypes.CDLL(name)
        self.calls.edgetpu_version.restype = ctypes.c_char_p

    def versions(self) -> dict[str, str]:
        """Returns its version, and its file's hash, the only way to tell a -std build from a -max one."""
        return {
            "libedgetpu": self.calls.edgetpu_version().decode(errors="replace"),
            "libedgetpu_sha256": _sha256_of_library(self.calls.edgetpu_version),
        }

    def devices(self) -> list[dict[str, str]]:
        """Returns the Edge TPUs in the order of their paths, each with the library's name for it.

        The library's own order changes, since it lists USB devices without firmware first.
        """

        class Device(ctypes.Structure):
            _fields_ = [("type", ctypes.c_int), ("path", ctypes.c_char_p)]

        self.calls.edgetpu_list_devices.restype = ctypes.POINTER(Device)
        count = ctypes.c_size_t()
        listed = self.calls.edgetpu_list_devices(ctypes.byref(count))
        found: list[dict[str, str]] = []
        for device in listed[: count.value]:
            kind = "usb" if device.type else "pci"
            # An older library refuses ":0", and none takes options with a bare "usb".
            name = f"{kind}:{sum(each['type'] == kind for each in found)}"
            found.append({"type": kind, "path": device.path.decode(), "name": name})
        if listed:
            self.calls.edgetpu_free_devices(listed)
        return sorted(found, key=lambda each: (each["type"], len(each["path"]), each["path"]))


class Runtime:
    """One of the four runtimes, and the Edge TPU or the other delegate that it has open."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        reasons = []
        usual = _FOR_TPU if job["tpu"] else list(RUNTIMES)
        for self.name in [job["runtime"]] if job["runtime"] else usual:
            # pycoral makes its interpreters with the tflite-runtime that it comes with.
            inner = RUNTIMES["tflite-runtime" if self.name == "pycoral" else self.name]
            try:
                importlib.import_module(RUNTIMES[self.name])
                module: Any = importlib.import_module(inner)
                break
            except (ImportError, OSError) as error:
                reasons.append(f"{self.name}: {error}")
        else:
            raise ImportError("; ".join(reasons))
        self._lite = module.lite if self.name == "tensorflow" else module
        self._experimental = module.lite.experimental if self.name == "tensorflow" else module
        packages = {RUNTIMES[self.name].partition(".")[0], inner.partition(".")[0], "numpy"}
        self.versions = {
            name: getattr(sys.modules.get(name), "__version__", None) for name in packages
        }
        self.delegates: list[Any] = []
        self.open_ms: float | None = None

    def open(self, library: Library, device: str) -> None:
        """Opens a device."""
        options = {"device": device}
        if self._job["clock"]:
            options["Performance"] = self._job["clock"].capitalize()
        # Only its log tells which clock the library chose, or why it could not open the device.
        library.calls.edgetpu_verbosity(2)
        self.load_delegate(self._job["library"], options)
        library.calls.edgetpu_verbosity(0)

    def load_delegate(self, library: str, options: dict[str, str]) -> None:
        """Loads a delegate, which opens its device."""
        started = time.perf_counter()
        self.delegates = [self._experimental.load_delegate(library, options)]
        self.open_ms = 1000 * (time.perf_counter() - started)

    def interpreter(self, model: dict[str, Any]) -> Any:
        """Returns a model's interpreter."""
        options = {}
        if model["reference_kernels"]:
            options["experimental_op_resolver_type"] = self._experimental.OpResolverType.BUILTIN_REF
        interpreter = self._lite.Interpreter(
            model_path=model["path"],
            experimental_delegates=self.delegates if model["delegated"] else None,
            num_threads=model["threads"],
            **options,
        )
        # No public call tells what a delegate took. The CPU's own is applied only later.
        ops: Any = getattr(interpreter, "_get_ops_details", None)
        asked = ops and model["delegated"] and self._job["delegate"]
        if asked and all(op["op_name"] != "DELEGATE" for op in ops()):
            raise ValueError(NO_NODE)
        return interpreter


class Model:
    """A loaded model, and the arrays that it is fed."""

    def __init__(self, events: Events, runtime: Runtime, model: dict[str, Any]) -> None:
        self.path, self._runtime, self._model = model["path"], runtime, model
        arrays = [_numpy().load(path) for path in model["inputs"]]
        events.begin("load", self.path)
        if model["needs_ml_dtypes"]:
            importlib.import_module("ml_dtypes")
        started = time.perf_counter()
        self._load()
        if len(arrays) == len(self._inputs):  # Else they come with each call.
            self.feeds = self._fitted(arrays, 0)
        self.load_ms = 1000 * (time.perf_counter() - started)

    def _load(self) -> None:
        self.interpreter = self._runtime.interpreter(self._model)
        self._inputs = self.interpreter.get_input_details()
        self._outputs = [each["index"] for each in self.interpreter.get_output_details()]
        self._shapes: Any = None

    def allocate(self, shapes: list[Any] | None = None) -> None:
        """Gives the inputs these shapes, or those that the file has, and allocates the tensors."""
        for detail, shape in zip(self.interpreter.get_input_details(), shapes or ()):
            if tuple(detail["shape"]) != shape:
                self.interpreter.resize_tensor_input(detail["index"], shape)
        self.interpreter.allocate_tensors()
        self._shapes = shapes

    def _fitted(self, arrays: list[Any], outer_axes: int) -> list[Any]:
        """Gives the inputs the arrays' shapes, and returns each array with its input's index."""
        shapes = [array.shape[outer_axes:] for array in arrays]
        if shapes != self._shapes:
            self.allocate(shapes)
        # A dtype that NumPy cannot store, such as bfloat16, comes as float32.
        return [
            (each["index"], x if x.dtype.kind == "S" else x.astype(each["dtype"], copy=False))
            for each, x in zip(self._inputs, arrays)
        ]

    def outputs(self) -> list[Any]:
        """Returns the last inference's outputs."""
        return [_storable(self.interpreter.get_tensor(index)) for index in self._outputs]

    def predict(self, events: Events, arrays: list[Any], resets: int) -> list[Any]:
        """Runs an inference on each row, and stacks the outputs. The first `resets` rows start afresh."""
        feeds, rows = self._fitted(arrays, 1), []
        for row in range(len(arrays[0])):
            events.still_running(self.path)
            if row < resets:
                if self._model["assigns_variables"]:  # No call resets resource variables.
                    self._load()
                    self._fitted(arrays, 1)
                self.interpreter.reset_all_variables()
            for index, array in feeds:
                self.interpreter.set_tensor(index, array[row, ...])
            self.interpreter.invoke()
            rows.append(self.outputs())
        return [each[0][None] if len(rows) == 1 else _numpy().stack(each) for each in zip(*rows)]


@functools.lru_cache(None)
def _numpy() -> Any:
    """Imports NumPy on first use, so that a missing NumPy is reported like a missing runtime."""
    return importlib.import_module("numpy")


def _storable(array: Any) -> Any:
    return array.astype({"O": "S", "V": "f"}.get(array.dtype.kind, array.dtype), copy=False)


class Subject:
    """What one sample times: a model's inference, or several models' in turn."""

    def __init__(self, events: Events, runtime: Runtime, models: list[dict[str, Any]]) -> None:
        self.path = models[0]["path"]
        self.models = [Model(events, runtime, model) for model in models]
        calls = [model.interpreter.invoke for model in self.models]
        self.invoke = calls[0] if len(calls) == 1 else lambda: [call() for call in calls]
        events.begin("first", self.path)
        self.trial: dict[str, Any] = {
            "open_ms": runtime.open_ms if any(model["delegated"] for model in models) else None,
            "load_ms": sum(model.load_ms for model in self.models),
            "first_ms": timed(self.copy_and_invoke, 1)[0],
            "samples_ms": [],
            "with_copy_ms": [],
        }
        self.block = 1

    def copy_and_invoke(self) -> None:
        """Copies each model's inputs in, and runs it."""
        for model in self.models:
            for index, array in model.feeds:
                model.interpreter.set_tensor(index, array)
            model.interpreter.invoke()

    def warm_up(self, seconds: float) -> None:
        """Runs until caches and clocks have settled, and sizes the blocks."""
        end, times = time.perf_counter() + seconds, timed(self.invoke, 1)
        while time.perf_counter() < end:
            times += timed(self.invoke, 1)
        self.block = max(1, min(int(1000 * _BLOCK_SECONDS / min(times)), _LONGEST_BLOCK))


def timed(call: Callable[[], Any], count: int) -> list[float]:
    """Calls a function `count` times, and returns the milliseconds that each call took."""
    clock = time.perf_counter_ns
    ends = [clock()] * (count + 1)
    for number in range(1, count + 1):
        call()
        ends[number] = clock()
    return [max(end - start, 1) / 1e6 for start, end in zip(ends, ends[1:])]


def _yardstick() -> Callable[[], list[float]]:
    """Returns a function that times fixed work, which shows how fast the machine is at the moment.

    Other load slows different kinds of work differently, so it times two: arithmetic and branching.
    """
    numpy = _numpy()
    matrix, product = numpy.ones((2, 128, 128), numpy.float32)
    works = [
        lambda: numpy.dot(matrix, matrix, product),
        lambda: [number & 7 for _ in range(10) for number in range(200)],
    ]
    return lambda: [sorted(timed(work, 5))[2] for work in works]


def _megabytes(field: str) -> float | None:
    try:
        with open("/proc/self/status") as status:
            line = next(line for line in status if line.startswith(field))
        return int(line.split()[1]) * 1024 / 1e6
    except (OSError, StopIteration):
        return None


def _rounds(events: Events, subjects: list[Subject], seconds: float, job: dict[str, Any]) -> None:
    """Times the subjects alternately in short blocks, so that a burst of load affects all equally."""
    yardstick = _yardstick() if job["yardstick"] else None
    started = time.perf_counter()
    readings: list[list[float]] = []
    rounds = 0
    while rounds < job.get("rounds", _FEWEST_ROUNDS) or time.perf_counter() < started + seconds:
        for subject in subjects[:: -1 if rounds % 2 else 1]:
            events.still_running(subject.path)
            if len(subjects) > 1 or (yardstick and subject.block > 1):
                subject.invoke()  # Reloads its weights into the CPU's and the Edge TPU's caches.
            subject.trial["samples_ms"] += timed(subject.invoke, subject.block)
            if job["with_copy"]:
                count = -(-subject.block // 3)
                subject.trial["with_copy_ms"] += timed(subject.copy_and_invoke, count)
        if yardstick:
            readings.append(yardstick())
        rounds += 1
        if "rounds" not in job and rounds >= max(_FEWEST_ROUNDS, _MOST_ROUNDS_A_SECOND * seconds):
            break
    for subject in subjects:
        subject.trial.update(block=subject.block, yardstick_ms=readings)


def _measure(events: Events, job: dict[str, Any], runtime: Runtime) -> None:
    before = _megabytes("VmRSS")
    subjects = [Subject(events, runtime, models) for models in job["subjects"]]
    for subject, path in zip(subjects, job["outputs"]):
        _numpy().savez(path, *subject.models[-1].outputs())
    gc.disable()
    for subject in subjects:
        for _ in range(int(job["warmup"]) + 1):  # In parts, or a long one would look like a hang.
            events.begin("steady", subject.path)
            subject.warm_up(job["warmup"] / (int(job["warmup"]) + 1))
    if job["wait"]:
        events.send("ready")
        events.ask()
    started = time.perf_counter()
    for period in range(1, job["periods"] + 1):
        left = started + period * job["seconds"] - time.perf_counter()
        if left <= 0 and period > 1:  # The previous period used up this one's time.
            continue
        _rounds(events, subjects, left, job)
        peak = _megabytes("VmHWM")
        memory = {"peak_memory_mb": peak, "model_memory_mb": peak and before and peak - before}
        events.send("trials", trials=[dict(subject.trial, **memory) for subject in subjects])
        for subject in subjects:
            subject.trial.update(samples_ms=[], with_copy_ms=[])


def _serve(events: Events, job: dict[str, Any], runtime: Runtime) -> None:
    """Answers each request, which is to load, to run or to drop a model, until one is None."""
    models: dict[int, Model] = {}
    files: dict[str, SharedArrays] = {}
    for request in iter(events.ask, None):
        number, places = request["model"], []
        if "load" in request:
            models[number] = Model(events, runtime, request["load"])
            models[number].allocate()
        elif "arrays" in request:
            file = files.setdefault(request["file"], SharedArrays(request["file"]))
            inputs = file.get(request["arrays"])
            places = file.put(models[number].predict(events, inputs, request["resets"]))
        else:
            del models[number]
            files.clear()
        events.send("answer", arrays=places)


def _work(events: Events, job: dict[str, Any]) -> None:
    events.begin("import")
    runtime = Runtime(job)
    events.send("facts", python=platform.python_version(), processor=platform.machine())
    events.send("facts", runtime=runtime.name, versions=runtime.versions)
    if job["tpu"]:
        events.begin("library")
        library = Library(job["library"])
        devices = library.devices()
        events.send("facts", devices=devices, versions={**runtime.versions, **library.versions()})
        kind, _, number = job["device"].partition(":")
        matching = [each for each in devices if kind in ("", each["type"])][int(number) :]
        events.begin("device")
        if not matching:
            raise LookupError(job["device"])
        events.send("facts", device=matching[0])
        events.begin("open")
        runtime.open(library, matching[0]["name"])
    if job["delegate"]:
        events.begin("delegate")
        sha256 = _sha256_of_library(ctypes.CDLL(job["delegate"]).tflite_plugin_create_delegate)
        events.send("facts", delegate_sha256=sha256)
        runtime.load_delegate(job["delegate"], job["delegate_options"])
    (_serve if job.get("serve") else _measure)(events, job, runtime)
    # Only now is the last reference to the delegate dropped, which closes the device.
    events.begin("close")
    runtime.delegates.clear()


def main() -> None:
    """Does the job on standard input."""
    job = json.loads(sys.stdin.readline())
    events = Events(job["timeout"])
    try:
        _work(events, job)
    except Exception as error:
        events.send("state", state={"error": str(error)})
    else:
        events.send("state", state={"closed": True})
    # A runtime may crash or hang as it is torn down, and every event has been sent.
    os._exit(0)


if __name__ == "__main__":
    main()
