"""Parquet, Arrow, CSV and JSON Lines files as a Source."""

import codecs
import functools
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from feedline import core, pipeline, storage
from feedline.formats._format import Format
from feedline.formats.tables import _conversion
from feedline.formats.tables._conversion import Conversion, Options

# An internal stored column that holds the number of each row's file.
_FILE = "feedline file"


class TableSource(pipeline.Wrapper):
    """A source of the rows of Parquet, Arrow, CSV or JSON Lines files. It needs the `parquet` extra.

    A batch is a dict of columns. Text becomes `bytes`, lists become `Ragged`, and structs become
    dicts.

    These formats cannot read a single row cheaply, so the files are converted once, a few megabytes
    at a time, into memory-mapped columns in the cache. Later runs reuse the result.

    Args:
        patterns: A file, a folder, a glob or a URL, or a list of them. The suffix of each file
            gives its format. All the files form one table, in order.
        columns: The columns to read. The default is all of them.
        fill: The value that replaces nulls: a dict by column, or one value for all columns. A null
            that has no fill is an error.
        dtypes: Maps column names to a NumPy dtype or `"string"`, to override their types.
        separator: For CSV, the character between cells. The default is to detect it.
        decimal: For CSV, the decimal mark: `"."` or `","`. The default is to detect it.
        header: For CSV, the line number of the header, from 1, or the column names if the files
            have no header. The default is to detect the header.
        encoding: The encoding of text files. Give it for anything but UTF-8, UTF-16 and
            Windows-1252, which are detected.
        quoted: For CSV, whether double quotes enclose cells. If false, they are ordinary
            characters.
        string_objects: If false, text columns are `core.Strings`, which is much faster to read and
            to hash than an array of `bytes` objects.
        path: A folder to hold the converted columns instead of the cache. Use it for tables of many
            gigabytes.
        storage_options: For URLs, fsspec's options, such as credentials or `{"anon": True}`.

    Attributes:
        paths: The files, in order.
        file_sizes: The number of rows in each file.
        column_names: The names of the columns that are read.
        SUFFIXES: The suffixes of the files that are read from a folder.

    Raises:
        DataError: A file cannot be read, could be read in two ways, or has a null with no fill.
    """

    SUFFIXES = tuple(_conversion.FORMATS)

    def __init__(
        self,
        patterns: storage.Path | Iterable[storage.Path],
        columns: str | Iterable[str] | None = None,
        fill: Any = None,
        *,
        dtypes: Mapping[str, Any] | None = None,
        separator: str | None = None,
        decimal: Literal[".", ","] | None = None,
        header: int | Sequence[str] | None = None,
        encoding: str | None = None,
        quoted: bool = True,
        string_objects: bool = True,
        path: storage.Path | None = None,
        storage_options: storage.Options = None,
    ) -> None:
        core.check_choice("decimal", decimal, [".", ",", None])
        if not isinstance(dtypes, Mapping | None):
            raise core.ArgumentTypeError(
                f"dtypes must be a dict from column names to dtypes, not {dtypes!r}."
            )
        options = Options(
            _as_names(columns),
            dict(fill) if isinstance(fill, Mapping) else fill,
            {name: core.as_dtype(dtype) for name, dtype in (dtypes or {}).items()},
            storage.CsvOptions(separator, header, '"' * bool(quoted)),
            decimal,
            _as_encoding(encoding),
        )
        found = storage.expand(patterns, self.reads, "tables", storage_options=storage_options)
        paths = [*map(storage.absolute, found)]
        self._open(paths, options, path and storage.absolute(path), bool(string_objects))
        keys = {key for each in self.paths for key in re.findall(r"/(\w+)=[^/]*(?=/)", each)}
        if columns is None and len(self.paths) > 1 and (lost := keys - {*self.column_names}):
            warnings.warn(
                f"The partition columns {sorted(lost)} of {self!r} are only in folder names and "
                "not in the files, so they are not read. To keep them, save the table without "
                "partitions.",
                stacklevel=2,
            )

    @staticmethod
    def reads(name: str) -> bool:
        """Returns whether a file with this name is read as a table when it is found in a folder."""
        # Hugging Face keeps the results of `map` beside a dataset's own files.
        hidden = re.match(r"[._]|~\$|cache-.*\.arrow$", storage.base_name(name))
        return not hidden and _conversion.suffix_of(name) in _conversion.FORMATS

    @functools.cached_property
    def spec(self) -> Any:
        """The dtype and the shape of each column."""
        stored = core.spec_of(self.parts[0])
        return {name: stored[name] for name in self.column_names}

    def __getstate__(self) -> Any:
        """Leaves the converted columns out of the pickle. The copy opens them again."""
        return self.paths, self._options, self._path, self._string_objects, self.fingerprint

    def __setstate__(self, state: Any) -> None:
        self._open(*state[:-1])
        if self.fingerprint != state[-1]:
            raise core.FileChangedError(f"The files of {self!r} have changed since it was made.")

    def __repr__(self) -> str:
        others = len(self.paths) - 1
        return f"TableSource({self.paths[0]!r}{f' and {others} more' if others else ''})"

    def _open(self, paths: list[str], options: Options, path: Any, string_objects: bool) -> None:
        self.paths, self._options, self._path = paths, options, path
        self._string_objects = string_objects
        cache = storage.Cache.from_environment()
        convert = functools.partial(_converted, _Pieces(paths), options, path, cache)
        converted = storage.despite_cache_deletion(convert, cache.folder)
        if not string_objects:
            pipeline.avoid_string_objects(converted)
        files_of_rows = converted.columns.pop(_FILE).values
        bounds = np.searchsorted(files_of_rows, np.arange(len(paths) + 1, dtype=np.int32))
        self.file_sizes: list[int] = np.diff(bounds).tolist()
        super().__init__(converted)
        self.column_names = [*converted.columns]


