"""Writes results as JSON, as the CSV of Coral's benchmark scripts, as JUnit XML and as HTML."""

import csv
import datetime
import io
import os
import re
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from feedline import core, storage
from feedline.edgetpu_bench._results import Comparison, Run, parts_of
from feedline.edgetpu_bench._settings import Path
from feedline.edgetpu_bench._soak import Soak
from feedline.edgetpu_bench.gate import _baselines, _coral_rule, _reference
from feedline.edgetpu_bench.reports import _page, _stored

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_json(result: Any, path: Path) -> None:
    """Writes a result as JSON. A `Run` is written with every sample, and can serve as a baseline.

    Args:
        result: What any function that is also a command has returned.
        path: The file to write. Missing folders are created.
    """
    _write(path, _stored.as_json(result))


def write_html(result: Run | Comparison | Soak, path: Path) -> None:
    """Writes a result as one self-contained HTML page, with tables and plots.

    Args:
        result: What `run`, `compare` or `soak` returned.
        path: The file to write. Missing folders are created.
    """
    _write(path, _page.page(result))


def write_csv(run: Run, path: Path) -> str:
    """Writes each model's mean latency in the CSV format of Coral's benchmark scripts.

    Args:
        run: What `run` returned.
        path: The file to write, or a folder. In a folder the file gets the name that those scripts
            use, such as `basic_engine_benchmarks_<machine>_<time>.csv`.

    Returns:
        The path of the file.
    """
    reference = _reference.Reference("", None, ())
    if run.reference and os.path.isfile(run.reference):
        baseline = _baselines.load_baseline(run.reference, run.encoding)
        reference = baseline if isinstance(baseline, _reference.Reference) else reference
    rows = {
        row.name: [",".join(row.models), *[row.detail or ""] * bool(reference.detail)]
        for row in reference.rows
    }
    path = os.fspath(path)
    if os.path.isdir(path) or path.endswith(os.sep):
        stamp = datetime.datetime.fromisoformat(run.created).strftime("%Y%m%d-%H%M%S")
        path = os.path.join(path, f"{reference.family}_benchmarks_{run.machine.name}_{stamp}.csv")
    family = _reference.Reference(path, None, ()).family
    text = io.StringIO()
    text.write(f"{_reference.EMULATED}\r\n" * run.machine.emulated)
    writer = csv.writer(text, delimiter=" ", quotechar="|")
    first = "MODELS" if any(len(model.paths) > 1 for model in run.models) else "MODEL"
    writer.writerow(filter(None, [first, reference.detail, "INFERENCE_TIME"]))
    for model in run.models:
        if (mean := _coral_rule.mean_ms(model, family)) and model.speedup is None:
            cells = rows.get(model.name, [model.name, *["random"] * bool(reference.detail)])
            writer.writerow([*map(_reference.guarded, cells), f"{mean:.6f}"])
    _write(path, text.getvalue())
    return path


def write_junit(result: Run | Comparison, path: Path) -> None:
    """Writes a result as JUnit XML, with a test case for each model.

    A model that could not be run is an error, one that fails the gate is a failure, and one with an
    inconclusive verdict is skipped.

    Args:
        result: What `run` or `compare` returned.
        path: The file to write. Missing folders are created.
    """
    run, comparison = parts_of(result)
    measured = {model.name: model for model in run.models} if run and run is result else {}
    judged = {model.name: model for model in comparison.models} if comparison else {}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="feedline edgetpu")
    for name in measured | judged:
        case = SubElement(suite, "testcase", classname="edgetpu", name=name)
        model, judgement = measured.get(name), judged.get(name)
        if model and model.error:
            SubElement(case, "error", message=model.error)
        elif judgement and (judgement.failed or judgement.verdict == "inconclusive"):
            ratio = "" if judgement.ratio is None else f" ({judgement.ratio:.3f}x)"
            message = f"{judgement.verdict}{ratio}: {judgement.reason}"
            SubElement(case, "failure" if judgement.failed else "skipped", message=message)
        if model and (latency := model.latency):
            case.set("time", f"{latency.p50.value / 1000:.9f}")
            summary = f"p50 {latency.p50.value:.4g} ms on {model.placement}"
            SubElement(case, "system-out").text = "\n".join([summary, *model.warnings])
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    warnings = (warning for each in (run, comparison) if each for warning in each.warnings)
    SubElement(suite, "system-err").text = "\n".join(dict.fromkeys(warnings))
    indent(root)
    text = _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, "unicode"))
    _write(path, f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')


def _write(path: Path, text: str) -> None:
    content, name = text.encode(errors="backslashreplace"), os.fspath(path)
    with core.storage_errors("write", name):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        stream = name.startswith(("/dev/std", "/dev/fd/"))
        special = stream or (os.path.exists(name) and not os.path.isfile(name))
        with open(name, "ab") if special else storage.atomic_write(name) as file:
            file.write(content)
