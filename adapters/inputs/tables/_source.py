"""Parquet, Arrow, CSV and JSON Lines files as a Source."""

import codecs
import functools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from feedline import core, pipeline, storage
from feedline.adapters.inputs.tables import _conversion
from feedline.adapters.inputs.tables._conversion import Conversion, Options

# A stored column with the number of each row's file, which no batch shows.
_FILE = "feedline file"


class TableSource(pipeline.Wrapper):
    """The rows of some tables, in order. A batch is a dict of columns.

    None of these formats can give a single row cheaply, so the files are converted once, in bounded memory,
    into memory-mapped columns in the cache. Text becomes `bytes`, lists become `Ragged`, and structs dicts.

    Args:
        patterns: One or a list of: a file, a folder, a glob or a URL. The suffix tells the format.
        columns: Those to read. None reads all.
        fill: What stands in for a null: a dict by column, or one value for all. Any other null is an error.
        dtypes: Maps columns to a NumPy dtype or to "string", in place of their own type.
        separator: For CSV: the character between cells, if it is not to be worked out.
        decimal: For CSV: "." or ",", likewise.
        header: For CSV: the number of the header's line, from 1. Or the names, for files with no header.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
        quoted: For CSV: False takes double quotes for ordinary characters.
        string_objects: If false, text comes as `core.Strings`, which is much quicker to make and to hash.
        path: A folder for the converted columns, in place of the cache. Use it for tables of many gigabytes.
        storage_options: For URLs: fsspec's options, such as credentials or `anon=True`.

    Attributes:
        paths: The files, in order.
        file_sizes: The number of rows in each of them.
        column_names: Those that are read.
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
                f"dtypes maps columns to dtypes, and cannot be {dtypes!r}."
            )
        options = Options(
            _as_names(columns),
            dict(fill) if isinstance(fill, Mapping) else fill,
            {name: core.as_dtype(dtype) for name, dtype in (dtypes or {}).items()},
            storage.CsvOptions(separator, header, bool(quoted)),
            decimal,
            _as_encoding(encoding),
        )
        found = storage.expand(patterns, self.reads, "tables", storage_options=storage_options)
        paths = [*map(storage.absolute, found)]
        self._open(paths, options, path and storage.absolute(path), bool(string_objects))
        keys = {key for each in self.paths for key in re.findall(r"/(\w+)=[^/]*(?=/)", each)}
        if columns is None and len(self.paths) > 1 and (lost := keys - {*self.column_names}):
            warnings.warn(
                f"The folders of {self!r} name the partition columns {sorted(lost)}, which the files do not "
                "hold. They are not read. To keep them, save the table without partitions.",
                stacklevel=2,
            )

    @staticmethod
    def reads(name: str) -> bool:
        """Whether a file of this name, in a folder, is taken for a table."""
        # Hugging Face keeps the results of `map` beside a dataset's own files.
        hidden = re.match(r"[._]|~\$|cache-.*\.arrow$", os.path.basename(name))
        return not hidden and _conversion.suffix_of(name) in _conversion.FORMATS

    def __getstate__(self) -> Any:
        """A copy finds the converted columns again, and does not carry them."""
        return self.paths, self._options, self._path, self._string_objects, self.fingerprint

    def __setstate__(self, state: Any) -> None:
        self._open(*state[:-1])
        if self.fingerprint != state[-1]:
            raise core.FileChangedError(f"The files of {self!r} have changed since it was made.")

    def __repr__(self) -> str:
        others = len(self.paths) - 1
        return f"TableSource({self.paths[0]!r}{f' and {others} more' if others else ''})"

    def _open(self, paths: list[str], options: Options, path: Any, string_objects: bool) -> None:
        import tempfile  # Slow to import.

        self.paths, self._options, self._path = paths, options, path
        self._string_objects = string_objects
        files = _Files(paths)
        cache = storage.Cache.from_environment()
        # The system's temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=cache.folder if cache.writable() else None) as scratch:
            converted = pipeline.scan(
                files,
                _as_read,
                action="Converting tables",
                unit="files",
                recipe=options,
                version="table",
                path=path,
                gather=functools.partial(_batches, Conversion(paths, options, scratch), files),
                cuts=[*range(len(paths) + 1)],
            )
        if not string_objects:
            converted.avoid_string_objects()
        files_of_rows = converted.columns.pop(_FILE).values
        bounds = np.searchsorted(files_of_rows, np.arange(len(paths) + 1, dtype=np.int32))
        self.file_sizes: list[int] = np.diff(bounds).tolist()
        super().__init__(converted)
        self.column_names = [*converted.columns]


class _Files(core.IndexableSource):
    """A row for each file, so that a scan converts each as one part."""

    def __init__(self, paths: list[str]) -> None:
        self._paths, self._snapshot = paths, storage.Snapshot(paths)
        self.fingerprint = core.digest(*map(storage.identity, paths))
        self.recipe = [tuple(self._snapshot.stamp(path)) for path in paths]

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, indices: core.Indices) -> core.Array:
        return np.asarray(indices)

    def check_unchanged(self, number: int) -> None:
        self._snapshot.check(self._paths[number])


def _as_read(numbers: core.Array, _: object) -> core.Array:
    return numbers


def _batches(
    conversion: Conversion, files: _Files, _: range, values: Iterator[Any]
) -> Iterator[Any]:
    for (number,), _ in values:
        for rows, batch in conversion.batches(number):
            yield batch | {_FILE: np.full(rows, number, np.int32)}
        files.check_unchanged(number)


def _as_names(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (
        [*columns] if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    )
    if not (names and all(isinstance(name, str) for name in names)):
        raise core.ArgumentTypeError(f"columns is a list of one or more names, not {columns!r}.")
    return tuple(dict.fromkeys(names))


def _as_encoding(encoding: Any) -> str | None:
    try:
        return None if encoding is None else codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise core.ArgumentError(f"There is no encoding {encoding!r}.") from None
