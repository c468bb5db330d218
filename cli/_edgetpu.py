"""`feedline edgetpu`: measures models, and gates their latency and accuracy."""

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from feedline import core, edgetpu_bench
from feedline.cli import _batches, _model_text
from feedline.cli._commands import Group
from feedline.cli._status import Status
from feedline.cli._text import printable

_T = TypeVar(
    "_T", edgetpu_bench.Run, edgetpu_bench.Comparison, edgetpu_bench.Evaluation, edgetpu_bench.Soak
)

_DEFAULTS = edgetpu_bench.Settings()
# The fields of Settings that mean nothing without data.
_FOR_DATA = (
    "input_keys",
    "label_key",
    "weight_key",
    "label_offset",
    "output_name",
    "task",
    "reference_kernels",
    "accuracy_tolerance",
)
_WRITERS: dict[str, tuple[Callable[[Any, str], object], str]] = {
    "json": (
        edgetpu_bench.write_json,
        "write the result as JSON; the name - means standard output",
    ),
    "html": (edgetpu_bench.write_html, "write a report with plots, as one HTML page"),
    "junit": (edgetpu_bench.write_junit, "write JUnit XML, with a test case for each model"),
    "csv": (
        edgetpu_bench.write_csv,
        "write the CSV format of Coral's benchmark scripts; if FILE is a folder, the file in it is named "
        "as those scripts name it",
    ),
}


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(
        groups,
        "edgetpu",
        "measure and compare the latency and accuracy of models on an Edge TPU or the CPU",
    )

    def command(
        name: str, run: Callable[[argparse.Namespace], Status], summary: str, *files: str
    ) -> Any:
        parser = group.add(name, run, summary)
        for kind in files:
            dash: Any = {"nargs": "?", "const": "-"} if name in ("inspect", "doctor") else {}
            parser.add_argument(f"--{kind}", metavar="FILE", help=_WRITERS[kind][1], **dash)
        if name != "inspect":
            _add_settings(parser, name)
        if name in ("evaluate", "compare"):
            _add_data(parser, name)
        return parser.add_argument

    add = command(
        "run",
        _run,
        "measure models' latency, and optionally compare it with a stored baseline",
        *_WRITERS,
    )
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help=".tflite files (default: those that the reference lists)",
    )
    add(
        "--reference",
        metavar="FILE",
        help="the baseline: a file written by --json, a CSV file of Coral's benchmark scripts, or a "
        "folder with such a file for this machine",
    )
    add(
        "--models_dir",
        metavar="FOLDER",
        help="the folder that holds the models (default: the reference's folder, then its recorded paths)",
    )
    add(
        "--in_turn",
        action="store_true",
        help="also run the models one after another in a loop, to measure the cost of switching",
    )

    add = command(
        "compare",
        _compare,
        "check whether a new model is slower or less accurate than an old one",
        "json",
        "html",
        "junit",
    )
    add("baseline", metavar="BASELINE", help="the old .tflite model, or a result file of `run`")
    add("candidate", metavar="CANDIDATE", help="the new model, or a second result file")
    add(
        "--outputs",
        action="store_true",
        help="also give both models the same input, and report how their outputs differ",
    )
    add(
        "--output_tolerance",
        type=float,
        metavar="X",
        help="count a difference of more than X in any output as a regression; implies --outputs",
    )
    add(
        "--max_seconds",
        type=float,
        default=16,
        metavar="S",
        help="keep measuring for up to S seconds while the verdict is inconclusive (default: 16)",
    )

    add = command("evaluate", _evaluate, "measure a model's accuracy on labelled data", "json")
    add("model", metavar="MODEL", help="a .tflite file")

    add = command("inspect", _inspect, "show a model's tensors and ops, and where they run", "json")
    add("models", nargs="+", metavar="MODEL", help=".tflite files")

    add = command(
        "doctor", _doctor, "check the library, the runtime, the devices and the board", "json"
    )
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a compiled model to run, as a test that libedgetpu and the runtime work together",
    )

    add = command("soak", _soak, "watch latency and temperature over a long run", "json", "html")
    add("model", metavar="MODEL", help="a .tflite file")
    add(
        "--duration",
        type=float,
        default=600,
        metavar="S",
        help="the length of the test in seconds (default: 600)",
    )
    add(
        "--interval",
        type=float,
        metavar="S",
        help="the seconds that each row of the report covers (default: duration / 20, at most 10)",
    )


def _setting(group: Any, name: str, summary: str, **options: Any) -> None:
    """Adds a flag for a field of Settings."""
    default = getattr(_DEFAULTS, options.get("dest", name))
    shown = f" (default: {default})" if default not in (None, ()) and default is not False else ""
    group.add_argument(f"--{name}", help=summary + shown, default=argparse.SUPPRESS, **options)


