"""Prepares models for worker processes, and turns what those say into results."""

import concurrent.futures
import contextlib
import dataclasses
import datetime
import os
import platform
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import ModelResult, Run, Trial
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.model import _inputs
from feedline.edgetpu_bench.model._model import ModelInfo, inspect
from feedline.edgetpu_bench.reports import _stored
from feedline.edgetpu_bench.runner import _bundle, _diagnosis, _process, _system
from feedline.edgetpu_bench.runner._process import Event, Outcome

Progress: TypeAlias = Callable[[str], object]


class Subject:
    """What one sample times: a model, or several in turn. Its trials gather here.

    Args:
        name: For the results.
        paths: The models.
        settings: Says what they are fed.
    """

    def __init__(self, name: str, paths: Sequence[str], settings: Settings) -> None:
        self.name, self.paths = name, tuple(paths)
        self.models = [inspect(path) for path in paths]
        self.warnings = [
            warning for model in self.models for warning in _placement_warnings(model, settings)
        ]
        self.inputs = [_inputs.arrays_for(model, settings, self.warnings) for model in self.models]
        self.tpu = any(model.segments for model in self.models)
        self.trials: list[Trial] = []
        self.outputs: list[core.Array] = []
        self.setup: dict[str, str] = {}

    def result(self, **more: Any) -> ModelResult:
        """Returns what has been measured."""
        placements = {model.placement for model in self.models}
        first = self.outputs[0] if self.outputs else np.zeros(0)
        return ModelResult(
            self.name,
            tuple(map(os.path.abspath, self.paths)),
            tuple(model.sha256 for model in self.models),
            placements.pop() if len(placements) == 1 else "edgetpu+cpu",
            self.setup,
            tuple(self.trials),
            int(first.argmax()) if first.size and first.dtype.kind in "iuf" else None,
            warnings=tuple(self.warnings),
            **more,
        )


def _placement_warnings(model: ModelInfo, settings: Settings) -> list[str]:
    if model.segments and settings.device == "cpu":
        raise core.ArgumentError(
            f"{model.path} is compiled for the Edge TPU, and cannot run on the CPU. "
            "Use the model as it was before compiling."
        )
    if not model.segments and (
        settings.device not in (None, "cpu") or "edgetpu" in os.path.basename(model.path).lower()
    ):
        return [
            "It is not compiled for the Edge TPU, so this is a CPU time. Compile it with edgetpu_compiler."
        ]
    if streamed := sum(segment.streamed_bytes for segment in model.segments) // 10**5:
        return [
            f"{streamed / 10} MB of its parameters are sent to the Edge TPU for each inference, "
            "so the link's speed counts."
        ]
    return []


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been measured by then as `result`."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class WorkerError(core.DeviceError):
    """A worker failed.

    Attributes:
        model: The file that it was working on, if any.
    """

    model: str | None = None


