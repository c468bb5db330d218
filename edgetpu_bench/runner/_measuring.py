"""Prepares models for worker processes, and turns the workers' events into results."""

import contextlib
import dataclasses
import datetime
import itertools
import os
import platform
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import ModelResult, Run, Trial
from feedline.edgetpu_bench._settings import Settings, one_device
from feedline.edgetpu_bench.model import _inputs
from feedline.edgetpu_bench.model._model import ModelInfo, inspect
from feedline.edgetpu_bench.reports import _stored
from feedline.edgetpu_bench.runner import _bundle, _diagnosis, _process, _system, _worker
from feedline.edgetpu_bench.runner._process import Event, Outcome

Progress: TypeAlias = Callable[[str], object]


class Subject:
    """What is measured as a unit: a model, or several that run in turn. It collects its trials.

    Args:
        name: Its name in the results.
        paths: The models' files.
        settings: The settings that choose the inputs and the delegate.
        timed: Whether to make inputs for timing. If false, the models are given batches of data.
    """

    def __init__(
        self, name: str, paths: Sequence[str], settings: Settings, *, timed: bool = True
    ) -> None:
        self.name, self.paths, self.settings = name, tuple(paths), settings
        self.models = [inspect(path) for path in paths]
        self.warnings: list[str] = []
        self.inputs: list[list[core.Array]] = []
        for model in self.models:
            self.warnings += _placement_warnings(model, settings)
            self.inputs.append(_inputs.arrays_for(model, settings, self.warnings) if timed else [])
        self.tpu = not settings.delegate and any(model.segments for model in self.models)
        self.trials: list[Trial] = []
        self.outputs: list[core.Array] = []
        self.setup: dict[str, str] = {}

    @property
    def placement(self) -> str:
        """Where its ops run."""
        found = {"delegate" if self.settings.delegate else each.placement for each in self.models}
        return found.pop() if len(found) == 1 else "edgetpu+cpu"

    def described(self, model: ModelInfo, inputs: list[str]) -> Event:
        """Returns what a worker needs to load one of its models, whose inputs are in these files."""
        dtypes = [tensor.dtype for tensor in model.inputs + model.outputs]
        return {
            "path": os.path.abspath(model.path),
            "delegated": bool(model.segments or self.settings.delegate),
            "threads": self.settings.threads,
            "reference_kernels": self.settings.reference_kernels and not inputs,
            "inputs": inputs,
            "assigns_variables": "ASSIGN_VARIABLE" in model.cpu_ops,
            "needs_ml_dtypes": any(name.startswith(("bfloat", "float8")) for name in dtypes),
        }

    def result(self, **more: Any) -> ModelResult:
        """Returns what has been measured."""
        first = self.outputs[0] if self.outputs else np.zeros(0)
        return ModelResult(
            self.name,
            tuple(map(os.path.abspath, self.paths)),
            tuple(model.sha256 for model in self.models),
            self.placement,
            self.setup,
            tuple(self.trials),
            int(first.argmax()) if first.size and first.dtype.kind in "iuf" else None,
            warnings=tuple(self.warnings),
            **more,
        )


def _placement_warnings(model: ModelInfo, settings: Settings) -> list[str]:
    if settings.delegate:
        return []
    if model.segments and settings.device == "cpu":
        raise core.ArgumentError(
            f"{model.path} is compiled for the Edge TPU, and cannot run on the CPU. "
            "Use the model from before it was compiled."
        )
    named = "edgetpu" in os.path.basename(model.path).lower()
    if not model.segments and (named or settings.device not in (None, "cpu")):
        remedy = "Compile it with edgetpu_compiler."
        return [f"It is not compiled for the Edge TPU, so it ran on the CPU. {remedy}"]
    if not model.segments and (library := os.fspath(settings.library)) != _worker.DEFAULT_LIBRARY:
        missing = ", which does not exist," * (os.sep in library and not os.path.exists(library))
        return [
            f"The library {library}{missing} was not used: the model is not compiled for the Edge TPU, "
            "so it ran on the CPU. For another kind of accelerator, pass --delegate."
        ]
    if streamed := sum(segment.streamed_bytes for segment in model.segments) // 10**5:
        return [
            f"{streamed / 10} MB of its parameters are sent to the Edge TPU for each inference, "
            "so its latency depends on the speed of the USB or PCIe link."
        ]
    return []


