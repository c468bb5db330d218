"""Parquet, Arrow, CSV, JSON and text files as a Source."""

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from feedline import core, pipeline, storage
from feedline.formats._format import Format, Input
from feedline.formats.tables import _conversion, _files
from feedline.formats.tables._conversion import Conversion
from feedline.formats.tables._files import Entry
from feedline.formats.tables._fill import Fill
from feedline.formats.tables._readers import Options


class TableSource(pipeline.Wrapper):
    """A source of the rows of Parquet, Arrow, CSV, JSON or text files. It needs the `parquet` extra.

    A batch is a dict of columns. Text becomes `bytes`, lists become `Ragged`, and structs become
    dicts.

    These formats cannot read a single row cheaply, so the files are converted once, a few megabytes
    at a time, into memory-mapped columns in the cache. Later runs reuse the result.

    Args:
        patterns: A file, a folder, a glob or a URL, or a list of them. The suffix of each file
            gives its format. All the files form one table, in order.
        columns: The columns to read, or fields of structs, as in `"address/zip"`. The default is all.
        fill: The value that replaces nulls: a dict by column, or one value for all columns of its
            kind. By default a missing number is NaN, and missing text is empty.
        format: The format of all the files, whatever their suffixes: `"parquet"`, `"arrow"`, `"csv"`,
            `"tsv"`, `"jsonl"`, `"json"` or `"text"`.
        dtypes: Maps column names to a NumPy dtype or `"string"`, to override their types.
        separator: For CSV, the character between cells. The default is to detect it.
        decimal: For CSV, the decimal mark: `"."` or `","`. The default is to detect it.
        header: For CSV, the line number of the header, from 1, or the column names if the files
            have no header. The default is to detect the header.
        encoding: The encoding of text files, if it is not UTF-8. Excel saves `"cp1252"` or `"utf-16"`.
        quote: For CSV, the character that encloses cells. The default is the double quote.
        quoted: For CSV, whether quotes enclose cells. By default they do, except in a tab-separated
            file where they cannot.
        field: For a JSON document, the key under which it holds its list of rows.
        skip_bad: Whether to leave out, with a warning, each line of CSV or JSON that is not a row.
        string_objects: If false, text columns are `core.Strings`, which is much faster to read and
            to hash than an array of `bytes` objects.
        path: A folder to hold the converted columns instead of the cache. Use it for tables of many
            gigabytes.
        storage_options: For URLs, fsspec's options, such as credentials or `{"anon": True}`.

    Attributes:
        paths: The files, in order.
        file_sizes: The number of rows in each file.
        column_names: The names of the columns that are read.
        skipped: A message for each of the first 100 lines that were left out.
        skipped_count: The number of all such lines.
        SUFFIXES: The suffixes of the files that are always read from a folder.

    Raises:
        DataError: A file cannot be read, or could be read in two ways.
    """

    SUFFIXES = tuple(
        x for each in _files.KINDS.values() for x in each if x not in (".json", ".txt")
    )

    def __init__(
        self,
        patterns: storage.Path | Iterable[storage.Path],
        columns: str | Iterable[str] | None = None,
        fill: Any = None,
        *,
        format: str | None = None,
        dtypes: Mapping[str, Any] | None = None,
        separator: str | None = None,
        decimal: Literal[".", ","] | None = None,
        header: int | Sequence[str] | None = None,
        encoding: str | None = None,
        quote: str | None = None,
        quoted: bool | None = None,
        field: str | None = None,
        skip_bad: bool = False,
        string_objects: bool = True,
        path: storage.Path | None = None,
        storage_options: storage.Options = None,
    ) -> None:
        core.check_choice("format", format, [*_files.KINDS, None])
        if not isinstance(dtypes, Mapping | None):
            raise core.ArgumentTypeError(
                f"dtypes must be a dict from column names to dtypes, not {dtypes!r}."
            )
        mark = (quote or '"') if quoted in (None, True) else ""
        options = Options(
            _as_names(columns),
            Fill(dict(fill) if isinstance(fill, Mapping) else fill),
            {name: core.as_dtype(dtype) for name, dtype in (dtypes or {}).items()},
            storage.CsvOptions(separator, header, mark, decimal),
            True if quote and quoted is None else quoted,
            storage.as_encoding(encoding),
            field,
            bool(skip_bad),
        )
        is_one = isinstance(patterns, str | bytes | os.PathLike) or not isinstance(
            patterns, Iterable
        )
        given: list[Any] = [patterns] if is_one else [*patterns]  # type: ignore[misc]
        entries = [x for each in given for x in _entries_of(each, format, storage_options)]
        if not entries:
            raise core.ArgumentError(f"No file pattern was given: {patterns!r}.")
        if format is None and any(
            x is not None for x in (separator, decimal, header, quote, quoted)
        ):
            entries = [
                each._replace(kind="csv") if each.kind == "text" else each for each in entries
            ]
        self._open(entries, options, path and storage.absolute(path), bool(string_objects))
        if self.skipped:
            warnings.warn(
                f"Lines left out of {self!r}: {self.skipped_count:,}. {' '.join(self.skipped[:3])}",
                stacklevel=2,
            )

    @staticmethod
    def reads(name: str) -> bool:
        """Returns whether a file with this name is always read as a table when it is found in a folder."""
        name = os.path.basename(name)
        return _files.is_data(name) and _files.kind_of(name) not in ("json", "text", None)

    @functools.cached_property
    def spec(self) -> Any:
        """The dtype and the shape of each column."""
        stored = core.spec_of(self.parts[0])
        return {name: stored[name] for name in self.column_names}

    def __getstate__(self) -> Any:
        """Leaves the converted columns out of the pickle. The copy opens them again."""
        return self._entries, self._options, self._path, self._string_objects, self.fingerprint

    def __setstate__(self, state: Any) -> None:
        self._open(*state[:-1])
        if self.fingerprint != state[-1]:
            raise core.FileChangedError(f"The files of {self!r} have changed since it was made.")

    def __repr__(self) -> str:
        others = len(self.paths) - 1
        return f"TableSource({self.paths[0]!r}{f' and {others} more' if others else ''})"

    def _open(
        self, entries: list[Entry], options: Options, path: Any, string_objects: bool
    ) -> None:
        self._entries, self._options, self._path = entries, options, path
        self.paths, self._string_objects = [entry.path for entry in entries], string_objects
        cache = storage.Cache.from_environment()
        convert = functools.partial(_converted, _Files(entries), options, path, cache)
        converted = storage.despite_cache_deletion(convert, cache.folder)
        if not string_objects:
            pipeline.avoid_string_objects(converted)
        files_of_rows = converted.columns.pop(_conversion.FILE).values
        bounds = np.searchsorted(files_of_rows, np.arange(len(entries) + 1, dtype=np.int32))
        self.file_sizes: list[int] = np.diff(bounds).tolist()
        skipped = converted.manifest.notes["meanings"][_conversion.SKIPPED]
        self.skipped, self.skipped_count = skipped["first"], skipped["count"]
        super().__init__(converted)
        self.column_names = [*converted.columns]


