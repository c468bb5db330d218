"""Runs `.tflite` models on an Edge TPU, another accelerator or the CPU, and measures them.

`predict` says what is in some pictures, `run` times models, `evaluate` scores one on labelled data,
and `compare` decides whether a new model is slower or less accurate than an old one. `inspect`
describes a model file, `doctor` checks the installation, and `soak` looks for thermal throttling.
Each function is also a subcommand of `feedline edgetpu`. `Model` runs a model in your own program.

Models run in worker processes, which may use another Python interpreter, so a runtime that crashes
or hangs does not end your program. Nothing here has been run on a physical Edge TPU.
"""

from feedline.edgetpu_bench._compare import compare
from feedline.edgetpu_bench._doctor import doctor
from feedline.edgetpu_bench._evaluate import evaluate
from feedline.edgetpu_bench._predict import predict
from feedline.edgetpu_bench._results import (
    AccuracyChange,
    Box,
    ChangedExample,
    Comparison,
    Evaluation,
    Judgement,
    Latency,
    ModelResult,
    OutputDifference,
    Picture,
    Prediction,
    Run,
    Trial,
    Verdict,
)
from feedline.edgetpu_bench._run import run
from feedline.edgetpu_bench._running import Model
from feedline.edgetpu_bench._settings import CLOCKS as CLOCKS
from feedline.edgetpu_bench._settings import RUNTIMES as RUNTIMES
from feedline.edgetpu_bench._settings import TASKS as TASKS
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench._soak import Period, Soak, soak
from feedline.edgetpu_bench.gate._baselines import load_baseline
from feedline.edgetpu_bench.gate._reference import Reference
from feedline.edgetpu_bench.model._batches import representative_dataset
from feedline.edgetpu_bench.model._decoding import parse_labels as parse_labels
from feedline.edgetpu_bench.model._model import ModelInfo, Segment, Tensor, inspect
from feedline.edgetpu_bench.reports._reports import write_csv, write_html, write_json, write_junit
from feedline.edgetpu_bench.reports._stored import as_json, load_run
from feedline.edgetpu_bench.reports._tables import as_text
from feedline.edgetpu_bench.runner._measuring import Interrupted
from feedline.edgetpu_bench.runner._system import Accelerator, Check, Machine

# The reference shows them in this order.
__all__ = [  # noqa: RUF022
    "Model",
    "predict",
    "run",
    "evaluate",
    "compare",
    "inspect",
    "doctor",
    "soak",
    "Settings",
    "as_json",
    "as_text",
    "load_baseline",
    "load_run",
    "representative_dataset",
    "write_csv",
    "write_html",
    "write_json",
    "write_junit",
    "Accelerator",
    "AccuracyChange",
    "Box",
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
    "Picture",
    "Prediction",
    "Reference",
    "Run",
    "Segment",
    "Soak",
    "Tensor",
    "Trial",
    "Verdict",
]