class Tables(Format):
    """Files of tables."""

    name = "tables"
    description = f"files of tables ({' '.join(TableSource.SUFFIXES)})"
    options = tuple(inspect.signature(TableSource).parameters)[1:]

    def reads(self, name: str) -> bool:
        """Whether it is a table's name."""
        return TableSource.reads(name)

    def recognizes(self) -> bool:
        """Whether it names only `.json` and `.txt` files, which in a folder would be taken for metadata."""
        suffixes = set() if self.input.folders else {*map(_conversion.suffix_of, self.input.names)}
        return bool(suffixes) and suffixes <= {".json", ".txt"}

    def open(self, files: list[str], /, **options: Any) -> TableSource:
        """Returns the files as one table."""
        return TableSource(files, storage_options=self.input.storage_options, **options)


class _Pieces(core.IndexableSource):
    """A row for each piece of the files, so that a scan converts each as one part."""

    def __init__(self, paths: list[str]) -> None:
        self.paths, self._snapshot = paths, storage.Snapshot(paths)
        self.fingerprint = core.digest(*map(storage.identity, paths))
        self.recipe = [*map(self._snapshot.revision, paths)]
        self.pieces = [
            piece
            for number, path in enumerate(paths)
            for piece in _conversion.pieces_of(number, path, self._snapshot.stamp(path).size)
        ]

    def __len__(self) -> int:
        return len(self.pieces)

    def read(self, indices: core.Indices) -> core.Array:
        return np.asarray(indices)

    def check_unchanged(self, number: int) -> None:
        self._snapshot.check(self.paths[number])


def _converted(pieces: _Pieces, options: Options, path: str | None, cache: storage.Cache) -> Any:
    with storage.scratch_folder(cache.folder if cache.writable() else None) as scratch:
        return pipeline.scan(
            pieces,
            _as_read,
            action="Converting tables",
            unit="pieces",
            recipe=options,
            version="table",
            path=path,
            gather=functools.partial(_batches, Conversion(pieces.paths, options, scratch), pieces),
            cuts=[*range(len(pieces) + 1)],
        )


def _as_read(numbers: core.Array, _: object) -> core.Array:
    return numbers


def _batches(
    conversion: Conversion, source: _Pieces, _: range, values: Iterator[Any]
) -> Iterator[Any]:
    for (number,), _ in values:
        piece = source.pieces[number]
        for rows, batch in conversion.batches(piece):
            yield batch | {_FILE: np.full(rows, piece.file, np.int32)}
        source.check_unchanged(piece.file)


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


def _as_encoding(encoding: Any) -> str | None:
    try:
        return None if encoding is None else codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise core.ArgumentError(
            f"There is no encoding {encoding!r}. Use a name that Python knows, such as 'shift_jis'."
        ) from None
