"""Model latency and accuracy on the Edge TPU and the CPU, and a gate that a noisy machine does not fool."""

from feedline.edgetpu_bench._compare import compare
from feedline.edgetpu_bench._doctor import doctor
from feedline.edgetpu_bench._evaluate import evaluate
from feedline.edgetpu_bench._results import (
    AccuracyChange,
    ChangedExample,
    Comparison,
    Evaluation,
    Judgement,
    Latency,
    ModelResult,
    OutputDifference,
    Run,
    Trial,
    Verdict,
)
from feedline.edgetpu_bench._run import run
from feedline.edgetpu_bench._settings import CLOCKS, RUNTIMES, TASKS, Settings
from feedline.edgetpu_bench._soak import Period, Soak, soak
from feedline.edgetpu_bench.gate._baselines import load_baseline
from feedline.edgetpu_bench.gate._reference import Reference
from feedline.edgetpu_bench.model._batches import representative_dataset
from feedline.edgetpu_bench.model._model import ModelInfo, Segment, Tensor, inspect
from feedline.edgetpu_bench.reports._reports import write_csv, write_html, write_json, write_junit
from feedline.edgetpu_bench.reports._stored import as_json, load_run
from feedline.edgetpu_bench.reports._tables import as_text
from feedline.edgetpu_bench.runner._measuring import Interrupted
from feedline.edgetpu_bench.runner._system import Accelerator, Check, Machine

__all__ = [
    "CLOCKS",
    "RUNTIMES",
    "TASKS",
    "Accelerator",
    "AccuracyChange",
    "ChangedExample",
    "Check",
    "Comparison",
    "Evaluation",
    "Interrupted",
    "Judgement",
    "Latency",
    "Machine",
    "ModelInfo",
    "ModelResult",
    "OutputDifference",
    "Period",
    "Reference",
    "Run",
    "Segment",
    "Settings",
    "Soak",
    "Tensor",
    "Trial",
    "Verdict",
    "as_json",
    "as_text",
    "compare",
    "doctor",
    "evaluate",
    "inspect",
    "load_baseline",
    "load_run",
    "representative_dataset",
    "run",
    "soak",
    "write_csv",
    "write_html",
    "write_json",
    "write_junit",
]
