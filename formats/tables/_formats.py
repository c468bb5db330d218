"""Reads each format of table as Arrow data, a few megabytes at a time.

A file is read twice: first to learn its columns' types, which all the files must agree on, and then
for its rows.
"""

import abc
import contextlib
import copy
import dataclasses
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Self, TextIO

from feedline import core, storage
from feedline.formats._arrow import arrow
from feedline.formats.tables._text_columns import CellCounts

BYTES_PER_BLOCK = 4 << 20

# The spool's column of line numbers. No real column has this name, since text files have no NUL.
_LINES = "\0lines"


class Block(NamedTuple):
    """Some rows as an Arrow table or batch, with the line number of each if the file is text."""

    table: Any
    lines: Sequence[int] | None = None

    @property
    def rows(self) -> int:
        """The number of rows, even if the file has none of the wanted columns."""
        return len(self.table if self.lines is None else self.lines)


@dataclasses.dataclass
class TableFile(abc.ABC):
    """One table file, in a format that a subclass reads.

    Attributes:
        path: The path or URL that the user gave, for messages.
        local: The path of a local copy or link.
        wanted: The columns to read, or None for all.
        encoding: The text encoding, if the user gave one.
        names: All the file's columns. `survey` fills this in.
        first_row: The number in the file of the first row that `blocks` yields.
    """

    path: str
    local: str
    wanted: Collection[str] | None
    encoding: str | None
    names: list[str] = dataclasses.field(default_factory=list, init=False)
    first_row: int = dataclasses.field(default=0, init=False)

    @abc.abstractmethod
    def survey(self) -> Any:
        """Returns the schema of the wanted columns that it has."""

    @abc.abstractmethod
    def blocks(self, schema: Any) -> Iterator[Block]:
        """Yields its rows, given the schema of all the files."""

    def piece(self, index: int, count: int) -> Self:
        """Returns one of `count` consecutive pieces of a surveyed file. Only Parquet has several."""
        return self

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turns pyarrow's errors and decoding errors into a DataError that names the file."""
        try:
            yield
        except core.FeedlineError:
            raise
        except UnicodeError as error:
            raise core.DataError(
                f"Cannot decode the text of {self.path} ({error}). Save it as UTF-8, or pass "
                "encoding=."
            ) from error
        except (arrow().ArrowException, OSError) as error:
            raise core.DataError(f"Cannot read the table {self.path}: {error}") from error

    def _chosen(self, schema: Any) -> Any:
        self.names += [name for name in schema.names if name not in self.names]
        fields = [field for field in schema if self._wants(field.name)]
        if len({field.name for field in fields}) < len(fields):
            raise core.DataError(
                f"{self.path} has two columns with the same name: {schema.names}. Rename one of "
                "them."
            )
        return arrow().schema(fields)

    def _wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def _text(self) -> TextIO:
        return storage.as_text(self.path, arrow().input_stream(self.local), self.encoding)