class Tables(Format):
    """Files of tables."""

    name = "tables"
    description = f"files of tables ({' '.join(TableSource.SUFFIXES)})"
    options = tuple(
        x for x in inspect.signature(TableSource).parameters if x not in ("patterns", "format")
    )
    kinds = tuple(_files.KINDS)

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """The tables in folders, and the files that are named and have a known suffix."""
        found: set[str] = set()
        for path, files in self.input.files.items():
            named = files == [path] and (self.kind or _files.kind_of(self.input.names[path]))
            found.update(files if named else _files.tables_among(files, self.kind))
        return found

    def open(self, files: list[str], /, **options: Any) -> TableSource:
        """Returns the files as one table."""
        return TableSource(self.entries(files), format=self.kind, **options)  # type: ignore[arg-type]

    def entries(self, files: list[str]) -> list[Entry]:
        """Returns those of the files that are current, with their partitions."""
        return [each for file in files if (each := self._entries.get(storage.absolute(file)))]

    @functools.cached_property
    def _entries(self) -> dict[str, Entry]:
        found, given = dict[str, Entry](), self.input
        for path, files in given.files.items():
            own = [file for file in files if file in self.claimed]
            others = [given.names[file] for file in files if own and file not in self.claimed]
            if path in given.folders and (
                any(n.endswith(".metadata.json") for n in others) or given.has(".hoodie")
            ):
                raise core.DataError(
                    f"{path} is an Iceberg or Hudi table, whose files include deleted rows. "
                    "Save its rows as Parquet."
                )
            if left := [
                n for n in others if _files.kind_of(n) == "json" and n not in _files.METADATA
            ]:
                warnings.warn(
                    f"JSON files of {path} are left out, such as {left[0]}. Name them to read them.",
                    stacklevel=1,
                )
            own = own or files * (path not in given.folders)
            found |= {
                x.path: x for x in _files.entries(path, path in given.folders, own, self.kind)
            }
        return found


def _entries_of(pattern: Any, kind: str | None, storage_options: storage.Options) -> list[Entry]:
    if isinstance(pattern, Entry):
        return [pattern]
    tables = Tables(Input(storage.as_path(pattern, storage_options), None, storage_options), kind)
    return tables.entries(tables.chosen(None)[0] if tables.input.folders else tables.files)


class _Files(core.IndexableSource):
    """All the files as one row, which is what a scan stores its result under."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries, paths = entries, [entry.path for entry in entries]
        self.snapshot = storage.Snapshot(paths)
        self.fingerprint = core.digest(*map(storage.identity, paths))
        self.recipe = [(self.snapshot.revision(each.path), repr(each[1:])) for each in entries]

    def __len__(self) -> int:
        return 1

    def read(self, indices: core.Indices) -> core.Array:
        return np.asarray(indices)


def _converted(files: _Files, options: Options, path: str | None, cache: storage.Cache) -> Any:
    @functools.cache
    def conversion() -> Conversion:
        parent = path or (cache.folder if cache.writable() else None)
        return Conversion(
            files.entries, options, stack.enter_context(storage.scratch_folder(parent))
        )

    def batches(*_: object) -> Iterator[core.Batch]:
        yield from conversion().batches()
        for entry in files.entries:
            files.snapshot.check(entry.path)

    with contextlib.ExitStack() as stack:
        return pipeline.scan(
            files,
            batches,
            action="Converting tables",
            recipe=options,
            version="table-2",
            path=path,
            gather=batches,
            meanings=lambda: conversion().notes,
            cuts=[0, 1],
            direct=True,
        )


def _as_names(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (
        [*columns] if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    )
    if not (names and all(isinstance(name, str) for name in names)):
        raise core.ArgumentTypeError(
            f"columns must be a list of one or more names, not {columns!r}."
        )
    return tuple(dict.fromkeys(names))
