"""A Hugging Face `Dataset` as a Source."""

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import batches, content, nest, specs
from feedline.formats import _arrays, _arrow, _conversion, _data_frames, _hub_features
from feedline.formats._format import Format

# The fingerprint covers this many rows, evenly spread. Stored states rely on the number.
_ROWS_IN_FINGERPRINT = 1000
_ROWS_SAMPLED = 64


def is_instance(value: Any, *kinds: str) -> bool:
    """Whether `value` is an instance of one of these classes of `datasets`, which is not imported here."""
    module = sys.modules.get("datasets")  # A user's own module may have this name.
    return isinstance(value, tuple(getattr(module, kind, ()) for kind in kinds)) and any(
        base.__module__.startswith("datasets.") for base in type(value).__mro__
    )


class HuggingFaceSource(_arrays.IndexedSource):
    """The rows of a `datasets.Dataset`, each batch in one read.

    A format or a transform that the dataset has is applied. Without one, numbers and text come
    straight from Arrow, in their stored dtypes, and the dataset decodes the rest, such as images.
    """

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        form = dataset.format
        self._formatted = form["type"] is not None
        self.thread_safe = form["type"] != "custom"
        self._names = dataset.column_names if form["output_all_columns"] else form["columns"]
        stored = [name for name, feature in dataset.features.items() if not _is_encoded(feature)]
        encoded = [name for name in self._names if name not in stored]
        self._stored = dataset.select_columns(stored).with_format("arrow") if stored else None
        self._decoded = dataset.with_format(None, columns=encoded) if encoded else None

    @property
    def fingerprint(self) -> str | None:
        """Identifies the dataset by a sample of its numbers and text, before any transform."""
        if self._stored is None:
            return None
        rows = _arrays.spread(len(self), _ROWS_IN_FINGERPRINT).tolist()
        return core.digest(*(repr(self._stored[row].to_pylist()) for row in rows))

    @functools.cached_property
    def spec(self) -> Any:
        """The leaves of the first rows, with the meanings of the dataset's features."""
        kinds = {"ClassLabel": "label", "Image": "image"}
        notes = {
            name: {"meaning": meaning, "class_names": tuple(getattr(feature, "names", ()))}
            for name, feature in self._examples.features.items()
            # A transform may change what a column means.
            if self.thread_safe and (meaning := kinds.get(type(feature).__name__))
        }
        return specs.annotated(specs.of_batch(specs.sample(self.read, len(self))), notes)

    def content_digests(self) -> content.Digests:
        """Returns digests of some of the images and other media, before any transform."""
        return (
            {} if self._decoded is None else content.of_rows(_arrays.IndexedSource(self._decoded))
        )

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these rows."""
        rows = core.as_indices(indices, len(self)).tolist()
        if not rows:
            return batches.take(self.read([0]), slice(0, 0))
        if self._formatted:
            return _from_columns(self._examples[rows])
        found = {} if self._decoded is None else _from_columns(self._decoded[rows])
        table = None if self._stored is None else self._stored[rows]
        return {
            name: found[name] if name in found else _from_arrow(table, name) for name in self._names
        }

    def __repr__(self) -> str:
        return f"HuggingFaceSource({len(self)} rows of {self._names})"


class _StoredRows(HuggingFaceSource):
    """The rows of a dataset that has no format, as from its Parquet files: media are their files' bytes."""

    rowwise = True
    lengths = functools.cached_property(core.lengths_by_reading)

    def __init__(self, dataset: Any, names: list[str], fill: Any, follow_paths: bool) -> None:
        super().__init__(dataset.select_columns(names))
        self._whole, self._rows = dataset, self._examples.with_format("arrow")
        self._fills = dict(fill) if isinstance(fill, Mapping) else dict.fromkeys(names, fill)
        self._follow_paths = follow_paths

    @functools.cached_property
    def spec(self) -> Any:
        table, notes = self._plain(self._whole.with_format("arrow"), slice(_ROWS_SAMPLED))
        for name in self._names:
            for path, part in _arrow.walk(_arrow.plain(table[name]), (name,)):
                if str(part.type).endswith("string"):
                    notes = {_arrow.name_of(path): {"meaning": "text"}, **notes}
        return specs.annotated(specs.of_batch(self.read([])), notes)

    @property
    def recipe(self) -> Any:
        return super().recipe, self._fills

    def content_digests(self) -> content.Digests:
        return {} if self._decoded is None else content.of_rows(self)

    def read(self, indices: core.Indices) -> core.Batch:
        rows = core.as_indices(indices, len(self)).tolist()
        is_run = rows == [*range(start := min(rows, default=0), start + len(rows))]
        table, _ = self._plain(self._rows, slice(start, start + len(rows)) if is_run else rows)
        return {name: _arrow.as_leaves(table[name], name, self._filled) for name in self._names}

    def _plain(self, dataset: Any, rows: Any) -> tuple[Any, specs.Notes]:
        table = dataset[rows]
        if self._follow_paths and self._decoded is not None and len(table):
            with core.storage_errors("read", "a file that the dataset names"):
                table = sys.modules["datasets"].table.embed_table_storage(table)
        return _hub_features.plain_table(table, dataset.features.arrow_schema)

    def _filled(self, column: Any, name: str) -> Any:
        if not column.null_count:
            return column
        if (fill := self._fills.get(name)) is not None:
            try:
                return column.fill_null(_arrow.arrow().scalar(fill).cast(column.type))
            except _arrow.arrow().ArrowException:
                raise core.ArgumentError(
                    f"The fill {fill!r} does not fit the column {name!r}, of {column.type}."
                ) from None
        if not _arrow.arrow().types.is_floating(column.type):
            raise core.DamagedDataError(
                f"column {name!r} lacks a value. Pass fill=, or leave it out with columns=."
            )
        return column


