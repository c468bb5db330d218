"""Reads the files of a table as Arrow data, a few megabytes at a time.

A file is surveyed first, since all the files must agree on each column's type before any row is stored.
"""

import abc
import collections
import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.formats import _arrow
from feedline.formats._arrow import arrow
from feedline.formats.tables._files import Entry
from feedline.formats.tables._fill import Fill

_FIRST_MESSAGES = 100


@dataclasses.dataclass(frozen=True)
class Options:
    """As for `TableSource`."""

    columns: tuple[str, ...] | None
    fill: Fill
    dtypes: dict[str, np.dtype[Any]]
    csv: storage.CsvOptions
    quoted: bool | None
    encoding: str
    field: str | None
    skip_bad: bool

    def type_of(self, name: str) -> Any:
        """Returns the Arrow type for a name in `dtypes`."""
        dtype = self.dtypes[name]
        return arrow().string() if dtype.kind == "O" else arrow().from_numpy_dtype(dtype)

    def wants(self, name: str) -> bool:
        """Whether a column or a field is chosen, holds one that is, or lies within one."""
        if self.columns is None:
            return not name.startswith("__index_level_")  # pandas's row numbers.
        return any(f"{c}/".startswith(f"{name}/") or name.startswith(f"{c}/") for c in self.columns)


@dataclasses.dataclass
class Survey:
    """What some rows hold.

    Attributes:
        names: All their columns.
        types: The type of each wanted column, or None if its values have no one type.
        counts: The values that are not null at each `_arrow.Path`. A list's items count in any case,
            at their path followed by "". The empty path has the rows.
        evidence: For each column, the first example of each kind of value that bears on its type.
        skipped: The first messages about lines that were left out. `counts["skipped"]` counts them all.
    """

    names: dict[str, None] = dataclasses.field(default_factory=dict)
    types: dict[str, Any] = dataclasses.field(default_factory=dict)
    counts: collections.Counter[Any] = dataclasses.field(default_factory=collections.Counter)
    evidence: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    skipped: list[str] = dataclasses.field(default_factory=list)

    def add(self, later: "Survey") -> None:
        """Takes in the survey of further rows."""
        self.names |= later.names
        self.counts.update(later.counts)
        self.skipped = (self.skipped + later.skipped)[:_FIRST_MESSAGES]
        for name, kind in later.types.items():
            self.types[name] = _unified(self.types.get(name, kind), kind)
        for name, kinds in later.evidence.items():
            self.evidence[name] = kinds | self.evidence.get(name, {})

    def count(self, name: str, column: Any) -> None:
        """Counts a column's values."""
        for path, values in _arrow.walk(column, (name,)):
            self.counts[path] += len(values) - values.null_count
            if _arrow.is_list(values.type):
                missing = values.null_count * getattr(values.type, "list_size", 0)
                self.counts[*path, None, ""] += len(values.flatten()) + missing

    def has_gaps(self, path: _arrow.Path) -> bool:
        """Whether a row, or an item of the list around this leaf, has no value for it."""
        depth = max((n for n, key in enumerate(path, 1) if key is None), default=0)
        return self.counts[path] < self.counts[(*path[:depth], "") if depth else ()]

    def note(self, error: core.DataError) -> None:
        """Records a line that is left out."""
        self.add(Survey(counts=collections.Counter(skipped=1), skipped=[str(error)]))


def _unified(one: Any, other: Any) -> Any:
    if one is None or other is None or one == other:
        return None if other is None else one
    with contextlib.suppress(arrow().ArrowException):
        schemas = [arrow().schema({"": kind}) for kind in (one, other)]
        return arrow().unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def in_order(iterators: Iterator[Iterator[Any]], threads: int) -> Iterator[Any]:
    """Chains some iterators, and runs the next few of them ahead on threads, by two items each."""
    pool, pending = core.ThreadPool(threads), collections.deque[Any]()

    def started(items: Iterator[Any]) -> tuple[Any, Any]:
        return items, pool.submit(list, itertools.islice(items, 2))

    try:
        while True:
            pending.extend(map(started, itertools.islice(iterators, threads + 1 - len(pending))))
            if not pending:
                return
            items, task = pending.popleft()
            if len(task.result()) == 2:
                pending.appendleft(started(items))
            yield from task.result()
    finally:
        pool.close(patience=2)