def _add_data(parser: argparse.ArgumentParser, command: str) -> None:
    group = parser.add_argument_group("accuracy")
    _batches.add_arguments(group, required=command == "evaluate")
    add = functools.partial(_setting, group)
    add(
        "input_key",
        "the feature to use for a model input; repeat it for each input (default: the feature with "
        "the input's name, or image)",
        dest="input_keys",
        action="append",
        metavar="[NAME=]KEY",
    )
    add("label_key", "the feature that holds the labels (default: label or labels)", metavar="KEY")
    add(
        "weight_key",
        "the feature that holds weights for a regression model's errors",
        metavar="KEY",
    )
    add(
        "label_offset",
        "add N to each label; use 1 if the model's class 0 is the background",
        type=int,
        metavar="N",
    )
    add("output_name", "the output to score, if the model has several", metavar="NAME")
    add(
        "task",
        "how to score the model (default: regression for float labels that are not one-hot)",
        choices=edgetpu_bench.TASKS,
    )
    add(
        "reference_kernels",
        "use slow CPU kernels that give the same outputs on every processor",
        action="store_true",
    )
    if command == "compare":
        add(
            "accuracy_tolerance",
            "the accepted loss of top-1 accuracy, or relative increase in RMSE, as 0.01 or 1%%",
            type=_fraction,
            metavar="FRACTION",
        )


def _add_settings(parser: argparse.ArgumentParser, command: str) -> None:
    add = functools.partial(_setting, parser.add_argument_group("how models are run"))
    add(
        "python",
        "the Python interpreter that runs the models, such as a board's own",
        metavar="PATH",
    )
    add(
        "runtime",
        "the runtime to use (default: the first that is installed; for a compiled model, the oldest)",
        choices=edgetpu_bench.RUNTIMES,
    )
    add(
        "device",
        "the Edge TPU to use: usb, pci, :N, usb:N or pci:N; or cpu, to refuse compiled models. `run` "
        "also takes all, or several separated by commas",
    )
    add("clock", "the Edge TPU's clock speed", choices=edgetpu_bench.CLOCKS, type=str.lower)
    add("library", "the name or path of libedgetpu", metavar="PATH")
    add("threads", "the number of threads for ops on the CPU", type=int, metavar="N")
    add("timeout", "stop a model that makes no progress for S seconds", type=float, metavar="S")
    if command == "evaluate":
        return
    add(
        "input",
        "an image, .npy or .bin file to use as an input; repeat it for each input (default: random)",
        dest="inputs",
        action="append",
        metavar="[NAME=]FILE",
    )
    add(
        "input_shape",
        "the shape of a dynamic input",
        dest="input_shapes",
        action="append",
        metavar="[NAME=]1,96,96,3",
    )
    add("seed", "the seed for random inputs", type=int, metavar="N")
    add("warmup", "run the model for S seconds before measuring", type=float, metavar="S")
    add("system_root", "the folder that holds sys, proc and dev", metavar="FOLDER")
    if command in ("run", "compare"):
        add(
            "processes",
            "the number of processes that measure each model, one after another",
            type=int,
            metavar="N",
        )
        add("seconds", "how long each process measures", type=float, metavar="S")
        add(
            "tolerance",
            "the accepted change in latency, as 0.05 or 5%%",
            type=_fraction,
            metavar="FRACTION",
        )
        parser.add_argument(
            "--enable_assertion",
            action="store_true",
            help="exit with status 1 if the comparison fails, and 4 if it is inconclusive",
        )


