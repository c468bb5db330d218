"""Measures a model, and what the harness adds to a bare loop of `invoke()`."""

import importlib
import os
import pathlib
import tempfile
from collections.abc import Iterator

from absl import flags

from feedline import edgetpu_bench, measure
from feedline.edgetpu_bench.runner import _worker
from feedline.tools.workloads import models

_MODEL = flags.DEFINE_string(
    "model", None, "A .tflite file for the CPU. By default one of about 1 ms."
)

_BUILT = pathlib.Path(__file__).parent / "model.tflite"
_CALLS = 8


def _overhead(path: str, rounds: int) -> measure.Figure:
    """Both loops drive one interpreter in short turns, or the machine's noise would hide the difference."""
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(path)
    interpreter.allocate_tensors()
    invoke = interpreter.invoke

    def bare() -> int:
        for _ in range(_CALLS):
            invoke()
        return _CALLS

    contenders = [
        measure.Contender("bare", bare),
        measure.Contender("harness", lambda: len(_worker.timed(invoke, _CALLS))),
    ]
    ratio = measure.compare("", contenders, rounds=rounds).timings[1].ratio
    return measure.Figure(
        "What the harness adds to a bare invoke() loop", 100 * (ratio - 1), "%", limit=2
    )


def _measure(rounds: int) -> Iterator[measure.Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        if _MODEL.value:
            path = os.path.join(os.environ.get("BUILD_WORKING_DIRECTORY", ""), _MODEL.value)
        else:
            path = str(
                _BUILT
                if _BUILT.exists()
                else models.convolutions(pathlib.Path(scratch, "model.tflite"))
            )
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
        yield _overhead(path, rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure, rounds=300)
