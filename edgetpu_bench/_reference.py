"""The old benchmark's CSV files: read as people save them, and judged by its rule."""

import csv
import dataclasses
import math
import os
import re
from collections.abc import Sequence

from feedline import core
from feedline.core import spreadsheets
from feedline.edgetpu_bench import _gate
from feedline.edgetpu_bench._results import Comparison, Judgement, ModelResult, Run, Verdict

TOLERANCE = 0.3

_TIME = "INFERENCE_TIME"
_MODELS = ("MODEL", "MODELS")
_DETAILS = ("IMAGE", "IMAGE_NAME", "DATA_SET")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_FILE_NAME = re.compile(
    r"(.*?)_(?:reference|benchmarks)_(?:inference_)?(.+?)(_\d{8}-\d{6})?\.csv", re.IGNORECASE
)

# Where a spreadsheet would start a cell, and take what follows for a formula.
_CELL_START = r'(^|[,;"\s|])'
_FORMULA = r"(?='*[-=+@])"


@dataclasses.dataclass(frozen=True)
class Row:
    """One line: models that run in turn, or just one; the image or data set; and the mean time."""

    models: tuple[str, ...]
    detail: str | None
    milliseconds: float

    @property
    def name(self) -> str:
        """What its result is called."""
        return ",".join(self.models) + (f" [{self.detail}]" if self.detail else "")


@dataclasses.dataclass(frozen=True)
class Reference:
    """A file of times.

    Attributes:
        detail: The name of the column between the model and the time, if there is one.
    """

    path: str
    detail: str | None
    rows: tuple[Row, ...]

    @property
    def family(self) -> str:
        """The benchmark that its name says it is of."""
        found = _FILE_NAME.fullmatch(os.path.basename(self.path))
        return found[1].lower() if found else "basic_engine"

    @property
    def machine(self) -> str | None:
        """The machine that its name says it is from."""
        found = _FILE_NAME.fullmatch(os.path.basename(self.path))
        return found[2].lower() if found else None


def parse_reference(path: str, content: bytes) -> Reference:
    """Returns the times in a CSV file."""
    lines = [
        (number, line)
        for number, line in spreadsheets.lines_of(path, content)
        if not line.lstrip().startswith("#")
    ]
    header, separator, rest = _header(path, lines)
    model = next(column for column, name in enumerate(header) if name in _MODELS)
    detail = next((column for column, name in enumerate(header) if name in _DETAILS), None)
    time = header.index(_TIME)
    table = []
    for number, line in rest:
        cells = _cells(line, separator)
        if any(cells) and [*map(_column_name, cells)] != header:
            table.append((number, _fitted(f"{path}, line {number}", cells, header, separator)))
    if not table:
        raise core.DataError(f"{path} lists no model.")
    texts = [
        (number, spreadsheets.spelled(cells[time]).removesuffix("ms").strip())
        for number, cells in table
    ]
    mark = spreadsheets.decimal_mark(
        path, texts, separator, "Give one of the times with more or fewer than three decimals."
    )
    rows: dict[str, Row] = {}
    for (number, cells), (_, text) in zip(table, texts, strict=True):
        value = spreadsheets.number(text, mark)
        if value is None or not 0 < value < math.inf:
            raise core.DataError(
                f"{path}, line {number}: {cells[time]!r:.60} is not a time in milliseconds."
            )
        names = cells[model].split(",") if header[model] == "MODELS" else [cells[model]]
        row = Row(
            tuple(_unguarded(name.strip()) for name in names),
            None if detail is None else _unguarded(cells[detail]),
            value,
        )
        if not all(row.models) or "\0" in row.name or rows.setdefault(row.name, row) != row:
            raise core.DataError(
                f"{path}, line {number}: the model {row.name!r:.100} has no valid name, or is "
                "listed with another time above."
            )
    return Reference(path, None if detail is None else header[detail], tuple(rows.values()))


def _header(
    path: str, lines: list[tuple[int, str]]
) -> tuple[list[str], str, list[tuple[int, str]]]:
    """Returns the columns' names, the separator, and the lines below."""
    for place, (_, line) in enumerate(lines[:100]):
        for separator in _SEPARATORS:
            names = [*map(_column_name, _cells(line, separator))]
            if set(names) & set(_MODELS) and _TIME in names:
                if names.count(_TIME) > 1 or sum(name in _MODELS for name in names) > 1:
                    raise core.DataError(
                        f"{path} is ambiguous: its header names the model or the time twice."
                    )
                return names, separator, lines[place + 1 :]
            if "TRAINING_TIME" in names:
                raise core.DataError(
                    f"{path} times training, and not inference. Use a basic_engine or an inference reference."
                )
    raise core.DataError(
        f"{path} is not a reference: "
        f"no line names the columns MODEL and {_TIME}, and it is not a result file."
    )


