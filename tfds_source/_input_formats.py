"""The formats of prepared TFDS datasets and of plain TFRecord files, and the list of all formats."""

import collections
import contextlib
import functools
import inspect
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias

from feedline import core, formats, records, storage
from feedline.tfds_source._source import DataSource
from feedline.tfds_source.metadata import _catalog
from feedline.tfds_source.metadata._info import INFO_FILE, DatasetInfo

_RECORD_FILE = re.compile(r".*(\.(tf)?rec(ords?)?(-\d+-of-\d+)?|-\d+-of-\d+)(\.(gz|zlib|z))?", re.I)
_FEATURES = re.compile(r"\d+\.\d+\.\d+/features\.json$")
_FILES_TRIED_PER_FOLDER = 4


class PreparedDatasets(formats.Format):
    """A prepared TFDS dataset, given by its name or by a folder that holds it."""

    name = "tfds"
    description = "a prepared TensorFlow Datasets dataset, by its name or its folder"
    options = tuple(inspect.signature(DataSource).parameters)[3:]

    def recognizes(self) -> bool:
        """Whether it is the name of a dataset, or a folder with a dataset's metadata."""
        return bool(self.datasets)

    @functools.cached_property
    def datasets(self) -> list[DatasetInfo]:
        """Every dataset that the input stands for. A folder may hold several."""
        return [info for path in self.input.paths for info in self._datasets_of(path)]

    @property
    def info(self) -> DatasetInfo:
        """The only dataset."""
        if not self.datasets:
            raise core.NotFoundError(f"{self.input} is not {self.description}.")
        if len(self.datasets) > 1:
            listed = ", ".join(info.data_dir for info in self.datasets)
            raise core.ArgumentError(
                f"{self.input} holds several datasets. Choose one of: {listed}."
            )
        return self.datasets[0]

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """The name of each split."""
        return {name: name for name in self.info.splits}

    def chosen(self, split: Any) -> list[Any]:
        """Passes on any expression of splits, which the source checks."""
        return super().chosen(None) if split is None else [split]

    def open(self, split: Any, /, **options: Any) -> DataSource:
        """Returns a split."""
        options["storage_options"] = self.input.storage_options
        return DataSource(_catalog.FROM_DATA_DIR, split, self.info.data_dir, **options)

    def _datasets_of(self, path: str) -> list[DatasetInfo]:
        given = self.input
        if given.data_dir:
            return [
                _catalog.dataset_info(path, given.data_dir, storage_options=given.storage_options)
            ]
        if formats.TableSource.reads(storage.base_name(path)) and path not in given.folders:
            return []
        if found := _catalog.datasets_under(path, given.listing):
            for folder in found:
                if storage.kind(storage.join(folder, "state.json")):
                    if formats.HuggingFace(given).recognizes():
                        return []
                    raise core.ArgumentError(
                        f"{path} holds a Hugging Face dataset in {folder}. Give that folder, or save "
                        "the splits together as one DatasetDict."
                    )
            return [DatasetInfo(folder) for folder in found]
        if not _catalog.is_name(path) or os.path.lexists(path) or os.path.isfile(f"{path}.idx"):
            return []
        try:
            return [_catalog.dataset_info(path, storage_options=given.storage_options)]
        except core.NotFoundError as error:
            if os.path.isdir(os.path.dirname(path)):
                return []  # A mistyped path, whose own error is of more use.
            raise core.NotFoundError(f"No file or folder is named {path}. {error}") from None


class RecordFormat(formats.Format):
    """TFRecord files that belong to no dataset. They may have any name."""

    name = "records"
    description = "TFRecord files of tf.Example records, plain or compressed"
    options = tuple(inspect.signature(records.ExampleSource).parameters)[1:]

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """All but the metadata in each folder that has records, so that no damaged shard is left out."""
        by_folder = collections.defaultdict(list)
        others = [each(self.input) for each in formats.FORMATS]
        for path, files in self.input.files.items():
            for file in files:
                name = self.input.names[file]
                if _FEATURES.search(file) and not storage.kind(
                    storage.join(folder := storage.parent(file), INFO_FILE)
                ):
                    raise core.DataError(
                        f"{folder} has no {INFO_FILE}, so it is a dataset that was only partly written "
                        "or copied. Write it again, or name its shards to read them as they are."
                    )
                other = formats.TableSource.reads(name) or any(x.reads(name) for x in others)
                if not other and (file == path or records.may_be_shard(name)):
                    by_folder[storage.parent(file)].append(file)
        known = {folder: one for folder, files in by_folder.items() if (one := _a_shard(files))}
        suffixes = {*map(_suffix, known.values())}
        return {
            file
            for folder, files in by_folder.items()
            for file in files
            if folder in known or _suffix(file) in suffixes
        }

    def open(self, files: list[str], /, **options: Any) -> records.ExampleSource:
        """Returns the parsed records."""
        return records.ExampleSource(files, storage_options=self.input.storage_options, **options)

    write_index = staticmethod(records.write_index)


def _a_shard(files: list[str]) -> str | None:
    """Returns a file whose name, or else whose first bytes, show that it holds records."""
    for file in files:
        if _RECORD_FILE.fullmatch(storage.base_name(file)):
            return file
    for file in files[:_FILES_TRIED_PER_FOLDER]:
        with contextlib.suppress(core.NotFoundError):
            if records.starts_with_record(file):
                return file
    return None


def _suffix(file: str) -> str:
    return os.path.splitext(storage.base_name(file))[1]


FORMATS: tuple[type[formats.Format], ...] = (PreparedDatasets, *formats.FORMATS, RecordFormat)

FormatName: TypeAlias = Literal[
    "tfds", "huggingface", "memory", "materialized", "lerobot", "images", "audio", "tar", "tokens",
    "records", "tables", "parquet", "arrow", "csv", "tsv", "jsonl", "json", "text",
]  # fmt: skip
