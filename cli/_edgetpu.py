"""`feedline edgetpu`: runs and measures models, and gates their latency and accuracy."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from feedline import core, edgetpu_bench, storage
from feedline.cli import _batches, _input, _model_text
from feedline.cli._commands import Group, Status
from feedline.cli._flags import add_flags, given
from feedline.cli._text import printable, tell
from feedline.edgetpu_bench import Comparison, Evaluation, Picture, Run, Soak

_T = TypeVar("_T", Run, Comparison, Evaluation, Soak, list[Picture])

_WRITERS: dict[str, tuple[Callable[[Any, str], object], str]] = {
    "json": (edgetpu_bench.write_json, "write the result as JSON; - means standard output"),
    "html": (edgetpu_bench.write_html, "write a report with plots, as one HTML page"),
    "junit": (edgetpu_bench.write_junit, "write JUnit XML, with a test case for each model"),
    "csv": (
        edgetpu_bench.write_csv,
        "write the CSV format of Coral's benchmark scripts; if FILE is a folder, the file in it is named "
        "as those scripts name it",
    ),
}

_RUN_FLAGS = {
    "--reference FILE": "the baseline: a file written by --json, a CSV file of Coral's benchmark "
    "scripts, or a folder with such a file for this machine",
    "--models_dir FOLDER": "the folder that holds the models (default: the reference's folder, then "
    "its recorded paths)",
    "--in_turn": "also run the models one after another in a loop, to measure the cost of switching",
}
_PREDICT_FLAGS = {
    "--top_k N": "the number of classes to show for a classifier",
    "--threshold SCORE": "the lowest score to show (default: 0.5 for a detector)",
    "--output FOLDER": "write the pictures there, with their classes, boxes or masks drawn",
}
_COMPARE_FLAGS = {
    "--candidate_preprocess STEPS": "the candidate's own steps (default: those of --preprocess)",
    "--outputs": "also give both models the same input, and report how their outputs differ",
    "--output_tolerance X": "count a difference of more than X in any output as a regression; "
    "implies --outputs",
    "--max_seconds S": "keep measuring for up to S seconds while the verdict is inconclusive",
}
_SOAK_FLAGS = {
    "--duration S": "the length of the test in seconds",
    "--interval S": "the seconds that each row of the report covers (default: duration / 20, at most 10)",
}

# The fields of Settings, in the groups that the commands take.
_RUNNING = {
    "--python PATH": "the Python interpreter that runs the models, such as a board's own",
    "--runtime": "the runtime to use (default: the first that is installed; for a compiled model, "
    "the oldest)",
    "--device": "the Edge TPU to use: usb, pci, :N, usb:N or pci:N; or cpu, to refuse compiled "
    "models. `run` also takes all, or several separated by commas",
    "--clock": "the Edge TPU's clock speed",
    "--library PATH": "the name or path of libedgetpu",
    "--delegate LIB": "run the models with this LiteRT delegate, and not with libedgetpu",
    "--delegate_option KEY=VALUE": "an option for the delegate; may be repeated",
    "--threads N": "the number of threads for ops on the CPU",
    "--timeout S": "stop a model that makes no progress for S seconds",
}
_TIMING = {
    "--input [NAME=]FILE": "an image, .npy or .bin file to use as an input; repeat it for each input "
    "(default: random)",
    "--input_shape [NAME=]1,96,96,3": "the shape of a dynamic input",
    "--seed N": "the seed for random inputs",
    "--warmup S": "run the model for S seconds before measuring",
    "--system_root FOLDER": "the folder that holds sys, proc and dev",
}
_GATING = {
    "--processes N": "the number of processes that measure each model, one after another",
    "--seconds S": "how long each process measures",
    "--tolerance FRACTION": "the accepted change in latency, as 0.05 or 5%%",
}
_READING = {
    "--preprocess STEPS": "preprocessing steps, such as 'decode|resize(224)|value_range(-1, 1)'",
    "--labels FILE": "the names of the model's classes, one on each line, with or without its id",
    "--input_key [NAME=]KEY": "the feature to use for a model input; repeat it for each input "
    "(default: the feature with the input's name, or image)",
    "--output_name NAME": "the output to read, if the model has several",
    "--task": "what the model does (default: found from its outputs and the labels)",
    "--reference_kernels": "use slow CPU kernels that give the same outputs on every processor",
}
_SCORING = _READING | {
    "--batch_size N": "the number of examples to read at a time",
    "--label_key KEY": "the feature that holds the labels (default: label or labels)",
    "--weight_key KEY": "the feature that holds weights for a regression model's errors",
    "--label_offset N": "add N to each label; use 1 if the model's class 0 is the background",
}
_ACCURACY_TOLERANCE = {
    "--accuracy_tolerance FRACTION": "the accepted loss of top-1, mAP or mean IoU, or relative "
    "increase in RMSE, as 0.01 or 1%%",
}


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    summary = "run models on an Edge TPU or the CPU, and compare their latency and accuracy"
    group = Group(groups, "edgetpu", summary)

    parser = group.add("predict", _predict, "show the classes, objects or masks in some pictures")
    _add_shared(parser, ["json"], _RUNNING)
    parser.add_argument("model", metavar="MODEL", help="a .tflite file")
    parser.add_argument("files", nargs="+", metavar="FILE", help="image files")
    _add_settings(parser, _READING)
    add_flags(parser, edgetpu_bench.predict, _PREDICT_FLAGS)

    summary = "measure models' latency, and optionally compare it with a stored baseline"
    parser = group.add("run", _run, summary)
    _add_shared(parser, _WRITERS, _RUNNING | _TIMING | _GATING)
    models = ".tflite files (default: those that the reference lists)"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=models)
    add_flags(parser, edgetpu_bench.run, _RUN_FLAGS)
    encoding = "the encoding of a CSV reference, such as cp1252 or utf-16 (default: UTF-8)"
    _add_settings(parser, {"--encoding NAME": encoding})

    summary = "check whether a new model is slower or less accurate than an old one"
    parser = group.add("compare", _compare, summary)
    _add_shared(parser, ["json", "html", "junit"], _RUNNING | _TIMING | _GATING)
    _add_data(parser, _SCORING | _ACCURACY_TOLERANCE, required=False)
    add = parser.add_argument
    add("baseline", metavar="BASELINE", help="the old .tflite model, or a result file of `run`")
    summary = "the new model, or a second result file; or the same model, to try --delegate against the CPU"
    add("candidate", metavar="CANDIDATE", help=summary)
    add_flags(parser, edgetpu_bench.compare, _COMPARE_FLAGS)

    parser = group.add("evaluate", _evaluate, "measure a model's accuracy on labelled data")
    _add_shared(parser, ["json"], _RUNNING)
    _add_data(parser, _SCORING, required=True)
    parser.add_argument("model", metavar="MODEL", help="a .tflite file")

    parser = group.add("inspect", _inspect, "show a model's tensors and ops, and where they run")
    _add_shared(parser, ["json"], {}, nargs="?", const="-")
    parser.add_argument("models", nargs="+", metavar="MODEL", help=".tflite files")

    summary = "check the library, the runtime, the devices and the board"
    parser = group.add("doctor", _doctor, summary)
    of_edgetpu = {usage: x for usage, x in _RUNNING.items() if "--delegate" not in usage}
    _add_shared(parser, ["json"], of_edgetpu | _TIMING, nargs="?", const="-")
    model = "a compiled model to run, as a test that libedgetpu and the runtime work together"
    parser.add_argument("model", nargs="?", metavar="MODEL", help=model)

    parser = group.add("soak", _soak, "watch latency and temperature over a long run")
    _add_shared(parser, ["json", "html"], _RUNNING | _TIMING)
    parser.add_argument("model", metavar="MODEL", help="a .tflite file")
    add_flags(parser, edgetpu_bench.soak, _SOAK_FLAGS)


def _add_shared(parser: Any, reports: Iterable[str], flags: dict[str, str], **options: Any) -> None:
    """Adds the flags for report files, which take these options, and those for running models."""
    for kind in reports:
        parser.add_argument(f"--{kind}", metavar="FILE", help=_WRITERS[kind][1], **options)
    _add_settings(parser.add_argument_group("how models are run"), flags)
    if flags.keys() >= _GATING.keys():
        summary = "exit with status 1 if the comparison fails, and 4 if it is inconclusive"
        parser.add_argument("--enable_assertion", action="store_true", help=summary)


def _add_data(parser: argparse.ArgumentParser, flags: dict[str, str], *, required: bool) -> None:
    group = parser.add_argument_group("accuracy")
    _batches.add_arguments(group, required=required)
    _add_settings(group, flags)
    _input.add_arguments(parser)


def _add_settings(group: Any, flags: dict[str, str]) -> None:
    add_flags(
        group,
        edgetpu_bench.Settings,
        flags,
        runtime={"choices": edgetpu_bench.RUNTIMES},
        clock={"choices": edgetpu_bench.CLOCKS, "type": str.lower},
        task={"choices": edgetpu_bench.TASKS},
        tolerance={"type": _fraction},
        accuracy_tolerance={"type": _fraction},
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
        if os.path.isfile(path) and not path.startswith("/dev/"):
            storage.check_replaceable(os.path.abspath(path))
    return edgetpu_bench.Settings(**given(arguments, edgetpu_bench.Settings))


def _announce(name: str) -> None:
    tell(f"Measuring {name}")


def _report(result: Any, text: str, arguments: argparse.Namespace) -> None:
    """Writes the report files, and then prints, so that a closed pipe cannot lose a file."""
    failures = []
    for kind, (write, _) in _WRITERS.items():
        if (path := getattr(arguments, kind, None)) and path != "-":
            try:
                tell(f"Wrote {write(result, path) or path}")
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
    _report(result, edgetpu_bench.as_text(result), arguments)
    return result


def _gated(comparison: Comparison | None, arguments: argparse.Namespace) -> Status:
    if not (comparison and arguments.enable_assertion):
        return Status.FINE
    if comparison.failed:
        return Status.FAILED
    return Status.UNDECIDED if comparison.verdict == "inconclusive" else Status.FINE


def _run(arguments: argparse.Namespace) -> Status:
    if arguments.enable_assertion and not getattr(arguments, "reference", None):
        raise core.ArgumentError(
            "--enable_assertion needs a --reference to compare the models with."
        )
    options: Any = dict(given(arguments, edgetpu_bench.run), settings=_settings(arguments))
    result = _measured(lambda: edgetpu_bench.run(**options, progress=_announce), arguments)
    return _failure(result) or _gated(result.comparison, arguments)


def _failure(run: Run | None) -> Status:
    failed = [model for model in run.models if model.error] if run else []
    # The report names the errors too, so a terminal would show them twice.
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        for model in failed:
            tell(f"feedline: {model.name}: {model.error}")
    if any(model.fault == "runtime" for model in failed):
        return Status.DEVICE_FAILED
    return Status.UNUSABLE if failed else Status.FINE


def _predict(arguments: argparse.Namespace) -> Status:
    options: Any = dict(given(arguments, edgetpu_bench.predict), settings=_settings(arguments))
    _measured(lambda: edgetpu_bench.predict(**options), arguments)
    return Status.FINE


def _evaluate(arguments: argparse.Namespace) -> Status:
    settings, data = _settings(arguments), _batches.open_data(arguments)
    _measured(lambda: edgetpu_bench.evaluate(arguments.model, data, settings), arguments)
    return Status.FINE


def _compare(arguments: argparse.Namespace) -> Status:
    settings = _settings(arguments)
    scoring = (usage.split()[0][2:] for usage in _SCORING | _ACCURACY_TOLERANCE)
    # --encoding also serves baselines in CSV.
    for flag in sorted(
        {*_batches.FLAGS, *scoring, "candidate_preprocess"} - {"encoding", "batch_size"}
    ):
        value = getattr(arguments, "input_keys" if flag == "input_key" else flag, None)
        if value is not None and arguments.data is None:
            raise core.ArgumentError(f"--{flag} needs --data to measure the accuracy on.")

    def measure() -> Comparison:
        options = given(arguments, edgetpu_bench.compare)
        if arguments.data is not None:
            options["data"] = _batches.open_data(arguments)
        return edgetpu_bench.compare(**options, settings=settings, progress=_announce)

    result = _measured(measure, arguments)
    return _failure(result.measured) or _gated(result, arguments)


def _inspect(arguments: argparse.Namespace) -> Status:
    models = []
    for path in arguments.models:
        try:
            models.append(edgetpu_bench.inspect(path))
        except core.FeedlineError as error:
            tell(f"feedline: {error}")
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
    if "manifest" in failed:
        return Status.FAILED
    return Status.DEVICE_FAILED if failed else Status.FINE


def _soak(arguments: argparse.Namespace) -> Status:
    def progress(period: edgetpu_bench.Period) -> None:
        tell(f"After {period.seconds:.1f} s: {period.p50_ms:.4g} ms")

    options: Any = dict(given(arguments, edgetpu_bench.soak), settings=_settings(arguments))
    result = _measured(lambda: edgetpu_bench.soak(**options, progress=progress), arguments)
    return Status.DEVICE_FAILED if result.error else Status.FINE
