"""How models are run and measured."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from feedline import core
from feedline.edgetpu_bench.runner import _worker

Path: TypeAlias = str | os.PathLike[str]

RUNTIMES = tuple(_worker.RUNTIMES)
CLOCKS = ("low", "medium", "high", "max")
TASKS = ("classification", "regression")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that all commands share. Each function also takes them as keywords.

    Attributes:
        python: The interpreter of the worker processes. By default this one.
        runtime: One of `RUNTIMES`. By default the first that the worker can import.
        device: "usb", "pci", ":N", "usb:N" or "pci:N" for a compiled model, or "cpu" to refuse one.
            `run` also takes "all", or several with commas between them, to use them at once.
        clock: The Edge TPU's: one of `CLOCKS`.
        library: The name or the path of libedgetpu.
        threads: For the ops that run on the CPU.
        inputs: Files to feed, as "FILE" in the order of the model's inputs or as "NAME=FILE". An
            input with none gets random values.
        input_shapes: For dynamic inputs, as "1,96,96,3" or "NAME=1,96,96,3".
        seed: For the random values.
        processes: The worker processes that measure a model, one after the other.
        seconds: For how long each measures.
        warmup: The seconds for which each runs a model before that.
        timeout: The seconds without progress after which a worker is taken to hang.
        tolerance: The change in latency that the gate accepts, as a share.
        system_root: Where `/sys`, `/proc` and `/dev` are.
        input_keys: For data: the batches' keys, in the order of the model's inputs or as "NAME=KEY".
            By default each input's own name; for a single input, also "image" or the only key.
        label_key: By default "label" or "labels".
        weight_key: Weights for a regression model's errors. A classifier leaves out the examples
            that weigh nothing, and counts each of the others once.
        label_offset: What is added to a label to give the model's class.
        classes: How many the data has. With the offset, the model must have as many.
        output_name: The output to score, if the model has several.
        task: One of `TASKS`. By default integers and one-hot vectors are classes, and floats are values.
        reference_kernels: Whether the data goes through the runtime's plain CPU kernels, which are
            much slower, and give a quantised model the same outputs on every processor.
        accuracy_tolerance: The loss that the gate accepts: of top-1 as a share of the examples, or of
            the root mean squared error as a share of the baseline's.
    """

    python: Path | None = None
    runtime: str | None = None
    device: str | None = None
    clock: str | None = None
    library: Path = _worker.DEFAULT_LIBRARY
    threads: int = 1
    inputs: Sequence[Path] = ()
    input_shapes: Sequence[str] = ()
    seed: int = 0
    processes: int = 6
    seconds: float = 0.4
    warmup: float = 0.05
    timeout: float = 60
    tolerance: float = 0.05
    system_root: Path = "/"
    input_keys: Sequence[str] = ()
    label_key: str | None = None
    weight_key: str | None = None
    label_offset: int = 0
    classes: int | None = None
    output_name: str | None = None
    task: str | None = None
    reference_kernels: bool = False
    accuracy_tolerance: float = 0.01

    def __post_init__(self) -> None:
        core.check_choice("runtime", self.runtime, [None, *RUNTIMES])
        core.check_choice("clock", self.clock, [None, *CLOCKS])
        core.check_choice("task", self.task, [None, *TASKS])
        for name in ("threads", "processes"):
            core.as_integer(name, getattr(self, name), 1, 10_000)
        core.as_integer("seed", self.seed, 0)
        core.as_integer("label_offset", self.label_offset, -(2**31), 2**31)
        if self.classes is not None:
            core.as_integer("classes", self.classes, 1)
        may_be_zero = ("warmup", "accuracy_tolerance")
        for name in ("seconds", "timeout", "tolerance", *may_be_zero):
            check_positive(name, value := getattr(self, name), or_zero=name in may_be_zero)
            if name.endswith("tolerance") and value >= 1:
                raise core.ArgumentError(f"{name} is a share, such as 0.05 for 5%, not {value}.")
        for name in ("inputs", "input_shapes", "input_keys"):
            if isinstance(value := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (value,))
        if self.device not in (None, "cpu", "all"):
            indexed(self.device or "")

    @classmethod
    def of(cls, settings: "Settings | None", overrides: Mapping[str, Any]) -> "Settings":
        """Returns `settings`, or the defaults, with these changes."""
        known = [field.name for field in dataclasses.fields(cls)]
        core.check_keywords(overrides, known, "There is no setting")
        return dataclasses.replace(settings or cls(), **overrides)

    def one_device(self) -> str:
        """Returns the device for a compiled model."""
        if self.device == "all" or "," in (self.device or ""):
            raise core.ArgumentError(
                f"Only `run` uses several devices at once. Name one, not {self.device!r}."
            )
        return ":0" if self.device in (None, "cpu") else indexed(self.device or "")[0]


def indexed(devices: str) -> list[str]:
    """Gives each device an index, without which libedgetpu ignores its other options."""
    names = devices.split(",")
    if not all(re.fullmatch(r"(usb|pci)?(:[0-9]{1,4})?", name) for name in names):
        raise core.ArgumentError(
            f"device must be cpu, usb, pci, :N, usb:N, pci:N or all, not {devices!r}."
        )
    return list(dict.fromkeys(name if ":" in name else f"{name}:0" for name in names))


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Requires a finite number above zero."""
    valid = isinstance(value, int | float) and math.isfinite(value) and 0 <= value < 1e8
    if not valid or not (value or or_zero):
        raise core.ArgumentError(f"{name} must be a positive number, not {value!r}.")
