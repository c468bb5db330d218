"""Reads the files of a table as Arrow data, a few megabytes at a time.

A file is surveyed first, since all the files must agree on each column's type before any row is stored.
"""

import abc
import collections
import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.formats import _arrow, _hub_features
from feedline.formats._arrow import arrow
from feedline.formats.tables._files import Entry

_BYTES_PER_BLOCK = 8 << 20
_MOST_ROWS = 1 << 17
_FIRST_MESSAGES = 100


@dataclasses.dataclass(frozen=True)
class Options:
    """As for `TableSource`."""

    columns: tuple[str, ...] | None
    fill: Any
    dtypes: dict[str, np.dtype[Any]]
    csv: storage.CsvOptions
    quoted: bool | None
    decimal: str | None
    encoding: str
    field: str | None
    skip_bad: bool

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

    def notes(self) -> dict[str, dict[str, Any]]:
        """Returns what the file says its leaves mean."""
        return {}

    def _survey_of(self, schema: Any) -> Survey:
        if len({*schema.names}) < len(schema):
            raise core.DataError(f"{self.path} has two columns with the same name: {schema.names}.")
        wanted = (field for field in schema if self._options.wants(field.name))
        types = {f.name: _arrow.with_leaves(f.type, (), lambda kind, _: kind) for f in wanted}
        return Survey(dict.fromkeys(schema.names), types)


class _Stored(Reader):
    """A binary file, which states its types."""

    def survey(self, threads: int) -> None:
        """Reads the schema, and those columns whose nulls could change their type."""
        self._local = self._scratch if storage.is_url(self.path) else self.path
        with contextlib.closing(self._content()) as blocks:
            if next(blocks, None) is not None and self._local != self.path:
                with open(self._local, "wb") as copy:
                    copy.writelines(blocks)
        self._schema = self._open()
        empty = arrow().record_batch([arrow().nulls(0, f.type) for f in self._schema], self._schema)
        self.found = self._survey_of(self._plain(empty)[0].schema)
        self.found.counts[()] = rows = sum(self.sizes)
        unknown = []
        for name, kind in self.found.types.items():
            leaves = dict(_arrow.walk(arrow().nulls(0, kind), (name,)))
            if any(cannot_be_null(x.type) for x in leaves.values()) and self._may_have_nulls(name):
                unknown.append(name)
            else:
                self.found.counts.update({path: rows for path in leaves if None not in path})
        for batch in itertools.chain(*self._read(unknown)) if unknown else ():
            for name, column in zip(
                unknown, self._plain(batch)[0].select(unknown).columns, strict=True
            ):
                self.found.count(name, _arrow.plain(column))

    def chunks(self) -> Iterator[Iterator[Any]]:
        """Yields batches of a bounded size."""
        for chunk in self._read([*self.found.types]):
            yield (self._plain(part)[0] for batch in chunk for part in _bounded(batch))

    def notes(self) -> dict[str, dict[str, Any]]:
        """Returns Hugging Face's features."""
        if b"huggingface" in (self._schema.metadata or ()):
            for batch in filter(len, itertools.chain(*self._read([*self.found.types]))):
                return self._plain(next(_bounded(batch)))[1]
        return {}

    def _content(self) -> Any:
        with storage.opened(self.path) as (file, _):
            yield b""
            yield from iter(lambda: file.read(_BYTES_PER_BLOCK), b"")

    def _plain(self, batch: Any) -> tuple[Any, Any]:
        for place, name in enumerate(batch.schema.names):
            if shape := _foreign_shape(batch.schema.field(place)):
                tensors = _arrow.as_tensors(_arrow.plain(batch.column(place)), shape)
                batch = batch.set_column(place, name, tensors)
        return _hub_features.plain_table(batch, self._schema)

    @abc.abstractmethod
    def _open(self) -> Any:
        """Sets `sizes`, and returns the schema."""

    @abc.abstractmethod
    def _read(self, names: list[str]) -> list[Iterator[Any]]:
        """Returns an iterator for each chunk, over some columns as they are stored."""

    def _may_have_nulls(self, name: str) -> bool:
        return True


def cannot_be_null(kind: Any) -> bool:
    """Whether a type has no value like NaN, or is not known yet."""
    types = arrow().types
    return bool(types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind))