def _fraction(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _settings(arguments: argparse.Namespace) -> edgetpu_bench.Settings:
    """Returns the settings, after checking that no report would be lost or would overwrite a model."""
    for kind in _WRITERS:
        path = getattr(arguments, kind, None) or ""
        if kind != "csv" and os.path.isdir(path):
            raise core.ArgumentError(f"--{kind} takes a file's name, and {path} is a folder.")
        if path.lower().endswith(".tflite") or (path == "-" and kind != "json"):
            raise core.ArgumentError(
                f"--{kind} takes the name of the file to write, and not {path}."
            )
    names = [field.name for field in dataclasses.fields(_DEFAULTS) if field.name in arguments]
    return edgetpu_bench.Settings(**{name: getattr(arguments, name) for name in names})


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _report(result: Any, text: str, arguments: argparse.Namespace) -> None:
    """Writes the report files, and then prints, so that a closed pipe cannot lose a file."""
    failures = []
    for kind, (write, _) in _WRITERS.items():
        if (path := getattr(arguments, kind, None)) and path != "-":
            try:
                _tell(f"Wrote {write(result, path) or path}")
            except core.FeedlineError as error:
                failures.append(str(error))
    print(edgetpu_bench.as_json(result).rstrip() if arguments.json == "-" else printable(text))
    if failures:
        raise core.StorageError(" ".join(failures))


def _measured(measure: Callable[[], _T], arguments: argparse.Namespace) -> _T:
    """Reports the result. After Ctrl-C, that is what had been measured."""
    try:
        result = measure()
    except edgetpu_bench.Interrupted as interrupt:
        if getattr(interrupt.result, "models", True):
            _report(interrupt.result, edgetpu_bench.as_text(interrupt.result), arguments)
        raise
    except core.DamagedRecordError as error:  # Its usual exit status would read as a regression.
        raise core.DataError(str(error)) from error
    _report(result, edgetpu_bench.as_text(result), arguments)
    return result


def _gated(comparison: edgetpu_bench.Comparison | None, arguments: argparse.Namespace) -> Status:
    if not (comparison and arguments.enable_assertion):
        return Status.FINE
    if comparison.failed:
        return Status.FAILED
    return Status.UNDECIDED if comparison.verdict == "inconclusive" else Status.FINE


def _run(arguments: argparse.Namespace) -> Status:
    if arguments.enable_assertion and not arguments.reference:
        raise core.ArgumentError(
            "--enable_assertion needs a --reference to compare the models with."
        )
    measure = functools.partial(
        edgetpu_bench.run,
        arguments.models,
        _settings(arguments),
        reference=arguments.reference,
        models_dir=arguments.models_dir,
        in_turn=arguments.in_turn,
        progress=lambda name: _tell(f"Measuring {name}"),
    )
    result = _measured(measure, arguments)
    return _failure(result) or _gated(result.comparison, arguments)


def _failure(run: edgetpu_bench.Run | None) -> Status:
    failed = [model for model in run.models if model.error] if run else []
    # The report names the errors too, so a terminal would show them twice.
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        for model in failed:
            _tell(f"feedline: {model.name}: {model.error}")
    if any(model.fault == "runtime" for model in failed):
        return Status.DEVICE_FAILED
    return Status.UNUSABLE if failed else Status.FINE


def _evaluate(arguments: argparse.Namespace) -> Status:
    settings = _settings(arguments)

    def measure() -> edgetpu_bench.Evaluation:
        batches, classes = _batches.open_data(arguments, settings.threads)
        return edgetpu_bench.evaluate(arguments.model, batches, settings, classes=classes)

    _measured(measure, arguments)
    return Status.FINE


def _compare(arguments: argparse.Namespace) -> Status:
    settings = _settings(arguments)
    has_data = arguments.data is not None
    for name in (*_batches.FLAGS, *_FOR_DATA):
        if not has_data and getattr(arguments, name, None) is not None:
            flag = "input_key" if name == "input_keys" else name
            raise core.ArgumentError(f"--{flag} needs --data to measure the accuracy on.")

    def measure() -> edgetpu_bench.Comparison:
        batches, classes = (
            _batches.open_data(arguments, settings.threads) if has_data else (None, None)
        )
        return edgetpu_bench.compare(
            arguments.baseline,
            arguments.candidate,
            settings,
            data=batches,
            classes=classes,
            outputs=arguments.outputs,
            output_tolerance=arguments.output_tolerance,
            max_seconds=arguments.max_seconds,
            progress=lambda name: _tell(f"Measuring {name}"),
        )

    result = _measured(measure, arguments)
    return _failure(result.measured) or _gated(result, arguments)


def _inspect(arguments: argparse.Namespace) -> Status:
    models = []
    for path in arguments.models:
        try:
            models.append(edgetpu_bench.inspect(path))
        except core.FeedlineError as error:
            _tell(f"feedline: {error}")
    if models:
        _report(models, "\n\n".join(map(_model_text.describe, models)), arguments)
    return Status.FINE if len(models) == len(arguments.models) else Status.UNUSABLE


def _doctor(arguments: argparse.Namespace) -> Status:
    checks = edgetpu_bench.doctor(arguments.model, _settings(arguments))
    lines = [
        f"{each.status:<8} {each.name}: {each.found}"
        + f"\n{'':8} {each.remedy}" * bool(each.remedy)
        for each in checks
    ]
    _report(checks, "\n".join(lines), arguments)
    failed = {each.name for each in checks if each.status == "failed"}
    return (
        Status.FAILED if "manifest" in failed else Status.DEVICE_FAILED if failed else Status.FINE
    )


def _soak(arguments: argparse.Namespace) -> Status:
    measure = functools.partial(
        edgetpu_bench.soak,
        arguments.model,
        _settings(arguments),
        duration=arguments.duration,
        interval=arguments.interval,
        progress=lambda period: _tell(f"After {period.seconds:.1f} s: {period.p50_ms:.4g} ms"),
    )
    result = _measured(measure, arguments)
    return Status.DEVICE_FAILED if result.error else Status.FINE
