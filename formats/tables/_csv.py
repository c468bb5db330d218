"""Reads CSV files as columns of strings, which get their types once all the files are surveyed."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.formats._arrow import arrow, plain
from feedline.formats.tables import _cell_types
from feedline.formats.tables._readers import Options, Survey, Text


class Csv(Text):
    """A CSV file. `choose_types` gives it the types of its columns, and the decimal `mark`."""

    mark = "."

    def survey(self, threads: int) -> None:
        """Reads the file again if it turns out to be tab-separated with no quoting."""
        self._layout = self._options.csv
        try:
            super().survey(threads)
        except storage.QuoteError:
            if not self._may_be_unquoted:
                raise
            self._layout = dataclasses.replace(self._layout, quote="")
            super().survey(threads)
        # Spreadsheets add empty columns at the end of a table.
        for name, given in zip(self._names, self._dialect.names, strict=True):
            if not (given or self.found.evidence.get(name)):
                self.found.types.pop(name, None)
                self.found.names.pop(name)

    @property
    def _may_be_unquoted(self) -> bool:
        return self._options.quoted is None and self._dialect.separator == "\t"

    def _blocks(self, whole_lines: bool = True) -> Iterator[storage.Lines]:
        head = next(text := super()._blocks(), storage.Lines(1, b""))
        self._dialect = storage.find_dialect(self.path, head.data, self._layout)
        self._names = _distinct(self._dialect.names)
        self._header = self._survey_of(arrow().schema((name, "string") for name in self._names))
        self.found.add(self._header)
        for line in self._dialect.preamble:
            above = f"{self.path}, line {line} is above the header. To confirm that, pass header=."
            self.found.note(core.DataError(above))
        skip = (
            storage.refuse if self._may_be_unquoted else functools.partial(self._skip, self.found)
        )
        return self._dialect.blocks(itertools.chain([head], text), skip)

    def _parse(self, block: storage.Lines) -> tuple[dict[str, Any], Survey]:
        found, dialect = Survey(), self._dialect
        cells = read_cells(dialect, block, functools.partial(self._skip, found), found.note)
        found.counts[()] = rows = len(cells[0])
        # Polars and DuckDB write a null of the only column as a blank line.
        if len(cells) == 1 and dialect.numeric:
            ends = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord("\n"))
            for at in np.flatnonzero(np.diff(ends, prepend=-1) == 1):
                found.note(core.DataError(f"{self.path}, line {block.first + at} is blank."))
        if self._may_be_unquoted and dialect.quote:
            _check_no_rows_are_merged(dialect, block)
        columns = {n: x for n, x in zip(self._names, cells, strict=True) if n in self._header.types}
        for name in columns:
            if "word" in self.found.evidence.get(name, ()) and name not in self._options.dtypes:
                continue  # It is text, whatever follows.
            kinds = _cell_types.kinds_of(
                column := columns[name], dialect.separator, name in self._options.dtypes
            )
            found.counts[name,] = 0 if kinds.pop("gap", None) is not None else rows
            found.evidence[name] = {
                kind: _cell_types.Cell(
                    column[row].as_py(), functools.partial(self._place, block.first, row)
                )
                for kind, row in kinds.items()
            }
        return columns, found

    def column(self, batch: Any, name: str, first_row: int) -> Any:
        """Converts the cells."""
        cells, kind = super().column(batch, name, first_row), self.found.types.get(name)
        if name not in self._header.types or cells.type != arrow().string():
            return cells
        if kind != cells.type:
            return _cell_types.converted(
                cells, name, kind, self.mark, lambda row: self._place(0, first_row + row)
            )
        if self._options.fill.is_for(name, kind):
            return cells
        # Null cells have no bytes, so they become empty with no copy.
        return arrow().Array.from_buffers(kind, len(cells), [None, *cells.buffers()[1:]])

    def _place(self, first: int, row: int) -> str:
        """Names the line of a row, counted from the block that starts in line `first`. It reads again."""
        blocks = self._dialect.blocks(super()._blocks(), repr)
        rows = (r for b in blocks if b.first >= first for r in self._dialect.rows(b, repr))
        return f"line {next(itertools.islice(rows, row, None)).line} of {self.path}"


def choose_types(files: list[Csv], options: Options) -> None:
    """Gives each column the type that fits its cells in all the surveyed files."""
    whole, are_mixed = Survey(), len({file._dialect.separator for file in files}) > 1
    for file in files:
        if are_mixed and file._dialect.separator != ";":
            _settle_on_points(file.found)
        whole.add(Survey(evidence={name: {} for name in file.found.types} | file.found.evidence))
    given = {name: options.type_of(name) for name in options.dtypes}
    for name, kinds in whole.evidence.items():
        if kinds.keys() <= {"mark"} and isinstance(fill := options.fill.value(name), int | float):
            given.setdefault(name, arrow().scalar(fill).type)  # It has no value of its own.
    types, mark = _cell_types.types_of(whole.evidence, given, options.csv.decimal)
    for file in files:
        file.found.types, file.mark = {name: types[name] for name in file.found.types}, mark


def _settle_on_points(found: Survey) -> None:
    """Unless a file has decimal commas itself, keeps another's from making its 1.500 thousands."""
    columns = found.evidence.values()
    if not any("," in kinds for kinds in columns):
        for kinds in columns:
            if "fraction." in kinds:
                kinds.setdefault(".", kinds["fraction."])


