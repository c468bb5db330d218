"""Turns files of tables into batches that all have the same leaves, with no nulls."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.formats import _arrow
from feedline.formats._arrow import arrow
from feedline.formats.tables import _binary, _csv, _files, _json, _readers
from feedline.formats.tables._csv import Csv
from feedline.formats.tables._json import Json
from feedline.formats.tables._readers import Options, Reader, Survey

_READERS: dict[str, type[Reader]] = {
    "parquet": _binary.Parquet,
    "arrow": _binary.Ipc,
    "text": _readers.Text,
    **dict.fromkeys(["csv", "tsv"], Csv),
    **dict.fromkeys(["jsonl", "json"], Json),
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
        self._options = options
        self._hints: dict[Any, str] = {}
        self._files = [
            _READERS[entry.kind](entry, options, os.path.join(scratch, str(n)), self._hints)
            for n, entry in enumerate(entries)
        ]
        self._found = found = self._survey()
        self.notes: dict[str, Any] = {
            SKIPPED: {"count": found.counts["skipped"], "first": found.skipped}
        }
        self._known = {*found.names}
        types = {n: _arrow.with_leaves(x, (n,), self._leaf_type) for n, x in found.types.items()}
        order = [n if n in types else n.partition("/")[0] for n in options.columns or types]
        self._types = {name: types[name] for name in order if types.get(name) is not None}
        self._check_names()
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

    def _survey(self) -> Survey:
        files, whole = self._files, Survey()
        _survey_each(files)
        self._hints |= _json.without_one_type(
            [x for x in files if isinstance(x, Json)], self._options
        )
        if self._hints:
            _survey_each([file for file in files if isinstance(file, Json | _binary.Parquet)])
        _csv.choose_types([file for file in files if isinstance(file, Csv)], self._options)
        for file in files:
            file.add_partition()
            whole.add(file.found)
            for name in (name for name, kind in whole.types.items() if kind is None):
                raise core.DataError(
                    f"{file.path} does not agree with the earlier files about the type of {name!r}, "
                    f"which is {file.found.types[name]} in it. Give the column one type, or leave it "
                    "out with columns=."
                )
        return whole

    def _leaf_type(self, kind: Any, path: _arrow.Path) -> Any:
        """Returns the type that a leaf is stored as, or None if it is not chosen. Notes its meaning."""
        options, name = self._options, _arrow.name_of(path)
        self._known |= {_arrow.name_of(path[: depth + 1]) for depth in range(len(path))}
        if not options.wants(name):
            return None
        if name in options.dtypes:
            kind = options.type_of(name)
        elif _arrow.lacks_nan(kind) and self._found.has_gaps(path):
            kind = options.fill.widened(name, kind)
        if kind in (arrow().string(), arrow().large_string()):
            self.notes[name] = {"meaning": self._hints.get(name, "text")}
        return kind

    def _check_names(self) -> None:
        """Refuses an option that names no column, and a file that seems to be of another table."""
        options, first = self._options, self._files[0].path
        fills = options.fill.given if isinstance(options.fill.given, Mapping) else ()
        unread = self._found.names.keys() - self._found.types.keys()
        given = {"columns": options.columns or (), "dtypes": options.dtypes, "fill": fills}
        for option, name in ((key, name) for key, names in given.items() for name in names):
            if name not in self._known and name.partition("/")[0] not in unread:
                raise core.UnknownNameError(
                    f"{option} names {name!r}, but {first} has no such column. "
                    + core.did_you_mean(name, self._known)
                )
        if not self._types:
            raise core.DataError(f"{first} has no columns.")
        files = [file for file in self._files if any(file.sizes)]
        for file in files:
            names = file.found.names.keys()
            lacks = [
                name for name in self._types if not (name in names or options.fill.covers(name))
            ]
            if lacks and not (file.entry.evolves and names & files[0].found.names.keys()):
                raise core.DataError(
                    f"{file.path}, row 0, column {lacks[0]!r} is missing from this file. If the files are "
                    f"one table, pass fill={{{lacks[0]!r}: ...}}, or leave the column out with columns=."
                )

    def _batch(self, number: int, block: Any, first_row: int) -> core.Batch:
        file, batch = self._files[number], {}
        for name, kind in self._types.items():
            try:
                column = file.column(block, name, first_row)
                batch[name] = _arrow.as_leaves(column, name, self._options.fill, False, kind)
            except _arrow.GapError as gap:
                where = f"{file.path}, row {first_row + gap.row}, column {gap.name!r}"
                raise core.DataError(f"{where} has no value. {gap.advice}") from None
            except arrow().ArrowException as error:
                rounds = "Integer value" in str(error) and "double" in str(kind)
                advice = (
                    " If it has gaps, pass an integer in fill=, or 'string' in dtypes=." * rounds
                )
                raise core.DataError(
                    f"{file.path}: the column {name!r} cannot be read: {error}.{advice}"
                ) from None
        return batch | {FILE: np.full(len(block), number, np.int32)}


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
