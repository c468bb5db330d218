"""Reads the CSV files of Coral's benchmark scripts, also after a spreadsheet has saved them."""

import dataclasses
import math
import os
import re

from feedline import core
from feedline.storage import spreadsheets

EMULATED = "# Measured under emulation."

_TIME = "INFERENCE_TIME"
_MODELS = ("MODEL", "MODELS")
_DETAILS = ("IMAGE", "IMAGE_NAME", "DATA_SET")
_SEPARATORS = (*spreadsheets.SEPARATORS, " ")
_FILE_NAME = re.compile(
    r"(.*?)_(?:reference|benchmarks)_(?:inference_)?(.+?)(_\d{8}-\d{6})?\.csv", re.IGNORECASE
)
_SUMMARY = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|average|avg|mean|median|min(imum)?|max(imum)?)\W*", re.I
)

# Where a spreadsheet would start a cell, and take what follows for a formula.
_CELL_START = r'(^|[,;"\s|])'
_FORMULA = r"(?='*[-=+@#])"


@dataclasses.dataclass(frozen=True)
class Row:
    """One row of a CSV baseline.

    Attributes:
        models: The file name of the model, or those of several models that ran in turn.
        detail: The image or the data set, if the file has such a column.
        milliseconds: The mean time of an inference.
    """

    models: tuple[str, ...]
    detail: str | None
    milliseconds: float

    @property
    def name(self) -> str:
        """The name of the `ModelResult` that this row is compared with."""
        return ",".join(self.models) + (f" [{self.detail}]" if self.detail else "")


@dataclasses.dataclass(frozen=True)
class Reference:
    """A baseline that was read from a CSV file of Coral's benchmark scripts.

    Attributes:
        path: The file.
        detail: The name of its column of images or data sets, if it has one.
        rows: Its rows. Each has `models` (file names), `detail` and `milliseconds`.
        emulated: Whether a comment in the file says that it was measured under emulation.
        warnings: A message for each row that was skipped, such as a total.
    """

    path: str
    detail: str | None
    rows: tuple[Row, ...]
    emulated: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        """The benchmark that the file's name refers to, such as `"inference"` or `"basic_engine"`."""
        found = _FILE_NAME.fullmatch(os.path.basename(self.path))
        return found[1].lower() if found else "basic_engine"

    @property
    def machine(self) -> str | None:
        """The machine that the file's name refers to, such as `"rp4b"`, or `None`."""
        found = _FILE_NAME.fullmatch(os.path.basename(self.path))
        return found[2].lower() if found else None


def parse_reference(path: str, content: bytes) -> Reference:
    """Returns the times in a CSV file."""
    every = spreadsheets.lines_of(path, content)
    lines = [(number, line) for number, line in every if not line.lstrip().startswith("#")]
    header, separator, rest = _header(path, lines)
    model = next(column for column, name in enumerate(header) if name in _MODELS)
    detail = next((column for column, name in enumerate(header) if name in _DETAILS), None)
    time = header.index(_TIME)
    listed = [(number, _cells(line, separator)) for number, line in rest]
    files = any(_has_file(cells) for _, cells in listed)
    table, warnings = [], []
    for number, cells in listed:
        name = "".join(cells[model : model + 1])
        # Among the names of files, a bare word is a sum or a heading, in whatever language.
        if _SUMMARY.fullmatch(name) or (
            files and name and "." not in name and not _has_file(cells)
        ):
            if _column_name(name) not in _MODELS:
                warnings.append(
                    f"{path}, line {number}: {name!r:.60} is not a model, so the row is skipped."
                )
        elif any(cells) and [*map(_column_name, cells)] != header:
            table.append((number, _fitted(f"{path}, line {number}", cells, header, separator)))
    if not table:
        raise core.DataError(f"{path} lists no model.")
    texts = [
        (number, spreadsheets.normalize_cell(cells[time]).removesuffix("ms").strip())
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
    return Reference(
        path,
        None if detail is None else header[detail],
        tuple(rows.values()),
        any(EMULATED in line for _, line in every),
        tuple(warnings),
    )


def _has_file(cells: list[str]) -> bool:
    return any(".tflite" in cell.lower() for cell in cells)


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
                    f"{path} holds training times, not inference times. Use a basic_engine or an "
                    "inference reference."
                )
    raise core.DataError(
        f"{path} is not a reference: "
        f"no line names the columns MODEL and {_TIME}, and it is not a result file."
    )


def _column_name(cell: str) -> str:
    return "_".join(re.sub(r"[(\[]\s*ms\s*[)\]]", "", cell, flags=re.IGNORECASE).upper().split())


def _cells(line: str, separator: str) -> list[str]:
    """Returns the cells, without the empty ones at the end."""
    quote = '"'
    if separator == " ":
        # A spreadsheet takes the whole line for one cell, or splits it at commas, and saves that.
        line = line.strip().rstrip(",;\t")
        if line.startswith('"') and line.endswith('"') and '" ' not in line:
            line = line[1:-1].replace('""', '"')
        quote = '"' if line.startswith('"') else "|"
    cells = spreadsheets.cells_of(line, separator, quote)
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
            "Fix or remove the line, or start it with # if it is a comment."
        )
    return cells


def guarded(text: str) -> str:
    """Puts an apostrophe before text that would be read as a formula or a comment, and escapes newlines."""
    return re.sub(_CELL_START + _FORMULA, r"\1'", text.replace("\r", r"\r").replace("\n", r"\n"))


def _unguarded(text: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", text)
