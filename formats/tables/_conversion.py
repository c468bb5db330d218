"""Turns files of tables into batches that all have the same leaves, with no nulls."""

import dataclasses
import functools
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core, storage
from feedline.formats import _arrow
from feedline.formats._arrow import arrow
from feedline.formats.tables import _formats
from feedline.formats.tables._formats import Block, TableFile
from feedline.formats.tables._json_lines import JsonLines
from feedline.formats.tables._text_columns import CellCounts, TextColumns

FORMATS: dict[str, type[TableFile]] = {
    **dict.fromkeys([".parquet", ".pq"], _formats.Parquet),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], _formats.Ipc),
    **dict.fromkeys([".csv", ".tsv"], _formats.Csv),
    **dict.fromkeys([".jsonl", ".ndjson"], JsonLines),
}

# These are read only if the user names the file, since a folder's README.txt or info.json is not a table.
_ALSO = {".json": JsonLines, ".txt": _formats.Csv}
_SUFFIXES = re.compile(r"(\.[a-z]+)(\.gz|\.bz2|\.zst)?$")

# A stored conversion is found by its number of pieces too, so a change here converts tables again.
_BYTES_PER_PIECE = 8 << 20
_MOST_PIECES = 64  # Each piece reads the file's footer again.


def suffix_of(path: str) -> str:
    """Returns the suffix that gives the file's format, in lower case."""
    return _suffixes(path)[0]


def _suffixes(path: str) -> tuple[str, str]:
    found = _SUFFIXES.search((path.partition("?")[0] if storage.is_url(path) else path).lower())
    return (found[1], found[2] or "") if found else ("", "")


class Piece(NamedTuple):
    """What one thread converts: piece `number` among the `of` pieces of the file numbered `file`."""

    file: int
    number: int
    of: int