def _distinct(given: tuple[str, ...]) -> list[str]:
    """Names the columns that have no name, and numbers repeated names as pandas does."""
    names: dict[str, None] = {}
    for place, name in enumerate(given, 1):
        base = name or f"column_{place}"
        numbered = (f"{base}.{n}" for n in itertools.count(1) if f"{base}.{n}" not in given)
        names[next(n for n in itertools.chain([base], numbered) if n not in names)] = None
    return [*names]


def _check_no_rows_are_merged(dialect: storage.Dialect, block: storage.Lines) -> None:
    """Raises if two stray quotes make one row out of lines that each have a whole row's tabs."""
    tabs, quote = len(dialect.names) - 1, dialect.quote.encode()
    lines = block.data.split(b"\n") if quote in block.data else []
    odd = any(line.count(quote) % 2 for line in lines)
    for line, cells in dialect.cut(block) if odd else ():
        own = lines[(at := line - block.first) : at + "".join(cells).count("\n") + 1]
        if len(own) > 1 and all(each.count(b"\t") == tabs for each in own if each):
            raise storage.QuoteError(f"{dialect.path}, line {line} has a stray quote.")


def read_cells(
    dialect: storage.Dialect,
    block: storage.Lines,
    skip: storage.Skip = storage.refuse,
    note: storage.Skip = repr,
) -> list[Any]:
    """Returns what `dialect.rows` yields as an Arrow array for each column. An empty cell is null.

    It is thread-safe, and releases the GIL unless the block has irregular rows.
    """
    csv, names = arrow(".csv"), [*map(str, range(len(dialect.names)))]
    blank = len(names) == 1 and re.search(r"(?m)^[^\S\n]+$", block.data.decode())
    quote = dialect.quote.encode() in block.data and dialect.quote  # Parsing is faster without one.
    if not (dialect.padded or blank or block.data.startswith("\ufeff".encode())):
        with contextlib.suppress(arrow().ArrowInvalid):
            table = csv.read_csv(
                arrow().py_buffer(block.data),
                csv.ReadOptions(
                    use_threads=False, block_size=len(block.data) + 1, column_names=names
                ),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=quote or False,
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, arrow().string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            columns = [*map(plain, table)]
            if all(columns[n].index(dialect.names[n]).as_py() < 0 for n in dialect.numeric[-1:]):
                return columns
    rows = [row.cells for row in dialect.rows(block, skip, note)]
    return [arrow().array([row[n] or None for row in rows], "string") for n in range(len(names))]