def _column_name(cell: str) -> str:
    return "_".join(re.sub(r"[(\[]\s*ms\s*[)\]]", "", cell, flags=re.IGNORECASE).upper().split())


def _cells(line: str, separator: str) -> list[str]:
    """Returns the cells, less the empty ones at the end."""
    quote = '"'
    if separator == " ":
        # A spreadsheet takes the whole line for one cell, or splits it at commas, and saves that.
        line = line.strip().rstrip(",;\t")
        if line.startswith('"') and line.endswith('"') and '" ' not in line:
            line = line[1:-1].replace('""', '"')
        quote = '"' if line.startswith('"') else "|"
    try:
        cells = [
            cell.strip()
            for cell in next(
                csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True), []
            )
        ]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _fitted(where: str, cells: list[str], header: list[str], separator: str) -> list[str]:
    extra = len(cells) - len(header)
    if (
        extra > 0
        and header[0] == "MODELS"
        and separator == ","
        and all(c.endswith(".tflite") for c in cells[: extra + 1])
    ):
        return [",".join(cells[: extra + 1]), *cells[extra + 1 :]]
    needed = max(
        column for column, name in enumerate(header) if name in (*_MODELS, *_DETAILS, _TIME)
    )
    if extra > 0 or len(cells) <= needed:
        raise core.DataError(
            f"{where} has {len(cells)} cells, and the header has {len(header)}: "
            f"{separator.join(cells)!r:.100}. "
            "Mend or remove it, or start it with # if it is a remark."
        )
    return cells


def guarded(text: str) -> str:
    """Puts an apostrophe wherever a spreadsheet would see a formula, and spells out line breaks."""
    return re.sub(_CELL_START + _FORMULA, r"\1'", text.replace("\r", r"\r").replace("\n", r"\n"))


def _unguarded(text: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", text)


def mean_ms(model: ModelResult, family: str) -> float | None:
    """Returns the time that the old benchmark gives. Only pycoral's leaves out the input copy."""
    latency = (family != "inference" and model.latency_with_copy) or model.latency
    return latency.mean.value if latency else None


def judge(reference: Reference, run: Run) -> Comparison:
    """Applies the old rule: a mean more than 30% from the reference fails, on either side."""
    warnings, doubt = [], None
    if reference.machine not in (None, run.machine.name):
        warnings.append(
            f"The reference is from other hardware ({reference.machine}), and this is {run.machine.name}."
        )
    if run.machine.emulated:
        doubt = "the processor is emulated"
    elif reference.family == "imprinting" and "inference" not in os.path.basename(reference.path):
        doubt = "an imprinting reference times training, and not inference"
    found = {model.name: model for model in run.models}
    judgements = [
        _judged(row, found.get(row.name), reference.family, doubt) for row in reference.rows
    ]
    return Comparison(tuple(judgements), TOLERANCE, tuple(warnings))


def judge_files(baseline: Reference, candidate: Reference) -> Comparison:
    """Applies the old rule to two of its files."""
    found = {row.name: row.milliseconds for row in candidate.rows}
    judgements = [
        _by_old_rule(row, found[row.name])
        if row.name in found
        else _gate.unmeasured(row.name, None)
        for row in baseline.rows
    ]
    other = (
        None not in (baseline.machine, candidate.machine) and baseline.machine != candidate.machine
    )
    warnings = [
        f"The baseline is from other hardware ({baseline.machine}), and the candidate from "
        f"{candidate.machine}."
    ] * other
    return Comparison(tuple(filter(None, judgements)), TOLERANCE, tuple(warnings))


def _judged(row: Row, model: ModelResult | None, family: str, doubt: str | None) -> Judgement:
    if failure := _gate.unmeasured(row.name, model):
        return failure
    assert model
    judgement = _by_old_rule(row, mean_ms(model, family) or 0)
    if model.placement == "cpu" and _named_for_tpu(row.models):
        doubt = "the reference is an Edge TPU's, and this model is not compiled for one"
    return (
        dataclasses.replace(judgement, verdict="inconclusive", failed=False, reason=doubt)
        if doubt
        else judgement
    )


def _named_for_tpu(names: Sequence[str]) -> bool:
    return any("edgetpu" in os.path.basename(name).lower() for name in names)


def _by_old_rule(row: Row, milliseconds: float) -> Judgement:
    ratio = milliseconds / row.milliseconds
    verdict: Verdict = (
        "regression"
        if ratio > 1 + TOLERANCE
        else "improvement"
        if ratio < 1 - TOLERANCE
        else "unchanged"
    )
    side = "within" if verdict == "unchanged" else "outside"
    reason = f"{milliseconds:.4g} ms is {side} {TOLERANCE:.0%} of the reference's {row.milliseconds:g} ms"
    return Judgement(row.name, verdict, ratio, reason, failed=verdict != "unchanged")