def pieces_of(file: int, path: str, size: int) -> list[Piece]:
    """Splits a file of `size` bytes, if its format can be read from the middle."""
    divisible = FORMATS.get(suffix_of(path)) is _formats.Parquet
    count = min(size // _BYTES_PER_PIECE + 1, _MOST_PIECES) if divisible else 1
    return [Piece(file, number, count) for number in range(count)]


@dataclasses.dataclass(frozen=True)
class Options:
    """As for `TableSource`."""

    columns: tuple[str, ...] | None
    fill: Any
    dtypes: dict[str, np.dtype[Any]]
    csv: storage.CsvOptions
    decimal: str | None
    encoding: str | None


class Conversion:
    """Reads table files as batches, and is thread-safe.

    The first call of `batches` surveys all the files, to find one type for each column.

    Args:
        paths: The files.
        options: How to read them.
        scratch: A folder for downloads and spools.
    """

    def __init__(self, paths: Sequence[str], options: Options, scratch: str) -> None:
        self._paths, self._options, self._scratch = paths, options, scratch
        self._lock = core.ForkSafeLock()
        self._files: list[TableFile] = []
        self._failure: Exception | None = None
        self._dtypes = {
            name: arrow().string() if dtype.kind == "O" else arrow().from_numpy_dtype(dtype)
            for name, dtype in options.dtypes.items()
        }
        for path in paths:
            if suffix_of(path) not in FORMATS | _ALSO:
                raise core.ArgumentError(
                    f"Cannot tell the format of {path} from its suffix. TableSource reads "
                    f"{', '.join(FORMATS)}. Save a spreadsheet as CSV."
                )

    def batches(self, piece: Piece) -> Iterator[tuple[int, core.Batch]]:
        """Yields `(number of rows, batch)` for each block of a piece, and at least one."""
        with self._lock:
            if not (self._files or self._failure):
                try:
                    self._survey()
                except Exception as error:
                    self._failure = error
            if self._failure:
                raise self._failure
        file, done = self._files[piece.file].piece(piece.number, piece.of), 0
        with file.errors():
            for block in file.blocks(self._schema):
                yield block.rows, self._batch(file, block, file.first_row + done)
                done += block.rows
            if not done:
                yield 0, self._batch(file, Block(arrow().table({})), 0)

    def _survey(self) -> None:
        tallies: dict[str, CellCounts] = {}
        files, schemas = [], []
        with core.progress("Finding column types", len(self._paths), "files") as advance:
            for number, path in enumerate(self._paths):
                files.append(file := self._opened(number, path, tallies))
                with file.errors():
                    schemas.append(file.survey())
                advance(1)
        self._check_names({name for file in files for name in file.names})
        names = (
            n
            for f, own in zip(files, schemas, strict=True)
            if isinstance(f, _formats.Csv)
            for n in own.names
        )
        texts = {name: tallies.get(name, CellCounts()) for name in names}
        self._texts = TextColumns.of(
            texts, self._dtypes | self._types_by_fill(texts), self._options.decimal
        )
        schema = arrow().schema([])
        for file, own in zip(files, schemas, strict=True):
            is_text = isinstance(file, _formats.Csv)
            types = (
                (f.name, self._texts.types[f.name] if is_text else _joinable(f.type)) for f in own
            )
            schema = _formats.unified([schema, arrow().schema(types)], file.path)
        if not schema.names:
            raise core.DataError(f"{self._paths[0]} has no columns.")
        self._schema = arrow().schema(map(schema.field, self._options.columns or schema.names))
        self._files = files

    def _types_by_fill(self, tallies: Mapping[str, CellCounts]) -> dict[str, Any]:
        """Returns a type for each CSV column that is entirely empty and has a number as its fill."""
        empty = (
            n for n, tally in tallies.items() if not (tally.counts.total() or n in self._dtypes)
        )
        fills = {name: _fill_of(self._options.fill, name) for name in empty}
        return {n: arrow().scalar(x).type for n, x in fills.items() if isinstance(x, int | float)}

    def _opened(self, number: int, path: str, tallies: dict[str, CellCounts]) -> TableFile:
        suffix, compression = _suffixes(path)
        local, options = (
            os.path.join(self._scratch, f"{number}{suffix}{compression}"),
            self._options,
        )
        with storage.opened(path) as (file, _):
            if storage.is_url(path):
                with open(local, "wb") as copy:
                    shutil.copyfileobj(file, copy)
            else:
                os.symlink(path, local)  # pyarrow needs lower-case suffixes and UTF-8 names.
        kind = (FORMATS | _ALSO)[suffix]
        if kind is not _formats.Csv:
            return kind(path, local, options.columns, options.encoding)
        return _formats.Csv(
            path, local, options.columns, options.encoding, options.csv, tallies, f"{local}.cells"
        )

    def _check_names(self, known: set[str]) -> None:
        options = self._options
        fills = [*options.fill] if isinstance(options.fill, Mapping) else []
        for argument, names in (
            ("columns", options.columns or ()),
            ("dtypes", options.dtypes),
            ("fill", fills),
        ):
            for name in names:
                if name not in known and not (
                    argument == "fill" and name.partition("/")[0] in known
                ):
                    raise core.UnknownNameError(
                        f"{argument} names {name!r}, but {self._paths[0]} has no such column. "
                        + core.did_you_mean(name, known)
                    )

    def _batch(self, file: TableFile, block: Block, first_row: int) -> core.Batch:
        batch = {}
        for field in self._schema:
            name, is_text = field.name, isinstance(file, _formats.Csv) and field.name in file.names
            try:
                column = self._column(file, block, field)
                fill = functools.partial(_filled, self._options.fill, is_text)
                batch[name] = _arrow.as_leaves(column, name, fill, string_objects=False)
            except _arrow.GapError as gap:
                line = "" if block.lines is None else f" (line {block.lines[gap.row]})"
                problem = "has no value" if name in file.names else "is missing from this file"
                raise core.DataError(
                    f"{file.path}, row {first_row + gap.row}{line}, column {gap.name!r} {problem}. "
                    + (
                        gap.advice
                        or f"Pass fill={{{gap.name!r}: ...}}, or leave the column out with columns=."
                    )
                ) from None
            except arrow().ArrowException as error:
                raise core.DataError(
                    f"{file.path}: the column {name!r} cannot be read: {error}"
                ) from None
        return batch

    def _column(self, file: TableFile, block: Block, field: Any) -> Any:
        given = self._dtypes.get(field.name)
        kind = field.type if given is None else _with_values(field.type, given)
        if field.name not in file.names or not block.rows:
            return arrow().nulls(block.rows, kind)
        column = block.table[field.name]
        if isinstance(file, _formats.Csv):
            column = self._texts.converted(field.name, column, file.path, block.lines)  # type: ignore[arg-type]
        return _cast(column, kind)


def _joinable(kind: Any) -> Any:
    """Replaces a dictionary or string view type by one that can be unified with other files' types."""
    kind = kind.value_type if arrow().types.is_dictionary(kind) else kind
    return arrow().large_string() if arrow().types.is_string_view(kind) else kind


def _with_values(kind: Any, values: Any) -> Any:
    """Returns `kind` with its innermost type replaced by `values`, keeping any lists around it."""
    if not hasattr(kind, "value_field"):
        return values
    inner, size = _with_values(kind.value_type, values), getattr(kind, "list_size", None)
    return arrow().large_list(inner) if size is None else arrow().list_(inner, size)


def _cast(column: Any, kind: Any) -> Any:
    """Casts a column. Unlike Arrow's safe cast, it refuses a float that overflows, and 2 as a bool."""
    types, compute = arrow().types, arrow(".compute")
    if types.is_dictionary(column.type):
        column = _arrow.plain(column)
    if column.type == kind:
        return column
    cast = column.cast(kind)
    if types.is_floating(kind) and types.is_floating(column.type):
        changed = compute.not_equal(*(compute.is_inf(x.cast("float64")) for x in (cast, column)))
    elif (
        types.is_boolean(kind)
        and not _arrow.is_text(column.type)
        and not types.is_null(column.type)
    ):
        changed = compute.not_equal(cast.cast(column.type), column)
    else:
        return cast
    for value in column.filter(changed)[:1]:
        raise arrow().ArrowInvalid(f"{value} does not fit {kind}")
    return cast


def _fill_of(fill: Any, name: str) -> Any:
    value = fill.get(name) if isinstance(fill, Mapping) else fill
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _filled(fill: Any, is_text: bool, column: Any, name: str) -> Any:
    """Returns a column with the user's value in place of its nulls."""
    types, kind = arrow().types, column.type
    if types.is_struct(kind) or not (column.null_count or types.is_null(kind)):
        return column  # A struct's fields get its nulls.
    value = _fill_of(fill, name)
    meant_for_text = value is not None and (
        isinstance(fill, Mapping) or isinstance(value, str | bytes)
    )
    if is_text and types.is_string(kind) and not meant_for_text:
        return column.fill_null("")  # In CSV, an empty string and a null look the same.
    first = int(column.is_null().index(True).as_py())
    if not len(column) and isinstance(value, list | tuple | None):
        return column
    if value is None:
        raise _arrow.GapError(name, first)
    try:
        if types.is_null(kind):
            return arrow().repeat(value, len(column))
        if hasattr(kind, "value_type") and not isinstance(value, list | tuple):
            value = [value] * getattr(kind, "list_size", 0)
        scalar = (
            arrow().scalar(value, kind)
            if isinstance(value, list | tuple)
            else arrow().scalar(value)
        )
        if _arrow.is_text(kind) != _arrow.is_text(scalar.type) and not types.is_temporal(kind):
            raise TypeError
        return column.fill_null(scalar.cast(kind))
    except (arrow().ArrowException, TypeError, OverflowError):
        raise _arrow.GapError(
            name,
            first,
            f"The fill {value!r} does not fit the column's type, {kind}. Give another fill, or "
            "change the type with dtypes=.",
        ) from None