def _foreign_shape(field: Any) -> list[int] | None:
    """Returns the shape of Hugging Face's and Ray's tensors, whether or not their types are imported."""
    metadata = field.metadata or {}
    name, text = (metadata.get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
    if isinstance(field.type, arrow().ExtensionType):
        name, text = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if name.startswith((b"datasets.features.features.Array", b"ray.data.arrow_tensor")):
            return [*map(int, json.loads(text)[0] if b"datasets" in name else json.loads(text))]
    return None


def _bounded(batch: Any) -> Iterator[Any]:
    """Halves a batch until each part is small, with its dictionaries' strings written out."""
    size = batch.nbytes
    for _, values in (each for column in batch.columns for each in _arrow.walk(column, ())):
        if isinstance(values, arrow().DictionaryArray) and _arrow.is_text(values.dictionary.type):
            lengths = arrow(".compute").binary_length(_arrow.plain(values.dictionary))
            size += (lengths.take(values.indices).sum().as_py() or 0) - values.dictionary.nbytes
    if size <= 2 * _BYTES_PER_BLOCK or len(batch) < 2:
        yield batch
    else:
        yield from _bounded(batch[: len(batch) // 2])
        yield from _bounded(batch[len(batch) // 2 :])


class Parquet(_Stored):
    """A Parquet file, whose chunks are its row groups."""

    def _open(self) -> Any:
        with self._file() as file:
            groups = [*map(file.metadata.row_group, range(file.num_row_groups))]
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            self.sizes, schema = [group.num_rows for group in groups], file.schema_arrow
        self._nullable = {
            c.path_in_schema for c in chunks if getattr(c.statistics, "null_count", 1) != 0
        }
        # A few bytes of indices can stand for any amount of text, so those stay a dictionary at first.
        self._repeated = {
            c.path_in_schema
            for c in chunks
            if c.physical_type == "BYTE_ARRAY"
            and c.has_dictionary_page
            and c.total_compressed_size - (c.data_page_offset - c.dictionary_page_offset)
            < 3 * c.num_values + 1000
        }
        # Spark's INT96 times are read as nanoseconds, unless one is out of their range.
        if old := [*{c.path_in_schema for c in chunks if c.physical_type == "INT96"}]:
            with self._file(coerce_int96_timestamp_unit="ms") as file:
                columns = (column for batch in file.iter_batches(columns=old) for column in batch)
                for _, times in (each for column in columns for each in _arrow.walk(column, ())):
                    if (
                        times.type == arrow().timestamp("ms")
                        and (
                            abs(times.cast("int64").fill_null(0).to_numpy()) >= 2**63 // 10**6
                        ).any()
                    ):
                        self._hints[Parquet] = "us"
        return schema

    def _may_have_nulls(self, name: str) -> bool:
        return any(f"{path}.".startswith(f"{name}.") for path in self._nullable)

    def _read(self, names: list[str]) -> list[Iterator[Any]]:
        """Reads page by page, however large the row groups are."""
        with self._file() as file:
            footer = file.metadata

        def batches(number: int) -> Iterator[Any]:
            group = footer.row_group(number)
            values = sum(group.column(n).num_values for n in range(group.num_columns))
            blocks = max(group.total_byte_size, 4 * values) // _BYTES_PER_BLOCK + 1
            rows = min(group.num_rows // blocks + 1, _MOST_ROWS)
            with self._file(metadata=footer, read_dictionary=[*self._repeated]) as file:
                yield from file.iter_batches(rows, [number], names, use_threads=blocks > 2)

        return [*map(batches, range(len(self.sizes)))]

    @contextlib.contextmanager
    def _file(self, **options: Any) -> Iterator[Any]:
        options.setdefault("coerce_int96_timestamp_unit", self._hints.get(Parquet))
        with arrow().OSFile(os.fsencode(self._local)) as file:
            yield arrow(".parquet").ParquetFile(
                file,
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
                **options,
            )


class Ipc(_Stored):
    """Arrow's own format, as a file (Feather) or as a stream (Hugging Face). It is one chunk."""

    def _open(self) -> Any:
        batches = self._all()
        schema = next(batches)
        self.sizes = [sum(map(len, batches))]
        return schema

    def _read(self, names: list[str]) -> list[Iterator[Any]]:
        batches = (batch.select(names) for batch in itertools.islice(self._all(), 1, None))
        return [(batch.validate(full=True) or batch for batch in batches)]

    def _all(self) -> Iterator[Any]:
        """Yields the schema, and then the batches."""
        with arrow().memory_map(os.fsencode(self._local)) as file:
            whole = file.read_at(6, 0) == b"ARROW1"
            reader = (arrow(".ipc").open_file if whole else arrow(".ipc").open_stream)(file)
            yield reader.schema
            yield from map(reader.get_batch, range(reader.num_record_batches)) if whole else reader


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