class Parquet(TableFile):
    """A Parquet file."""

    def survey(self) -> Any:
        """Reads the footer."""
        with arrow(".parquet").ParquetFile(self.local) as file:
            self._groups = range(file.num_row_groups)
            self._sizes = [file.metadata.row_group(group).num_rows for group in self._groups]
            return self._chosen(file.schema_arrow)

    def piece(self, index: int, count: int) -> Self:
        """Returns a share of the row groups, which may be empty."""
        start, stop = (len(self._groups) * n // count for n in (index, index + 1))
        piece = copy.copy(self)
        piece._groups, piece.first_row = self._groups[start:stop], sum(self._sizes[:start])
        return piece

    def blocks(self, schema: Any) -> Iterator[Block]:
        """Reads page by page, however large the row groups are."""
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with arrow(".parquet").ParquetFile(self.local, **options) as file:
            names = [name for name in schema.names if name in self.names]
            for group in self._groups:
                facts = file.metadata.row_group(group)
                # Dictionary encoding can make the stated size far too small, so limit the rows too.
                rows = BYTES_PER_BLOCK * facts.num_rows // (facts.total_byte_size + 1)
                batches = file.iter_batches(
                    max(1, min(rows, 1 << 14)), [group], names, use_threads=False
                )
                yield from map(Block, batches)


class Ipc(TableFile):
    """Arrow's own format, as a file (Feather) or as a stream (Hugging Face)."""

    def survey(self) -> Any:
        """Reads the header."""
        with self._opened() as (schema, _):
            return self._chosen(schema)

    def blocks(self, schema: Any) -> Iterator[Block]:
        """Splits the stored batches into blocks."""
        with self._opened() as (_, batches):
            for batch in batches:
                batch.validate(full=True)
                rows = max(1, BYTES_PER_BLOCK * len(batch) // (batch.nbytes + 1))
                yield from (Block(batch.slice(start, rows)) for start in range(0, len(batch), rows))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        with arrow().memory_map(self.local) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = arrow(".ipc").open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = arrow(".ipc").open_stream(file)
                yield reader.schema, iter(reader)


@dataclasses.dataclass
class Csv(TableFile):
    """A CSV file. Its columns are read as text, and get their types later from `tallies`.

    Attributes:
        options: The user's options for its layout.
        tallies: The tally of each column over all files, which `survey` adds to.
        spool: A temporary file in which `survey` stores the cells, so that the text is parsed only
            once.
    """

    options: storage.CsvOptions
    tallies: dict[str, CellCounts]
    spool: str

    def survey(self) -> Any:
        """Reads the whole file, tallies its cells, and writes them to the spool."""
        with open(self.local, "rb") as raw, contextlib.ExitStack() as stack:
            text = storage.text_blocks(self.path, raw, self.encoding)
            head = next(text, storage.Lines(1, b""))
            file = storage.find_dialect(self.path, head.data, self.options)
            rows = (r for b in file.blocks(itertools.chain([head], text)) for r in file.rows(b))
            names = [name or f"column_{n}" for n, name in enumerate(file.names, 1)]
            chosen = self._chosen(arrow().schema((name, arrow().string()) for name in names))
            schema = chosen.append(arrow().field(_LINES, arrow().int64()))
            spool = stack.enter_context(arrow(".ipc").new_stream(self.spool, schema))
            unused = {name for name, given in zip(names, file.names, strict=True) if not given}
            for lines, columns in _transposed(rows):
                cells = {
                    n: arrow().array(c, "string")
                    for n, c in zip(names, columns, strict=True)
                    if self._wants(n)
                }
                unused -= {
                    n
                    for n, c in zip(names, columns, strict=True)
                    if n in unused and "".join(c).strip()
                }
                for name, column in cells.items():
                    self.tallies.setdefault(name, CellCounts()).add(
                        column, self.path, lines, file.separator
                    )
                spool.write(arrow().record_batch([*cells.values(), lines], schema=schema))
        # Spreadsheets add empty columns at the end of a table.
        self.names = [name for name in names if name not in unused]
        return arrow().schema(field for field in chosen if field.name not in unused)

    def blocks(self, schema: Any) -> Iterator[Block]:
        """Reads the spool."""
        with arrow().memory_map(self.spool) as file:
            for batch in arrow(".ipc").open_stream(file):
                yield Block(batch, batch[_LINES].to_numpy())
        os.unlink(self.spool)


def _transposed(file: Any) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    lines: list[int] = []
    rows: list[list[str]] = []
    size = 0
    for line, cells in file:
        lines.append(line)
        rows.append(cells)
        # Each cell is a Python object, which takes about 60 bytes besides its text.
        if (size := size + 60 * len(cells) + sum(map(len, cells))) > 4 * BYTES_PER_BLOCK:
            yield lines, [*zip(*rows, strict=True)]
            lines, rows, size = [], [], 0
    if rows:
        yield lines, [*zip(*rows, strict=True)]


def unified(schemas: list[Any], where: str) -> Any:
    """Returns a schema that fits all of `schemas`. `where` names the origin of the last one, for errors."""
    try:
        return arrow().unify_schemas(schemas, promote_options="permissive")
    except arrow().ArrowException as error:
        raise core.DataError(
            f"{where} does not agree with the earlier data about a column's type: {error}. Give "
            "the column one type, or leave it out with columns=."
        ) from None