class Reader(abc.ABC):
    """Reads one file, in a format that a subclass knows.

    Args:
        entry: The file.
        options: How to read it.
        scratch: A name for its temporary files.
        hints: What an earlier survey of all the files has shown, which a reader may add to.

    Attributes:
        found: Its survey.
        sizes: The rows in each of its chunks, which can be read apart.
    """

    def __init__(self, entry: Entry, options: Options, scratch: str, hints: dict[Any, str]) -> None:
        self.entry, self.path, self._options = entry, entry.path, options
        self._scratch, self._hints = scratch, hints
        self.found = Survey()
        self.sizes: list[int] = []

    @abc.abstractmethod
    def survey(self, threads: int) -> None:
        """Fills in `found` and `sizes`."""

    @abc.abstractmethod
    def chunks(self) -> Iterator[Iterator[Any]]:
        """Yields an iterator over each chunk's batches, which have the wanted columns."""

    def column(self, batch: Any, name: str, first_row: int) -> Any:
        """Returns a column of one of its batches, or else its partition's value, or nulls."""
        if name in self.found.types and batch.schema.get_field_index(name) >= 0:
            return batch[name]
        return arrow().repeat(self.entry.partition.get(name), len(batch))

    def add_partition(self) -> None:
        """Adds to `found` the columns that only the file's folders or a log give."""
        own = {k: [v] for k, v in self.entry.partition.items() if k not in self.found.names}
        self.found.add(self._survey_of(arrow().table(own).schema))
        self.found.counts.update(
            {(k,): sum(self.sizes) for k, (v,) in own.items() if v is not None}
        )

    def notes(self) -> dict[str, dict[str, Any]]:
        """Returns what the file says its leaves mean."""
        return {}

    def _survey_of(self, schema: Any) -> Survey:
        if len({*schema.names}) < len(schema):
            raise core.DataError(f"{self.path} has two columns with the same name: {schema.names}.")
        wanted = (field for field in schema if self._options.wants(field.name))
        types = {f.name: _arrow.with_leaves(f.type, (), lambda kind, _: kind) for f in wanted}
        return Survey(dict.fromkeys(schema.names), types)


class Text(Reader):
    """A file of lines, and the base of the other text formats.

    The survey parses its blocks on several threads and keeps them on disk, so that each is parsed once.
    """

    def survey(self, threads: int) -> None:
        """Reads the whole file, since any line may need a wider type."""
        self.found, self.sizes = Survey(), []
        for found in in_order(itertools.starmap(self._spool, enumerate(self._blocks())), threads):
            self.found.add(found)
            self.sizes.append(found.counts[()])

    def chunks(self) -> Iterator[Iterator[Any]]:
        """Reads the parsed blocks, and deletes them."""
        for number in range(len(self.sizes)):
            with arrow().memory_map(os.fsencode(spool := f"{self._scratch}-{number}")) as file:
                yield iter([*arrow(".ipc").open_stream(file)])
            os.unlink(spool)

    def _spool(self, number: int, block: storage.Lines) -> Iterator[Survey]:
        columns, found = self._parse(block)
        # A column of nulls keeps the number of rows, even if none is wanted.
        table = arrow().table({**columns, "\0": arrow().nulls(found.counts[()])})
        with (
            arrow().OSFile(os.fsencode(f"{self._scratch}-{number}"), "w") as file,
            arrow(".ipc").new_stream(file, table.schema) as stream,
        ):
            stream.write(table)
        yield found

    def _blocks(self, whole_lines: bool = True) -> Iterator[storage.Lines]:
        with storage.opened(self.path) as (file, _):
            yield from storage.text_blocks(
                self.path, file, self._options.encoding, whole_lines=whole_lines
            )

    def _parse(self, block: storage.Lines) -> tuple[dict[str, Any], Survey]:
        """Returns a block's wanted columns, and its survey. It is called on several threads."""
        text = arrow().array([block.data.removesuffix(b"\n")], "string")
        lines = arrow(".compute").split_pattern(text, "\n").flatten()
        found = self._survey_of(arrow().schema({"text": "string"}))
        found.counts[()] = len(lines)
        return {"text": lines}, found

    def _skip(self, found: Survey, error: core.DataError) -> None:
        if not self._options.skip_bad:
            raise type(error)(f"{error} To leave out such lines, pass skip_bad=True.") from None
        found.note(error)
