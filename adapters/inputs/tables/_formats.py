"""Reads each format of table as Arrow data, a few megabytes at a time.

A file is read twice: first to learn its columns' types, which all the files must agree on, and then
for its rows.
"""

import abc
import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from feedline import core, storage
from feedline.adapters.inputs.tables._text_columns import Tally

BYTES_PER_BLOCK = 4 << 20

# It cannot be a column's name, since a file with a NUL is not text.
_LINES = "\0lines"


def arrow(module: str = "") -> Any:
    """Returns pyarrow, or one of its modules."""
    return core.require(f"pyarrow{module}", "TableSource")


class Block(NamedTuple):
    """Some rows, as Arrow's table or batch, with the line of each if the file is text."""

    table: Any
    lines: Sequence[int] | None = None

    @property
    def rows(self) -> int:
        """How many there are, even if the file has none of the wanted columns."""
        return len(self.table if self.lines is None else self.lines)


@dataclasses.dataclass
class TableFile(abc.ABC):
    """One file.

    Attributes:
        path: The user's name for it.
        local: Where it is on this machine.
        wanted: The columns to read, or None for all.
        encoding: That of text, if the user has given one.
        names: All its columns, once it has been surveyed.
    """

    path: str
    local: str
    wanted: Collection[str] | None
    encoding: str | None
    names: list[str] = dataclasses.field(default_factory=list, init=False)

    @abc.abstractmethod
    def survey(self) -> Any:
        """Returns the schema of the wanted columns that it has."""

    @abc.abstractmethod
    def blocks(self, schema: Any) -> Iterator[Block]:
        """Yields its rows, given the schema of all the files."""

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Names the file in the errors of pyarrow and of decoding."""
        try:
            yield
        except core.FeedlineError:
            raise
        except UnicodeError as error:
            raise core.DataError(
                f"{self.path} is not all in one encoding ({error}). Save it as UTF-8, or pass encoding=."
            ) from error
        except (arrow().ArrowException, OSError) as error:
            raise core.DataError(f"Cannot read the table {self.path}: {error}") from error

    def _chosen(self, schema: Any) -> Any:
        self.names += [name for name in schema.names if name not in self.names]
        fields = [field for field in schema if self._wants(field.name)]
        if len({field.name for field in fields}) < len(fields):
            raise core.DataError(f"{self.path} has two columns of one name: {schema.names}.")
        return arrow().schema(fields)

    def _wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def _text(self) -> TextIO:
        return storage.as_text(self.path, arrow().input_stream(self.local), self.encoding)


class Parquet(TableFile):
    """A Parquet file."""

    def survey(self) -> Any:
        """Reads the footer."""
        return self._chosen(arrow(".parquet").read_schema(self.local))

    def blocks(self, schema: Any) -> Iterator[Block]:
        """Reads page by page, however large the row groups are."""
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with arrow(".parquet").ParquetFile(self.local, **options) as file:
            names = [name for name in schema.names if name in self.names]
            for group in range(file.num_row_groups):
                facts = file.metadata.row_group(group)
                # The stated size is that after dictionary encoding, so the rows have a limit too.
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
        """Cuts up the batches that it was written in."""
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
    """A CSV file. Its columns are text here, and `tallies` says what they hold.

    Attributes:
        options: What the user has said of its layout.
        tallies: Those of all the files' columns, which the survey adds to.
        spool: A file in which the survey keeps the cells, so that they are split only once.
    """

    options: storage.CsvOptions
    tallies: dict[str, Tally]
    spool: str

    def survey(self) -> Any:
        """Reads it all."""
        with self._text() as text, contextlib.ExitStack() as stack:
            file = storage.CsvFile(self.path, text, self.options)
            names = [name or f"column_{n}" for n, name in enumerate(file.names, 1)]
            chosen = self._chosen(arrow().schema((name, arrow().string()) for name in names))
            schema = chosen.append(arrow().field(_LINES, arrow().int64()))
            spool = stack.enter_context(arrow(".ipc").new_stream(self.spool, schema))
            unused = {name for name, given in zip(names, file.names, strict=True) if not given}
            for lines, columns in _transposed(file):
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
                    self.tallies.setdefault(name, Tally()).add(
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


def _transposed(file: storage.CsvFile) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    lines: list[int] = []
    rows: list[list[str]] = []
    size = 0
    for line, cells in file:
        lines.append(line)
        rows.append(cells)
        # A cell is an object, which takes this much besides its text.
        if (size := size + 60 * len(cells) + sum(map(len, cells))) > 4 * BYTES_PER_BLOCK:
            yield lines, [*zip(*rows, strict=True)]
            lines, rows, size = [], [], 0
    if rows:
        yield lines, [*zip(*rows, strict=True)]


def unified(schemas: list[Any], where: str) -> Any:
    """Returns a schema that holds the values of all these, of which `where` has the last."""
    try:
        return arrow().unify_schemas(schemas, promote_options="permissive")
    except arrow().ArrowException as error:
        raise core.DataError(
            f"{where} does not agree with what comes before it: {error}. Give the column one type, or leave "
            "it out with columns=."
        ) from None
