"""Counts the latency gate's verdicts, and those of Coral's ±30% rule, on a machine with bursts of load."""

import collections
import contextlib
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import get_args

from absl import app, flags

from feedline import edgetpu_bench, measure
from feedline.edgetpu_bench.gate import _coral_rule
from feedline.tools.workloads import models

_TRIALS = flags.DEFINE_integer("trials", 100, "Comparisons of each kind.", 2)
_LOAD = flags.DEFINE_bool("load", True, "Whether another core has bursts of load.")

# Vector arithmetic and memory traffic, on and off for up to a few seconds each.
_BURSTS = """
import os, random, time, numpy
random.seed(0)
parent, matrix, block = os.getppid(), numpy.ones((200, 200), "f"), numpy.ones(8 << 20, "f")
while os.getppid() == parent:
    end = time.monotonic() + random.expovariate(1)
    while time.monotonic() < end:
        block += 1
        for _ in range(20):
            matrix @ matrix
    time.sleep(random.expovariate(1))
"""

# Coral's benchmark: the mean of 20 inferences with their input copies, and no warm-up.
_OLD = """
import sys, timeit, numpy
from ai_edge_litert.interpreter import Interpreter
model = Interpreter(sys.argv[1])
model.allocate_tensors()
(detail,) = model.get_input_details()
data = numpy.ones(detail["shape"], detail["dtype"])
print(timeit.timeit(lambda: (model.set_tensor(detail["index"], data), model.invoke()), number=20))
"""

_VERDICTS = get_args(edgetpu_bench.Verdict)


@contextlib.contextmanager
def bursts() -> Iterator[None]:
    """Keeps this process and its workers off one core, and loads that one."""
    *ours, other = sorted(os.sched_getaffinity(0))
    with subprocess.Popen(
        [sys.executable, "-c", _BURSTS], env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ) as load:
        os.sched_setaffinity(load.pid, [other])
        os.sched_setaffinity(0, ours or [other])
        try:
            yield
        finally:
            load.kill()


def _old_time(model: pathlib.Path) -> float:
    return float(
        subprocess.run([sys.executable, "-c", _OLD, model], capture_output=True, check=True).stdout
    )


def _calibrate(same: pathlib.Path, slower: pathlib.Path) -> None:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    seconds, ratios = [], []
    # The stored baseline was measured up to ten trials earlier, so it is some minutes old.
    stored = collections.deque([(edgetpu_bench.run(same), _old_time(same))], maxlen=10)
    for trial in range(_TRIALS.value):
        print(f"Trial {trial + 1} of {_TRIALS.value}", file=sys.stderr)
        baseline, old_baseline = stored[0]
        for label, model in (("10% slower", slower), ("itself", same)):
            started = time.monotonic()
            interleaved = edgetpu_bench.compare(same, model)
            seconds.append(time.monotonic() - started)
            ratios += [interleaved.models[0].ratio or 0] * (model is slower)
            run, old = edgetpu_bench.run(model), _old_time(model)
            counts[f"{label}: interleaved"][interleaved.verdict] += 1
            counts[f"{label}: stored baseline"][edgetpu_bench.compare(baseline, run).verdict] += 1
            counts[f"{label}: Coral's rule"][_coral_rule.verdict_for(old / old_baseline)] += 1
        stored.append((run, old))
    rows = [
        [name, *(str(count[verdict]) for verdict in _VERDICTS)]
        for name, count in sorted(counts.items(), key=lambda item: item[0][0], reverse=True)
    ]
    print(measure.table([f"Of {_TRIALS.value}, against", *_VERDICTS], rows))
    latency = stored[-1][0].models[0].latency
    assert latency
    print(
        f"\nThe model takes {latency.p50.value:.2f} ms, and the slower one "
        f"{statistics.median(ratios):.3f} times that."
    )
    print(
        f"An interleaved comparison took {statistics.median(seconds):.1f} s, and at most "
        f"{max(seconds):.1f} s."
    )
    print(f"Coral's rule fails on an improvement too. Machine: {baseline.machine.hardware()}.")


def _main(_: list[str]) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        bursts() if _LOAD.value else contextlib.nullcontext(),
    ):
        # The two files have the same name, since stored runs match models by name.
        paths = [pathlib.Path(scratch, str(layers), "model.tflite") for layers in (10, 11)]
        for path in paths:
            path.parent.mkdir()
            models.convolutions(path, int(path.parent.name))
        _calibrate(*paths)


if __name__ == "__main__":
    app.run(_main)