class Interrupted(KeyboardInterrupt):
    """The `KeyboardInterrupt` that `run` and `soak` raise after Ctrl-C.

    Attributes:
        result: A `Run` or a `Soak` with what had been measured until then.
    """

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class WorkerError(core.DeviceError):
    """A worker failed.

    Attributes:
        model: The file that it was working on, if any.
    """

    model: str | None = None

    @classmethod
    def of(cls, outcome: Outcome, settings: Settings, *, tpu: bool) -> "WorkerError":
        """Returns the error for a worker that did not finish."""
        error = cls(_diagnosis.diagnose(outcome, settings, tpu=tpu))
        error.model = outcome.model
        return error


class Bench:
    """Runs worker processes on some subjects, which take turns within each."""

    def __init__(self, subjects: Sequence[Subject], settings: Settings, folder: str) -> None:
        self._subjects, self._folder = list(subjects), folder
        self._tpu = any(subject.tpu for subject in subjects)
        self._settings = _bundle.for_edgetpu(settings) if self._tpu else settings
        self._listed: list[Event] = []
        self._numbers = itertools.count()  # For the names of files.
        self._described = [
            [*map(each.described, each.models, map(self._saved, each.inputs))] for each in subjects
        ]

    def measure(self, listen: Callable[[Event], object] | None = None, **job: Any) -> None:
        """Runs one worker, and gives each subject its trials."""
        # The model that is loaded first may get a better memory layout, so the order alternates.
        order = list(range(len(self._subjects)))[:: -1 if len(self._subjects[0].trials) % 2 else 1]
        # Only the first worker saves the outputs. Until it has run, no subject has a setup.
        wanted = [] if self._subjects[0].setup or "device" in job else order
        outputs = [self._new_file("npz") for _ in wanted]
        told: list[Event] = []

        def heard(event: Event) -> None:
            told.extend(event.get("trials", ()))
            if listen:
                listen(event)

        self.work(heard, subjects=[self._described[n] for n in order], outputs=outputs, **job)
        for place, number in enumerate(order):
            self._subjects[number].trials.append(_stored.typed(Trial, told[place], ""))
        for number, path in zip(wanted, outputs, strict=True):
            with np.load(path) as stored:
                self._subjects[number].outputs = [stored[f"arr_{n}"] for n in range(len(stored))]

    def measure_together(self, devices: Sequence[str]) -> None:
        """Runs a worker on each device. They measure at the same time, and do nothing else meanwhile."""
        barrier = threading.Barrier(len(devices))

        def wait(event: Event) -> None:
            if event["event"] == "ready":
                with contextlib.suppress(threading.BrokenBarrierError):
                    barrier.wait()

        def work(device: str) -> None:
            try:
                self.measure(wait, device=device, wait=True, yardstick=False)
            finally:
                barrier.abort()

        core.in_threads(work, devices, len(devices))

    def distinct(self, devices: Sequence[str] | None) -> list[str]:
        """Returns one name for each of these Edge TPUs, or for each that the last worker found.

        It opens them one by one, which loads their firmware. After that libedgetpu's numbering of
        them is stable, so workers can open them at the same time.
        """
        names = devices or [f":{number}" for number in range(len(self._listed))]
        found: dict[str, str] = {}
        for name in names if len(names) > 1 else ():
            path = self.work(None, subjects=[], periods=0, device=name).facts["device"]["path"]
            found.setdefault(path, name)
        return list(found.values())

    def work(self, listen: Callable[[Event], object] | None, **job: Any) -> Outcome:
        """Runs one worker, whose events go to `listen`."""
        job["device"] = job.get("device") or one_device(self._settings.device)
        job = {"subjects": self._described, "tpu": self._tpu, **job}
        outcome = _process.work(self._settings, job, listen)
        if not outcome.done:
            raise WorkerError.of(outcome, self._settings, tpu=self._tpu)
        self._listed = outcome.facts.get("devices", [])
        for subject in self._subjects:
            note(outcome, subject)
        return outcome

    def _new_file(self, suffix: str) -> str:
        return os.path.join(self._folder, f"{next(self._numbers)}.{suffix}")

    def _saved(self, arrays: Sequence[core.Array]) -> list[str]:
        paths = [self._new_file("npy") for _ in arrays]
        with core.storage_errors("write the inputs to", self._folder):
            for path, array in zip(paths, arrays, strict=True):
                np.save(path, array)
        return paths


