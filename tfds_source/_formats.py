"""Reads the serialized examples in each of TFDS's file formats."""

import collections
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline import core, records, storage
from feedline.storage import indexed

_MOST_OPEN_READERS = 64
_ROWS_PER_READ = 256


def open_shards(
    file_format: str,
    paths: list[str],
    counts: list[int],
    *,
    as_records: bool = False,
    **options: Any,
) -> "indexed.IndexedFiles | _ArrayRecords":
    """Returns a reader of files that must hold `counts` records. It opens none of them yet.

    `options` are those of `indexed.IndexedFiles`, and with `as_records` the reader is always one.
    """
    extract = extractor(file_format, os.path.dirname(paths[0]) if paths else "The dataset")
    if extract is _array_rows and not (as_records or any(map(storage.is_url, paths))):
        return _ArrayRecords(paths, counts, storage.Snapshot(paths))
    # A Parquet row can only be read along with its whole group, so each file is converted once.
    return indexed.IndexedFiles(paths, records.TFRecord(extract), counts=counts, **options)


def extractor(file_format: str, folder: str) -> records.Extract | None:
    """Returns what reads a whole file of this format, or None for TFRecord, which needs none."""
    known = {"tfrecord": None, "parquet": _parquet_rows, "array_record": _array_rows}
    if file_format in known:
        return known[file_format]
    if file_format == "riegeli":
        problem = "is stored as Riegeli, which feedline does not read"
    else:
        problem = f"has the unknown file format {file_format!r}"
    raise core.DataError(
        f"{folder} {problem}. Prepare it as tfrecord, array_record or parquet, or convert it with "
        "`tfds convert_format`."
    )


def _parquet_rows(local: str, name: str) -> Iterator[bytes]:
    parquet = core.require("pyarrow.parquet", "Reading Parquet")
    arrow = core.require("pyarrow", "Reading Parquet")
    try:
        with parquet.ParquetFile(local, page_checksum_verification=True) as file:
            schema = file.schema_arrow
            if "data" not in schema.names or "binary" not in str(schema.field("data").type):
                raise core.DataError(
                    f"{name} has no binary column 'data', so TFDS did not write it. "
                    f"Its columns are {schema.names}."
                )
            for batch in file.iter_batches(_ROWS_PER_READ, columns=["data"]):
                if batch[0].null_count:
                    raise core.DataError(f"{name} has a null in place of an example.")
                yield from batch[0].to_pylist()
    except (arrow.ArrowException, OSError) as error:
        raise core.DataError(f"{name} is not a valid Parquet file: {error}") from error


@contextlib.contextmanager
def _array_record_errors(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise core.DataError(f"{name} is not a valid ArrayRecord file: {error}") from error


def _open_array_record(local: str, name: str) -> Any:
    module = core.require("array_record.python.array_record_module", "Reading ArrayRecord")
    with core.storage_errors("read", name), open(local, "rb"), _array_record_errors(name):
        reader = module.ArrayRecordReader(local, "readahead_buffer_size:0,max_parallelism:0")
        if not reader.ok():
            reader.close()  # It raises the reason.
    return reader


def _array_rows(local: str, name: str) -> Iterator[bytes]:
    reader = _open_array_record(local, name)
    with _array_record_errors(name), contextlib.closing(reader):
        count = reader.num_records()
        for start in range(0, count, _ROWS_PER_READ):
            yield from reader.read(start, min(start + _ROWS_PER_READ, count))


class _ArrayRecords:
    """Local ArrayRecord files, read in place, as `IndexedFiles` would. Only the latest readers stay open."""

    def __init__(
        self, paths: Sequence[str], counts: Sequence[int], snapshot: storage.Snapshot
    ) -> None:
        self._paths, self._counts, self._snapshot = paths, counts, snapshot
        self._lock = core.ForkSafeLock()
        self._readers: collections.OrderedDict[tuple[int, int], Any] = collections.OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ArrayRecords, (self._paths, self._counts, self._snapshot)

    def read(self, files: core.Array, numbers: core.Array) -> records.Payloads:
        found = np.empty(len(files), object)
        for file in np.unique(files).tolist():
            rows = np.flatnonzero(files == file)
            try:
                found[rows] = core.object_array(self._read(file, numbers[rows].tolist()))
            finally:
                self.check_unchanged(file)
        return records.Payloads.of(
            found.tolist(), lambda row: records.Place(self._paths[files[row]], int(numbers[row]))
        )

    def prefetch(self, files: core.Array) -> None:
        pass  # There is nothing to download or index.

    def prefetch_rows(self, files: core.Array, records: core.Array) -> int:
        return 0

    def check_unchanged(self, file: int) -> None:
        self._snapshot.check(self._paths[file])

    def _read(self, file: int, numbers: list[int]) -> list[bytes]:
        # A reader is taken out while it is in use, and a forked child opens its own.
        key = (os.getpid(), file)
        with self._lock:
            reader = self._readers.pop(key, None)
        reader = reader or self._open(file)
        try:
            payloads: list[bytes] = reader.read(numbers)
        except RuntimeError as error:
            if len(numbers) > 1:
                return [self._read(file, [number])[0] for number in numbers]
            problem = f"{error}. Restore the file."
            raise core.DamagedPayloadError(self._paths[file], numbers[0], None, problem) from error
        with self._lock:
            self._readers[key] = reader
            if len(self._readers) > _MOST_OPEN_READERS:
                self._readers.popitem(last=False)
        return payloads

    def _open(self, file: int) -> Any:
        path = self._paths[file]
        reader = _open_array_record(path, path)
        indexed.check_count(path, reader.num_records(), self._counts[file])
        return reader