class HuggingFace(Format):
    """A `Dataset` or a `DatasetDict` of Hugging Face, in memory or as `save_to_disk` wrote it."""

    name = "huggingface"
    description = "a Hugging Face Dataset or DatasetDict, or the folder that its save_to_disk wrote"
    options = ("columns", "fill")

    def recognizes(self) -> bool:
        """Whether it is such an object, or a folder with its metadata."""
        given = self.input
        saved = given.has("dataset_dict.json") or given.has("dataset_info.json", "state.json")
        return saved or is_instance(given.value, "Dataset", "DatasetDict")

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """The `Dataset` of each split."""
        given = self.input.value
        found = given if is_instance(given, "Dataset", "DatasetDict") else self._saved()
        if isinstance(found, Mapping) and not found:
            raise core.DataError(f"The Hugging Face dataset {self.input} has no splits.")
        return dict(found) if isinstance(found, Mapping) else {None: found}

    def open(
        self, dataset: Any, /, columns: str | Iterable[str] | None = None, fill: Any = None
    ) -> HuggingFaceSource:
        """Returns a dataset's rows. `fill` replaces nulls, in all columns or as a dict by column."""
        in_memory = not self.input.paths
        dataset = dataset if in_memory else dataset.with_format(None)
        names = [columns] if isinstance(columns, str) else [*(columns or dataset.format["columns"])]
        filled = [name.partition("/")[0] for name in fill] if isinstance(fill, Mapping) else []
        core.check_keywords(names + filled, dataset.column_names, f"{self.input} has no column")
        if dataset.format["type"] is None:
            # A saved dataset holds its files, so a path in it is never followed.
            return _StoredRows(dataset, names, fill, follow_paths=in_memory)
        if fill is not None:
            raise core.ArgumentError("fill= needs a dataset that has no format or transform.")
        return HuggingFaceSource(dataset.select_columns(names) if columns else dataset)

    def _saved(self) -> Any:
        if len(self.input.paths) != 1:
            raise core.ArgumentError("A Hugging Face dataset must be given as one folder.")
        datasets = core.require("datasets", "Opening a Hugging Face dataset")
        path, options = self.input.paths[0], self.input.storage_options
        try:
            return datasets.load_from_disk(
                storage.with_credentials(path), storage_options=options and dict(options)
            )
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise core.DataError(f"Cannot load the Hugging Face dataset {path}: {error}") from None


def _is_encoded(feature: Any) -> bool:
    """Whether a feature, or one nested in it, is stored as a file's bytes or path."""
    if isinstance(feature, Mapping | list):
        return any(map(_is_encoded, feature.values() if isinstance(feature, Mapping) else feature))
    if hasattr(feature, "feature"):
        return _is_encoded(feature.feature)
    return hasattr(feature, "decode_example")


def _from_arrow(table: Any, name: str) -> Any:
    return nest.map_leaves(_dense_if_even, _arrow.as_leaves(table[name], name))


def _dense_if_even(leaf: Any) -> Any:
    """Returns a Ragged whose rows all have the same length as an array, as stacking them would."""
    if not isinstance(leaf, core.Ragged):
        return leaf
    values, lengths = _dense_if_even(leaf.values), leaf.row_lengths()
    if isinstance(values, np.ndarray) and len(lengths) and (lengths == lengths[0]).all():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    return core.Ragged.unchecked(values, leaf.row_splits)


def _from_columns(columns: Any) -> Any:
    """Converts the result of `dataset[rows]`, a table or a mapping of columns, to leaves."""
    if _data_frames.is_table(columns):
        return _data_frames.columns(columns)
    if isinstance(columns, Mapping):
        return {name: _from_columns(column) for name, column in columns.items()}
    if not isinstance(columns, list) and not batches.is_text(leaf := _conversion.as_batch(columns)):
        return batches.copy_leaf(leaf)
    return _arrays.stacked([_without_gaps(row) for row in columns])


def _without_gaps(row: Any) -> Any:
    """Replaces the None in an undecoded image, which has only one of `bytes` and `path`."""
    if isinstance(row, Mapping) and row.keys() == {"bytes", "path"}:
        return {key: value or b"" for key, value in row.items()}
    return row
