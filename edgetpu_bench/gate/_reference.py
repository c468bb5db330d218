"""Reads the CSV files of Coral's benchmark scripts, also after a spreadsheet has saved them."""

import dataclasses
import math
import os
import re

from feedline import core, storage
from feedline.storage import spreadsheets

EMULATED = "# Measured under emulation."

_TIME = "INFERENCE_TIME"
_MODELS = ("MODEL", "MODELS")
_DETAILS = ("IMAGE", "IMAGE_NAME", "DATA_SET")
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


def parse_reference(path: str, content: bytes, encoding: str | None = None) -> Reference:
    """Returns the times in a CSV file."""
    text = storage.decode_text(path, content, encoding, "--encoding")
    header, separator, listed = _table(path, text)
    model = next(column for column, name in enumerate(header) if name in _MODELS)
    detail = next((column for column, name in enumerate(header) if name in _DETAILS), None)
    time = header.index(_TIME)
    files = any(_has_file(cells) for _, cells in listed)
    table, warnings = [], []
    for line, cells in listed:
        where, name = f"{path}, line {line}", "".join(cells[model : model + 1])
        if _column_name(name) in _MODELS:  # Files that were joined repeat the header.
            continue
        # Among the names of files, a bare word is a sum or a heading, in whatever language.
        if _SUMMARY.fullmatch(name) or (files and name and not ("." in name or _has_file(cells))):
            warnings.append(f"{where}: {name!r:.60} is not a model, so the row is skipped.")
        else:
            cells = _fitted(where, cells, header, separator)
            number = spreadsheets.normalize_cell(cells[time]).removesuffix("ms").strip()
            table.append((line, number, cells))
    if not table:
        raise core.DataError(f"{path} lists no model.")
    remedy = "Give one of the times with more or fewer than three decimals."
    mark = spreadsheets.decimal_mark(path, (each[:2] for each in table), separator, remedy)
    rows: dict[str, Row] = {}
    for line, number, cells in table:
        where, value = f"{path}, line {line}", spreadsheets.number(number, mark)
        if value is None or not 0 < value < math.inf:
            raise core.DataError(f"{where}: {cells[time]!r:.60} is not a time in milliseconds.")
        names = cells[model].split(",") if header[model] == "MODELS" else [cells[model]]
        models = tuple(_unguarded(name.strip()) for name in names)
        row = Row(models, None if detail is None else _unguarded(cells[detail]), value)
        if not all(models) or "\0" in row.name or rows.setdefault(row.name, row) != row:
            raise core.DataError(
                f"{where}: the model {row.name!r:.100} has no valid name, or is listed with another "
                "time above."
            )
    column = None if detail is None else header[detail]
    return Reference(path, column, tuple(rows.values()), EMULATED in text, tuple(warnings))


def _has_file(cells: list[str]) -> bool:
    return any(".tflite" in cell.lower() for cell in cells)


def _table(path: str, text: str) -> tuple[list[str], str, list[storage.Row]]:
    """Returns the columns' names, the separator, and the rows without their empty last cells."""
    # The scripts put spaces between cells. A spreadsheet takes such a line for one cell, or splits
    # it at commas, and saves that.
    text = "\n".join(line.strip("\ufeff ").rstrip(",;\t") for line in re.split(r"\r\n?|\n", text))
    text = re.sub(r'(?m)^"((?:[^"\n]|"")*+)"$', lambda cell: cell[1].replace('""', '"'), text)
    data = re.sub(r"(?m)^\t*#.*", "", text).encode()

    def is_header(cells: list[str]) -> bool:
        if "TRAINING_TIME" in (names := {*map(_column_name, cells)}) and _TIME not in names:
            raise core.DataError(
                f"{path} holds training times, not inference times. Use a basic_engine or an "
                "inference reference."
            )
        return _TIME in names and not names.isdisjoint(_MODELS)

    options = storage.CsvOptions(aligned=True, is_header=is_header)
    if not (
        re.search(rb"\w", data) and any((found := storage.find_dialect(path, data, options)).names)
    ):
        raise core.DataError(
            f"{path} is not a reference: no line names the columns MODEL and {_TIME}, and it is "
            "not a result file."
        )
    header = [*map(_column_name, found.names)]
    if header.count(_TIME) > 1 or sum(name in _MODELS for name in header) > 1:
        raise core.DataError(f"{path} is ambiguous: its header names the model or the time twice.")
    quote = "|" if found.aligned and b'\n"' not in data else '"'
    below = storage.Lines(found.start, b"".join(data.splitlines(True)[found.start - 1 :]))
    rows = dataclasses.replace(found, quote=quote, padded=True).cut(below)
    filled = [
        storage.Row(line, _trimmed(cells, found.aligned)) for line, cells in rows if any(cells)
    ]
    return header, found.separator, filled


def _trimmed(cells: list[str], aligned: bool) -> list[str]:
    while not cells[-1]:
        cells.pop()
    return [*filter(None, cells)] if aligned else cells


def _column_name(cell: str) -> str:
    return "_".join(re.sub(r"[(\[]\s*ms\s*[)\]]", "", cell, flags=re.IGNORECASE).upper().split())


def _fitted(where: str, cells: list[str], header: list[str], separator: str) -> list[str]:
    like_a_row = re.compile(rf"\n.*(\.tflite|{re.escape(separator)}\d+[.,]\d)")
    if any(map(like_a_row.search, cells)):
        raise core.DataError(f"{where} opens a quote that would include the rows below it.")
    extra = len(cells) - len(header)
    listed = extra > 0 and header[0] == "MODELS" and separator == ","
    if listed and all(cell.endswith(".tflite") for cell in cells[: extra + 1]):
        return [",".join(cells[: extra + 1]), *cells[extra + 1 :]]
    lacking = {*header[len(cells) :]} & {*_MODELS, *_DETAILS, _TIME}
    if extra > 0 or lacking:
        raise core.DataError(
            f"{where} has {len(cells)} cells, and the header has {len(header)}: "
            f"{separator.join(cells)!r:.100}. Fix or remove the line, or start it with # if it is "
            "a comment."
        )
    return cells


def guarded(text: str) -> str:
    """Puts an apostrophe before text that would be read as a formula or a comment, and escapes newlines."""
    return re.sub(_CELL_START + _FORMULA, r"\1'", text.replace("\r", r"\r").replace("\n", r"\n"))


def _unguarded(text: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", text)
