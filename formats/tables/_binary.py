"""Reads Parquet and Arrow files, which state their types."""

import abc
import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

from feedline import storage
from feedline.formats import _arrow, _hub_features
from feedline.formats._arrow import arrow
from feedline.formats.tables._readers import Reader

_BYTES_PER_BLOCK = 8 << 20
_MOST_ROWS = 1 << 17


class _Stored(Reader):
    """What the two formats share."""

    def survey(self, threads: int) -> None:
        """Reads the schema, and those columns whose nulls could change their type."""
        self._local = self._scratch if storage.is_url(self.path) else self.path
        if self._local != self.path:
            with open(self._local, "wb") as copy:
                copy.writelines(self._content())
        self._schema = self._open()
        empty = arrow().record_batch([arrow().nulls(0, f.type) for f in self._schema], self._schema)
        self.found = self._survey_of(self._plain(empty)[0].schema)
        self.found.counts[()] = rows = sum(self.sizes)
        unknown = []
        for name, kind in self.found.types.items():
            leaves = dict(_arrow.walk(arrow().nulls(0, kind), (name,)))
            if any(_arrow.lacks_nan(x.type) for x in leaves.values()) and self._may_have_nulls(
                name
            ):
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

    def _content(self) -> Iterator[bytes]:
        """Yields the file's bytes, so that an error in writing them is not blamed on it."""
        with storage.opened(self.path) as (file, _):
            yield from iter(lambda: file.read(_BYTES_PER_BLOCK), b"")

    def _plain(self, batch: Any) -> tuple[Any, dict[str, dict[str, Any]]]:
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
        nulls = ((x.path_in_schema, getattr(x.statistics, "null_count", None)) for x in chunks)
        self._nullable = {path for path, count in nulls if count != 0}
        self._repeated = {chunk.path_in_schema for chunk in chunks if _is_repeated_text(chunk)}
        # Spark's INT96 times are read as nanoseconds, unless one is out of their range.
        if old := [*{chunk.path_in_schema for chunk in chunks if chunk.physical_type == "INT96"}]:
            with self._file(coerce_int96_timestamp_unit="ms") as file:
                columns = (x for batch in file.iter_batches(columns=old) for x in batch.columns)
                if any(map(_has_far_times, columns)):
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


def _is_repeated_text(chunk: Any) -> bool:
    """Whether a few bytes of indices stand for any amount of text, which should stay a dictionary."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    return bool(chunk.total_compressed_size - dictionary < 2 * chunk.num_values + 1000)


def _has_far_times(column: Any) -> bool:
    times = (x for _, x in _arrow.walk(column, ()) if x.type == arrow().timestamp("ms"))
    return any(
        (abs(x.cast("int64").fill_null(0).to_numpy()) >= 2**63 // 10**6).any() for x in times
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
