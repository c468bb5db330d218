"""How models are run and measured."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from feedline import core
from feedline.edgetpu_bench.runner import _worker

Path: TypeAlias = str | os.PathLike[str]

RUNTIMES = tuple(_worker.RUNTIMES)
CLOCKS = ("low", "medium", "high", "max")
TASKS = ("classification", "regression", "detection", "segmentation")
SHORTEST, LONGEST = 1e-9, 1e8  # In seconds.


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options for running and judging models.

    Each function that takes `settings` also takes these fields as keyword arguments. The fields
    from `preprocess` to `accuracy_tolerance` apply only when a model is given data.

    Attributes:
        python: The Python interpreter for the worker processes. By default the current one.
        runtime: `"ai-edge-litert"`, `"tflite-runtime"`, `"tensorflow"` or `"pycoral"`. By default
            the first that the worker can import. For a compiled model, the oldest is tried first.
        device: The Edge TPU for a compiled model: `"usb"`, `"pci"`, `":N"`, `"usb:N"` or `"pci:N"`.
            `"cpu"` makes a compiled model an error. `run` also takes `"all"`, or several devices
            separated by commas, and uses them at the same time.
        clock: The Edge TPU's clock speed: `"low"`, `"medium"`, `"high"` or `"max"`.
        library: The name or the path of libedgetpu.
        delegate: The name or the path of another LiteRT delegate, to run any model with in place of
            libedgetpu. It is an error if it takes no node of the model.
        delegate_options: Its options, each as `"KEY=VALUE"`, or as a dict.
        threads: The number of threads for the ops that run on the CPU.
        inputs: Image, `.npy` or `.bin` files to use as inputs, each as `"NAME=FILE"`, or as
            `"FILE"` in the order of the model's inputs. An input with no file gets random values.
        input_shapes: The shapes of dynamic inputs, each as `"1,96,96,3"` or `"NAME=1,96,96,3"`.
        seed: The seed for random inputs.
        processes: The number of worker processes that measure each model, one after another.
        seconds: How long each process measures.
        warmup: How many seconds each process runs the model before it measures.
        timeout: The number of seconds without progress after which a worker counts as hung.
        tolerance: The relative change in latency that is accepted, such as 0.05 for 5%.
        system_root: The folder that holds `sys`, `proc` and `dev`.
        preprocess: The preprocessing steps, as `preprocessing.preprocess` takes them.
        labels: The names of the model's classes: a list, a dict by id, or a UTF-8 file. Each line of
            it is a name, or an id and a name with spaces or a colon between them. If all the data's
            classes have names from it, they are matched by name.
        postprocess: A function that decodes one example's outputs, such as YOLO's. It takes a dict of
            dequantised arrays. For a detector it returns `(boxes, classes, scores)`, where a box is
            ymin, xmin, ymax and xmax as fractions of the input. Otherwise it returns an array.
        batch_size: The number of examples to read from a dataset at a time.
        input_keys: The batch key for each of the model's inputs, as `"NAME=KEY"`, or as `"KEY"` in
            the order of the inputs. By default each input reads the key with its own name. A model
            with one input also accepts `"image"`, or the only key besides the label.
        label_key: The batch key of the labels. By default `"label"` or `"labels"`, which for a
            detector lie beside `"boxes"` or `"bbox"`. For a segmenter, the data's mask.
        weight_key: The batch key of the weights for a regression model's errors. For a classifier,
            examples with weight 0 are left out, and all others count equally.
        label_offset: A number that is added to each label to give the model's class.
        classes: The number of classes in the data. If given, the model must have `classes +
            label_offset` classes.
        output_name: The output to score, if the model has several.
        task: `"classification"`, `"regression"`, `"detection"` or `"segmentation"`. By default the
            model's outputs show the last two. Otherwise integer and one-hot labels mean
            classification, and other float labels mean regression.
        reference_kernels: Whether to evaluate with the runtime's reference CPU kernels. They are
            much slower, but give a quantised model the same outputs on every processor.
        accuracy_tolerance: The loss of accuracy that is accepted. 0.01 means one percentage point
            of top-1, mAP or mean IoU, or 1% of the baseline's root mean squared error.
        encoding: The encoding of baselines in CSV, such as `"cp1252"` or `"utf-16"`. By default UTF-8.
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
    encoding: str | None = None
    delegate: Path | None = None
    delegate_options: Sequence[str] = ()
    preprocess: Any = None
    labels: Path | Sequence[str] | Mapping[int, str] | None = None
    postprocess: Callable[[dict[str, core.Array]], Any] | None = None
    batch_size: int = 32

    def __post_init__(self) -> None:
        core.check_choice("runtime", self.runtime, [None, *RUNTIMES])
        core.check_choice("clock", self.clock, [None, *CLOCKS])
        core.check_choice("task", self.task, [None, *TASKS])
        for name in ("threads", "processes"):
            # As a plain int, because a worker gets its job as JSON.
            object.__setattr__(self, name, core.as_integer(name, getattr(self, name), 1, 10_000))
        core.as_integer("batch_size", self.batch_size, 1)
        core.as_integer("seed", self.seed, 0)
        core.as_integer("label_offset", self.label_offset, -(2**31), 2**31)
        if self.classes is not None:
            core.as_integer("classes", self.classes, 1)
        for name in ("seconds", "timeout", "tolerance", "warmup", "accuracy_tolerance"):
            least = 0 if name in ("warmup", "accuracy_tolerance") else SHORTEST
            value = core.as_number(name, getattr(self, name), least, LONGEST)
            object.__setattr__(self, name, value)
            if name.endswith("tolerance") and value >= 1:
                raise core.ArgumentError(
                    f"{name} must be a fraction, such as 0.05 for 5%, not {value}."
                )
        for name in ("inputs", "input_shapes", "input_keys", "delegate_options"):
            if isinstance(value := getattr(self, name), str | os.PathLike):
                object.__setattr__(self, name, (value,))
            elif isinstance(value, Mapping):
                object.__setattr__(self, name, tuple(f"{key}={x}" for key, x in value.items()))
        for option in self.delegate_options:
            if not self.delegate or "=" not in option:
                raise core.ArgumentError(
                    f"The delegate's option {option!r} must be KEY=VALUE, and needs --delegate."
                )
        indexed(self.device)

    @classmethod
    def of(cls, settings: "Settings | None", overrides: Mapping[str, Any]) -> "Settings":
        """Returns a copy of `settings`, or of the defaults if it is `None`, with `overrides` applied."""
        known = [field.name for field in dataclasses.fields(cls)]
        core.check_keywords(overrides, known, "There is no setting")
        return dataclasses.replace(settings or cls(), **overrides)


def one_device(device: str | None) -> str:
    """Returns the Edge TPU to use, such as "usb:0". It is an error if `device` names several."""
    if device == "all" or "," in (device or ""):
        raise core.ArgumentError(
            f"Only `run` uses several devices at once. Name one, not {device!r}."
        )
    return indexed(device)[0]


def indexed(devices: str | None) -> list[str]:
    """Gives each device an index, without which libedgetpu ignores its other options."""
    if devices is None or devices in ("cpu", "all"):  # No device is named, so start with the first.
        return [":0"]
    names = devices.split(",")
    if not all(re.fullmatch(r"(usb|pci)?(:[0-9]{1,4})?", name) for name in names):
        raise core.ArgumentError(
            f"device must be cpu, usb, pci, :N, usb:N, pci:N or all, not {devices!r}."
        )
    return list(dict.fromkeys(name if ":" in name else f"{name}:0" for name in names))
