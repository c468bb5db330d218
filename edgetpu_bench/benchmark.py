"""Measures a model, and what the harness and `evaluate` add to a bare loop of `invoke()`."""

import importlib
import pathlib
from collections.abc import Callable
from typing import Any

from absl import flags

from feedline import edgetpu_bench, measure
from feedline.edgetpu_bench.benchmarks import labelled_images
from feedline.edgetpu_bench.runner import _worker
from feedline.tools.workloads import harness, models

_MODEL = flags.DEFINE_string(
    "model",
    None,
    "A .tflite file for the CPU. The default is a generated model that takes about 1 ms.",
)
_CLASSIFIER = flags.DEFINE_string(
    "classifier",
    None,
    "A quantised image classifier to evaluate. The default is about as slow as MobileNet v2.",
)
_EXAMPLES = flags.DEFINE_integer("examples", 1000, "How many images it is evaluated on.", 1)

_BUILT = pathlib.Path(__file__).absolute().parent / "model.tflite"
_CALLS = 8


def _loaded(path: str) -> Any:
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(
        path, num_threads=1
    )
    interpreter.allocate_tensors()
    return interpreter


def _overhead(path: str) -> measure.Figure:
    """Both loops drive one interpreter in short turns, or the machine's noise would hide the difference."""
    invoke = _loaded(path).invoke

    def bare() -> int:
        for _ in range(_CALLS):
            invoke()
        return _CALLS

    _, timed = harness.timings(
        bare, lambda: len(_worker.timed(invoke, _CALLS)), rounds=20 * harness.ROUNDS.value
    )
    title = "What the harness adds to a bare invoke() loop"
    return measure.Figure(title, 100 * (timed.ratio - 1), "%", limit=2)


def _evaluation() -> harness.Results:
    """Times whole calls of `evaluate`, the worker's start included, against `invoke()` alone."""
    path, count = _CLASSIFIER.value or _generated(models.classifier), _EXAMPLES.value
    invoke = _loaded(path).invoke
    batches = labelled_images.loader(count, edgetpu_bench.inspect(path).inputs[0].shape[1])
    bare, whole = harness.timings(
        lambda: len([invoke() for _ in range(count)]),
        lambda: edgetpu_bench.evaluate(path, batches).examples,
    )
    yield measure.Figure("A bare inference of the classifier", 1000 / bare.rate, "ms")
    title = f"What evaluate adds to that, on {count:,} JPEGs"
    yield measure.Figure(title, 100 * (whole.ratio - 1), "%", limit=10)


def _latency() -> harness.Results:
    path = _MODEL.value or (str(_BUILT) if _BUILT.exists() else _generated(models.convolutions))
    (model,) = edgetpu_bench.run(path).models
    if not (model.latency and model.latency_with_copy and model.load_ms and model.first_ms):
        raise SystemExit(model.error)
    times = {
        "Load": model.load_ms,
        "First inference": model.first_ms,
        "p50": model.latency.p50,
        "p99": model.latency.p99,
        "p50 with the input copy": model.latency_with_copy.p50,
    }
    yield from (measure.Figure(name, time.value, "ms") for name, time in times.items())
    yield _overhead(path)


def _generated(write: Callable[[pathlib.Path], object]) -> str:
    folder = harness.kept_folder(write.__name__, lambda at: write(pathlib.Path(at, "model")))
    return f"{folder}/model"


if __name__ == "__main__":
    harness.run({"latency": _latency, "evaluate": _evaluation})
