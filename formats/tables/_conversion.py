"""Turns files of tables into batches that all have the same leaves, with no nulls."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.formats import _arrow
from feedline.formats._arrow import arrow
from feedline.formats.tables import _cell_types, _files, _readers
from feedline.formats.tables._csv import Csv
from feedline.formats.tables._json import Json
from feedline.formats.tables._readers import Options, Reader, Survey

_READERS: dict[str, type[Reader]] = {
    **{"parquet": _readers.Parquet, "arrow": _readers.Ipc, "text": _readers.Text},
    **{"csv": Csv, "tsv": Csv, "jsonl": Json, "json": Json},
}

# An internal stored column that holds the number of each row's file.
FILE = "feedline file"
SKIPPED = "feedline skipped"

_MOST_THREADS = 16  # Each holds a few blocks.


class Conversion:
    """Reads table files as batches, after a survey of them all has found one type for each column.

    Args:
        entries: The files.
        options: How to read them.
        scratch: A folder for temporary files.

    Attributes:
        notes: The meanings of the leaves, and under `SKIPPED` the lines that were left out.
    """

    def __init__(self, entries: Sequence[_files.Entry], options: Options, scratch: str) -> None:
        self._entries, self._options = entries, options
        self._hints: dict[Any, str] = {}
        self._dtypes = {
            name: arrow().string() if dtype.kind == "O" else arrow().from_numpy_dtype(dtype)
            for name, dtype in options.dtypes.items()
        }
        self._survey(scratch)
        for file in [file for file in self._files if any(file.sizes)][:1]:
            with _errors(file.path):
                self.notes |= file.notes()

    def batches(self) -> Iterator[core.Batch]:
        """Yields all the rows, in at least one batch."""
        if not (rows := self._found.counts[()]):
            yield self._batch(0, arrow().table({}), 0)
        with core.progress("Converting tables", rows, "rows") as advance:
            for batch in _readers.in_order(self._chunks(), _threads()):
                yield batch
                advance(len(batch[FILE]))

    def _chunks(self) -> Iterator[Iterator[core.Batch]]:
        def converted(number: int, blocks: Iterator[Any], done: int) -> Iterator[core.Batch]:
            with _errors(self._files[number].path):
                for block in filter(len, blocks):
                    yield self._batch(number, block, done)
                    done += len(block)

        for number, file in enumerate(self._files):
            with _errors(file.path):
                firsts = itertools.accumulate(file.sizes, initial=0)
                yield from map(converted, itertools.repeat(number), file.chunks(), firsts)

    def _survey(self, scratch: str) -> None:
        files = [
            _READERS[entry.kind](entry, self._options, os.path.join(scratch, str(n)), self._hints)
            for n, entry in enumerate(self._entries)
        ]
        _survey_each(files)
        self._hints |= self._without_one_type([file for file in files if isinstance(file, Json)])
        if self._hints:
            _survey_each([file for file in files if isinstance(file, Json | _readers.Parquet)])
        self._add_partitions(files)
        self._type_cells([file for file in files if isinstance(file, Csv)])
        self._found = whole = Survey()
        for file in files:
            whole.add(file.found)
            for name in (name for name, kind in whole.types.items() if kind is None):
                raise core.DataError(
                    f"{file.path} does not agree with the earlier files about the type of {name!r}, "
                    f"which is {file.found.types[name]} in it. Give the column one type, or leave it "
                    "out with columns=."
                )
        self.notes: dict[str, Any] = {
            SKIPPED: {"count": whole.counts["skipped"], "first": whole.skipped}
        }
        self._known = {*whole.names}
        types = {
            n: _arrow.with_leaves(kind, (n,), self._leaf_type) for n, kind in whole.types.items()
        }
        self._check_names()
        order = [n if n in types else n.partition("/")[0] for n in self._options.columns or types]
        self._types = {name: types[name] for name in order if types.get(name) is not None}
        if not self._types:
            raise core.DataError(f"{files[0].path} has no columns.")
        for file in files:
            lacks = [n for n in self._types if n not in file.found.names and not self._has_fill(n)]
            related = file.entry.evolves and file.found.names.keys() & files[0].found.names.keys()
            if (
                lacks
                and any(file.sizes)
                and not (related or (file.entry.evolves and not any(files[0].sizes)))
            ):
                raise core.DataError(
                    f"{file.path}, row 0, column {lacks[0]!r} is missing from this file. If the files are "
                    f"one table, pass fill={{{lacks[0]!r}: ...}}, or leave the column out with columns=."
                )
        self._files = files

    def _without_one_type(self, files: list[Json]) -> dict[str, str]:
        """Returns the JSON columns that are kept as "text" or as "json"."""
        whole, forms = Survey(), {}
        for file in files:
            whole.add(file.found)
        for name, kind in whole.types.items():
            leaves = () if kind is None else dict(_arrow.walk(arrow().nulls(0, kind), (name,)))
            # Objects in a list that differ in their keys, as a chat's messages do, are no table.
            if kind is None or any(
                None in path[:-1]
                and path[-1]
                and whole.has_gaps(path)
                and not self._has_fill(_name_of(path))
                for path in leaves
            ):
                forms[name] = "json" if "nested" in whole.evidence.get(name, ()) else "text"
        return forms

    def _add_partitions(self, files: list[Reader]) -> None:
        self._partitions = {}
        for name in dict.fromkeys(name for entry in self._entries for name in entry.partition):
            values = [entry.partition.get(name) for entry in self._entries]
            from_names = all(isinstance(value, str | None) for value in values)
            self._partitions[name] = column = _files.partition_column(values, from_names)
            for file, value in zip(files, column, strict=True):
                if name in file.entry.partition and name not in file.found.names:
                    found = Survey(
                        {name: None}, {name: column.type} if self._options.wants(name) else {}
                    )
                    found.counts[name,] = sum(file.sizes) * value.is_valid
                    file.found.add(found)

    def _type_cells(self, files: list[Csv]) -> None:
        whole = Survey()
        for file in files:
            whole.add(
                Survey(evidence={name: file.found.evidence.get(name, {}) for name in file.columns})
            )
        fills = {
            name: self._fill(name)
            for name, kinds in whole.evidence.items()
            if kinds.keys() <= {"mark"}
        }
        given = {
            name: arrow().scalar(x).type for name, x in fills.items() if isinstance(x, int | float)
        }
        self._cell_types, self._mark = _cell_types.types_of(
            whole.evidence, given | self._dtypes, self._options.decimal
        )
        for file in files:
            file.found.types |= {name: self._cell_types[name] for name in file.columns}

    def _leaf_type(self, kind: Any, path: _arrow.Path) -> Any:
        """Returns the type that a leaf is stored as, or None if it is not chosen. Notes its meaning."""
        pa, name = arrow(), _name_of(path)
        self._known |= {_name_of(path[:depth]) for depth in range(1, len(path) + 1)}
        if not self._options.wants(name):
            return None
        fill = self._fill(name)
        if name in self._dtypes:
            kind = self._dtypes[name]
        elif _readers.cannot_be_null(kind) and self._found.has_gaps(path):
            if pa.types.is_null(kind) and fill is not None:
                kind = _as_scalar(fill).type
            elif (
                fill is None
                or not self._is_for(name, kind)
                or (isinstance(fill, float) and fill % 1)
            ):
                kind = pa.float64()
        if kind in (pa.string(), pa.large_string()):
            self.notes[name] = {"meaning": self._hints.get(name, "text")}
        return kind

    def _check_names(self) -> None:
        options = self._options
        fills = options.fill if isinstance(options.fill, Mapping) else ()
        for argument, names in {
            "columns": options.columns or (),
            "dtypes": options.dtypes,
            "fill": fills,
        }.items():
            for name in (name for name in names if name not in self._known):
                if (
                    argument == "columns"
                    or options.wants(name)
                    or name.partition("/")[0] not in self._known
                ):
                    raise core.UnknownNameError(
                        f"{argument} names {name!r}, but {self._entries[0].path} has no such column. "
                        + core.did_you_mean(name, self._known)
                    )

    def _batch(self, number: int, block: Any, first_row: int) -> core.Batch:
        file, batch, names = self._files[number], {}, {*block.schema.names}
        for name, kind in self._types.items():
            try:
                if name in names and name in file.found.types:
                    column = block[name]
                    if isinstance(file, Csv):
                        place = functools.partial(file.place_of, first_row)
                        column = _cell_types.converted(
                            column, name, self._cell_types[name], self._mark, place
                        )
                        if column.type == kind == arrow().string() and not self._is_for(name, kind):
                            column = _without_nulls(column)
                elif name in file.entry.partition:
                    column = arrow().repeat(self._partitions[name][number], len(block))
                else:
                    column = arrow().nulls(len(block))
                batch[name] = _arrow.as_leaves(column, name, self._filled, False, kind)
            except _arrow.GapError as gap:
                raise core.DataError(
                    f"{file.path}, row {first_row + gap.row}, column {gap.name!r} has no value. {gap.advice}"
                ) from None
            except arrow().ArrowException as error:
                rounds = " If it has gaps, give it a fill=, or 'string' in dtypes=." * (
                    "Integer value" in str(error) and "double" in str(kind)
                )
                raise core.DataError(
                    f"{file.path}: the column {name!r} cannot be read: {error}.{rounds}"
                ) from None
        return batch | {FILE: np.full(len(block), number, np.int32)}

    def _fill(self, name: str) -> Any:
        """Returns the user's fill for a leaf, or None. NumPy's times would lose their unit in Python."""
        fill = self._options.fill
        value = fill.get(name) if isinstance(fill, Mapping) else fill
        is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM"
        return value.tolist() if is_numpy else value

    def _has_fill(self, name: str) -> bool:
        fill = self._options.fill
        return (
            any(f"{key}/".startswith(f"{name}/") for key in fill)
            if isinstance(fill, Mapping)
            else fill is not None
        )

    def _is_for(self, name: str, kind: Any) -> bool:
        """Whether the fill is meant for a leaf. One value for all columns is for those of its own kind."""
        value, types = self._fill(name), arrow().types
        if value is None or isinstance(self._options.fill, Mapping) or types.is_temporal(kind):
            return value is not None and (value == value or not types.is_temporal(kind))
        return _arrow.is_text(kind) == isinstance(value, str | bytes) and not isinstance(
            value, list | tuple
        )

    def _filled(self, column: Any, name: str) -> Any:
        """Returns one level of a column with a value in place of each null."""
        pa, kind, value = arrow(), column.type, self._fill(name)
        if pa.types.is_struct(kind) or not column.null_count:
            return column  # A struct's fields get its nulls.
        try:
            if _arrow.is_list(kind):
                if not isinstance(value, list | tuple):
                    value = [None] * getattr(kind, "list_size", 0)
                return (
                    column.fill_null(pa.scalar(value, kind))
                    if value or hasattr(kind, "list_size")
                    else column
                )
            if self._is_for(name, kind):
                scalar = _as_scalar(value)
                if _arrow.is_text(kind) != _arrow.is_text(scalar.type) and not pa.types.is_temporal(
                    kind
                ):
                    raise TypeError
                return column.fill_null(scalar.cast(kind))
        except (pa.ArrowException, TypeError, OverflowError):
            advice = (
                f"The fill {value!r} does not fit its type, {kind}. Change it, or pass dtypes=."
            )
        else:
            if _arrow.is_text(kind):
                return column.fill_null("")
            if pa.types.is_floating(kind) or pa.types.is_temporal(kind):
                return column  # NumPy gets NaN or NaT.
            advice = f"Its type, {kind}, has no NaN. Pass fill={{{name!r}: ...}}."
        raise _arrow.GapError(name, column.is_null().index(True).as_py(), advice)


def _threads() -> int:
    return min(core.usable_cpus(), _MOST_THREADS)


def _survey_each(files: Sequence[Reader]) -> None:
    with core.progress("Finding column types", len(files), "files") as advance:

        def survey(file: Reader) -> None:
            with _errors(file.path):
                file.survey(math.ceil(_threads() / len(files)))
            advance(1)

        core.in_threads(survey, files, _threads())


@contextlib.contextmanager
def _errors(path: str) -> Iterator[None]:
    """Turns pyarrow's complaints into a DataError. The system's, such as a full disk, pass."""
    try:
        yield
    except MemoryError as error:
        raise core.OutOfMemoryError(f"A block of {path} does not fit in memory.") from error
    except (arrow().ArrowException, OSError, UnicodeError, RecursionError) as error:
        if isinstance(error, core.FeedlineError) or getattr(error, "errno", None):
            raise
        raise core.DataError(f"Cannot read the table {path}: {error}") from error


def _name_of(path: _arrow.Path) -> str:
    return "/".join(key for key in path if key is not None)


def _as_scalar(value: Any) -> Any:
    return arrow().array(np.array([value]) if isinstance(value, np.generic) else [value])[0]


def _without_nulls(strings: Any) -> Any:
    """Makes the null cells of a CSV file empty, with no copy, since they have no bytes."""
    buffers = [None, *strings.buffers()[1:]]
    return arrow().Array.from_buffers(strings.type, len(strings), buffers, 0, strings.offset)