@contextlib.contextmanager
def bench(subjects: Sequence[Subject], settings: Settings) -> Iterator[Bench]:
    """Yields a Bench, with a folder for its files."""
    with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
        yield Bench(subjects, settings, folder)


def note(outcome: Outcome, subject: Subject) -> None:
    """Gives a subject the setup and the warnings of a worker that has run it."""
    facts, settings, warnings = outcome.facts, subject.settings, []
    setup = {key: facts[key] for key in ("runtime", "python")}
    setup |= dict(sorted(facts["versions"].items()), threads=settings.threads)
    setup["inputs"] = " ".join(str([*array.shape]) for array in itertools.chain(*subject.inputs))
    if any(-1 in tensor.signature for model in subject.models for tensor in model.inputs):
        setup["dynamic"] = "yes"
    if ("86" in facts["processor"]) != ("86" in platform.machine()):  # Only one of the two is x86.
        setup["emulating"] = facts["processor"]
    if settings.delegate:
        setup |= {"delegate": settings.delegate, "delegate_sha256": facts["delegate_sha256"]}
        setup["delegate_options"] = " ".join(sorted(settings.delegate_options))
    if subject.tpu:
        logged = re.search(r"Performance expectation(?::|.*Drop to) (\w+)", outcome.log)
        clock = logged[1].lower() if logged else settings.clock or "default"
        paths = {*subject.setup.get("device_path", "").split(), facts["device"]["path"]}
        setup |= {"device": facts["device"]["type"], "device_path": " ".join(sorted(paths))}
        setup["clock"] = clock
        if settings.clock not in (None, clock):
            setup["clock_asked"] = settings.clock
            warnings.append(
                f"The clock is {clock}, and not {settings.clock}: this libedgetpu is the -std build, "
                "which limits USB devices. The -max build has no such limit."
            )
        if outcome.done and not outcome.closed:
            warnings.append(
                f"libedgetpu {'hung' if outcome.hung else 'crashed'} while closing the Edge TPU. "
                "The measurements were complete by then, and are kept."
            )
    subject.setup = {name: str(value) for name, value in setup.items() if value}
    subject.warnings += [each for each in warnings if each not in subject.warnings]


@dataclasses.dataclass(frozen=True)
class Session:
    """The machine's state at the start of a run, before the run adds its own load."""

    settings: Settings
    machine: _system.Machine
    created: str

    @classmethod
    def start(cls, settings: Settings) -> "Session":
        """Reads the machine and the time."""
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        return cls(settings, _system.read_machine(settings.system_root), now)

    def finish(self, models: Sequence[ModelResult]) -> Run:
        """Returns the run, with the temperature and the USB speed as they are after the measurements."""
        machine = _system.read_machine(self.settings.system_root)
        machine = dataclasses.replace(machine, load=self.machine.load)
        for other in {model.setup.get("emulating") for model in models} - {None}:
            machine = dataclasses.replace(machine, name=f"emulated_{other}", emulated=True)
        tpu = any(model.trials and "edgetpu" in (model.placement or "") for model in models)
        return Run(self.created, machine, tuple(models), tuple(machine.warnings(tpu=tpu)))