class Bench:
    """Runs worker processes on some subjects, which take turns within each."""

    def __init__(self, subjects: Sequence[Subject], settings: Settings, folder: str) -> None:
        self._subjects, self._folder = list(subjects), folder
        self._tpu = any(subject.tpu for subject in subjects)
        self._settings = _bundle.for_edgetpu(settings) if self._tpu else settings
        self._described = [
            [
                self._describe(f"{s}-{m}", model, arrays)
                for m, (model, arrays) in enumerate(zip(each.models, each.inputs, strict=True))
            ]
            for s, each in enumerate(subjects)
        ]

    def watch(self, listen: Callable[[Event], object], **job: Any) -> None:
        """Runs one worker, whose trials go to `listen` and are not kept."""
        self._work({"subjects": self._described, **job}, listen)

    def measure(self, listen: Callable[[Event], object] | None = None, **job: Any) -> None:
        """Runs one worker, and gives each subject its trials."""
        # What is loaded first may lie better in memory, so the order changes from process to process.
        order = list(range(len(self._subjects)))[:: -1 if len(self._subjects[0].trials) % 2 else 1]
        wanted = [] if self._subjects[0].setup or "device" in job else order
        outputs = [os.path.join(self._folder, f"outputs-{number}.npz") for number in wanted]
        job = {"subjects": [self._described[n] for n in order], "outputs": outputs, **job}
        told: list[Event] = []

        def note(event: Event) -> None:
            told.extend(event.get("trials", ()))
            if listen:
                listen(event)

        outcome = self._work(job, note)
        for place, number in enumerate(order):
            subject = self._subjects[number]
            subject.setup = _setup(outcome, subject, self._settings)
            subject.trials.append(_stored.typed(Trial, told[place], ""))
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

        with concurrent.futures.ThreadPoolExecutor(len(devices)) as pool:
            list(pool.map(work, devices))

    def distinct(self, devices: Sequence[str] | None) -> list[str]:
        """Returns one name for each of these Edge TPUs, or for each that the library lists."""
        if devices is not None and len(devices) < 2:
            return list(devices)
        kinds = [
            each["type"]
            for each in self._work({"periods": 0, "device": ":0"}, None).facts["devices"]
        ]
        found: dict[object, str] = {}
        for name in devices or [f":{number}" for number in range(len(kinds))]:
            kind, _, number = name.partition(":")
            places = [place for place, each in enumerate(kinds) if kind in ("", each)][
                int(number) :
            ]
            found.setdefault(places[0] if places else name, name)
        return list(found.values())

    def _work(self, job: Event, listen: Callable[[Event], object] | None) -> Outcome:
        device = job.get("device") or self._settings.one_device()
        outcome = _process.work(self._settings, {**job, "tpu": self._tpu, "device": device}, listen)
        if not outcome.done:
            error = WorkerError(_diagnosis.diagnose(outcome, self._settings, tpu=self._tpu))
            error.model = outcome.model
            raise error
        return outcome

    def _describe(self, label: str, model: ModelInfo, arrays: list[core.Array]) -> Event:
        paths = [
            os.path.join(self._folder, f"input-{label}-{number}.npy")
            for number in range(len(arrays))
        ]
        with core.storage_errors("write the inputs to", self._folder):
            for path, array in zip(paths, arrays, strict=True):
                np.save(path, array)
        return {
            "path": os.path.abspath(model.path),
            "compiled": bool(model.segments),
            "inputs": paths,
            "needs_ml_dtypes": any(
                each.dtype.startswith(("bfloat", "float8")) for each in model.inputs + model.outputs
            ),
        }


@contextlib.contextmanager
def bench(subjects: Sequence[Subject], settings: Settings) -> Iterator[Bench]:
    """Yields a Bench, with a folder for its files."""
    with tempfile.TemporaryDirectory(prefix="feedline-") as folder:
        yield Bench(subjects, settings, folder)


def _setup(outcome: Outcome, subject: Subject, settings: Settings) -> dict[str, str]:
    facts = outcome.facts
    setup = {
        "runtime": facts["runtime"],
        "python": facts["python"],
        **dict(sorted(facts["versions"].items())),
    }
    setup["threads"] = settings.threads
    setup["inputs"] = " ".join(
        str(list(array.shape)) for arrays in subject.inputs for array in arrays
    )
    if any(-1 in tensor.signature for model in subject.models for tensor in model.inputs):
        setup["dynamic"] = "yes"
    if ("86" in facts["processor"]) != ("86" in platform.machine()):
        setup["emulating"] = facts["processor"]
    if subject.tpu:
        setup |= {"device": facts["device"]["type"], "clock": settings.clock or "default"}
    return {name: str(value) for name, value in setup.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Session:
    """The machine as a run starts. The load is read then, before the run adds its own."""

    settings: Settings
    machine: _system.Machine
    created: str

    @classmethod
    def start(cls, settings: Settings) -> "Session":
        """Reads the machine and the time."""
        now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        return cls(settings, _system.read_machine(settings.system_root), now)

    def finish(self, models: Sequence[ModelResult]) -> Run:
        """Returns the run. The heat and the USB speed are read now, after the devices have worked."""
        machine = dataclasses.replace(
            _system.read_machine(self.settings.system_root), load=self.machine.load
        )
        for other in {model.setup.get("emulating") for model in models} - {None}:
            machine = dataclasses.replace(machine, name=f"emulated_{other}", emulated=True)
        tpu = any(model.trials and model.placement != "cpu" for model in models)
        return Run(self.created, machine, tuple(models), tuple(machine.warnings(tpu=tpu)))
