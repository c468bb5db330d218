"""Measures what the timing loop, `Model` and `evaluate` add to a bare loop of `invoke()`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from feedline import adapters, edgetpu_bench, measure
from feedline.edgetpu_bench.runner import _worker
from feedline.tools.workloads import harness, models

litert, pillow = map(harness.Module, ["ai_edge_litert.interpreter", "PIL.Image"])

_CLASSIFIER = flags.DEFINE_string(
    "classifier",
    None,
    "A quantised image classifier to evaluate. The default takes about 2 ms on this machine.",
)
_EXAMPLES = flags.DEFINE_integer("examples", 1000, "How many images it is evaluated on.", 1)

_CALLS = 8


def _generated(write: Callable[..., object], **options: int) -> str:
    name = "_".join([write.__name__, *map(str, options.values())])
    return harness.kept_folder(name, lambda at: write(Path(at, "model"), **options)) + "/model"


def _classifier() -> str:
    """Returns the one that was given, or the one whose depth makes it take nearest to 2 ms."""
    paths = (_generated(models.classifier, layers=layers) for layers in range(7))
    return _CLASSIFIER.value or min(
        paths, key=lambda x: abs(min(_worker.timed(_invoke_of(x), 9)) - 2)
    )


def _invoke_of(path: str) -> Any:
    interpreter = litert.Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    return interpreter.invoke


def _write_images(count: int, folder: str) -> None:
    """Writes ten classes of blurred noise of 500x375, which takes about 60 kB as a photograph does."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = Path(folder, str(number % 10), f"{number}.jpg")
        path.parent.mkdir(exist_ok=True)
        pillow.fromarray(rng.integers(0, 256, (75, 100, 3), np.uint8)).resize((500, 375)).save(path)


def _latency() -> harness.Results:
    """Both loops drive one interpreter in short turns, or the machine's noise would hide the difference."""
    invoke = _invoke_of(_generated(models.convolutions))

    def bare() -> int:
        for _ in range(_CALLS):
            invoke()
        return _CALLS

    rounds = 20 * harness.ROUNDS.value
    _, timed = harness.timings(bare, lambda: len(_worker.timed(invoke, _CALLS)), rounds=rounds)
    yield measure.Figure("What the timing loop adds to a bare one", 100 * (timed.ratio - 1), "%", 2)


def _call() -> harness.Results:
    """Times calls of a `Model`, with 8-bit pixels of 224x224, against `invoke()` alone."""
    path = _generated(models.classifier, layers=2)
    invoke = _invoke_of(path)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    with edgetpu_bench.Model(path) as model:
        bare, whole = harness.timings(
            lambda: len([invoke() for _ in range(_CALLS)]),
            lambda: len([model(pixels) for _ in range(_CALLS)]),
            rounds=20 * harness.ROUNDS.value,
        )
    added = 1000 / bare.rate * (whole.ratio - 1)
    yield measure.Figure("What a call of Model adds to a bare invoke()", added, "ms", limit=0.3)


def _evaluation() -> harness.Results:
    """Times whole calls of `evaluate`, the worker's start included, against `invoke()` alone."""
    path, count = _classifier(), _EXAMPLES.value
    invoke, info = _invoke_of(path), edgetpu_bench.inspect(path)
    side, classes = info.inputs[0].shape[1], info.outputs[0].shape[-1]
    images = adapters.ImageFolder(harness.kept_folder(f"labelled_{count}", _write_images, count))
    steps = f"decode|resize_small({side * 8 // 7})|central_crop({side})|value_range(-1, 1)"
    bare, whole = harness.timings(
        lambda: len([invoke() for _ in range(count)]),
        lambda: edgetpu_bench.evaluate(path, images, preprocess=steps, classes=classes).examples,
    )
    yield measure.Figure("A bare inference of the classifier", 1000 / bare.rate, "ms")
    title = f"What evaluate adds to that, on {count:,} JPEGs"
    yield measure.Figure(title, 100 * (whole.ratio - 1), "%", limit=10)


if __name__ == "__main__":
    harness.run({"latency": _latency, "call": _call, "evaluate": _evaluation})
