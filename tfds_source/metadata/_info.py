"""A prepared dataset's metadata, from dataset_info.json and the files next to it."""

import codecs
import dataclasses
import functools
import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline import core, storage
from feedline.tfds_source.metadata import _feature_reader, _layout, _splits, _stored_features
from feedline.tfds_source.metadata._feature_reader import camel_case, cause_of
from feedline.tfds_source.metadata._splits import Split

INFO_FILE = "dataset_info.json"
FEATURES_FILE = "features.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"

LARGEST_METADATA_FILE = 256 << 20

_MISSING = ...  # Stands for a file that is not there. None will not do, since JSON can hold that.


class FileRange(NamedTuple):
    """`take` examples of a shard that holds `examples_in_shard`, after its first `skip`."""

    filename: str
    skip: int
    take: int
    examples_in_shard: int


@dataclasses.dataclass(frozen=True)
class SplitInfo:
    """The metadata of a stored split, or of any slice or union of splits. `info.splits[split]` returns it.

    Attributes:
        name: The split, as it was requested.
        file_instructions: The part of each shard that the split uses, in order. Each has
            `filename`, `skip`, `take` and `examples_in_shard`.
        num_bytes: The size of the split's records. It is an estimate for a slice, and 0 if unknown.
    """

    name: str
    file_instructions: tuple[FileRange, ...] = dataclasses.field(repr=False)
    num_bytes: int

    @property
    def shard_lengths(self) -> list[int]:
        """The number of examples that the split takes from each shard."""
        return [part.take for part in self.file_instructions]

    @property
    def examples_by_shard(self) -> dict[str, int]:
        """A dict from each shard's path to its total number of examples, including any outside the split."""
        return {part.filename: part.examples_in_shard for part in self.file_instructions}

    @property
    def num_examples(self) -> int:
        """The number of examples."""
        return sum(self.shard_lengths)

    @property
    def num_shards(self) -> int:
        """The number of shards."""
        return len(self.file_instructions)

    @property
    def filepaths(self) -> list[str]:
        """The path of each shard."""
        return [part.filename for part in self.file_instructions]

    @property
    def filenames(self) -> list[str]:
        """The base name of each shard."""
        return [storage.base_name(path) for path in self.filepaths]

    def __repr__(self) -> str:
        return f"<SplitInfo num_examples={self.num_examples}, num_shards={self.num_shards}>"


class SplitDict(dict[Any, SplitInfo]):
    """The stored splits by name. Any split expression works as a key, too."""

    # A dict's own would not take an expression.
    get = Mapping.get  # type: ignore[assignment]

    @property
    def total_num_examples(self) -> int:
        """The number of examples in all splits."""
        return sum(split.num_examples for split in self.values())

    def __getitem__(self, split: Split) -> SplitInfo:
        if isinstance(split, str) and split in self:
            return super().__getitem__(split)
        lengths = {name: stored.shard_lengths for name, stored in self.items()}
        parts, num_bytes = [], 0
        for name, start, stop in _splits.resolve(split, lengths):
            whole = self[name]
            num_bytes += whole.num_bytes * (stop - start) // max(whole.num_examples, 1)
            for shard in whole.file_instructions:
                skip, end = max(start, 0), min(stop, shard.take)
                if skip < end:
                    parts.append(shard._replace(skip=skip, take=end - skip))
                start, stop = start - shard.take, stop - shard.take
        return SplitInfo(str(split), tuple(parts), num_bytes)


class DatasetInfo:
    """A dataset's metadata, with the attribute names of `tfds.core.DatasetInfo`.

    Get one from `dataset_info`, or from the `info` of a `DataSource`.

    Args:
        data_dir: The folder that holds `dataset_info.json`.
        file_format: The file format whose shards `splits` lists. None means the dataset's main
            format.

    Attributes:
        name: The name under which the dataset was prepared.
        config_name: The name of its config, or "".
        config_description: The description of its config, or "".
        version: Its version, such as "1.0.0".
        data_dir: The folder or URL of this version.
        description: The dataset's description, or "".
        citation: How to cite the dataset, or "".
        homepage: The dataset's web page, or "".
        release_notes: A dict from versions to their notes.
        file_format: The format that is read, such as "tfrecord".
        alternative_file_formats: The formats in which the dataset is stored besides its main one.
        splits: A mapping from split names to `SplitInfo`. Any split expression works as a key, as
            in `splits["train[:10%]"]`. `splits.total_num_examples` counts the examples of all
            splits.
        supervised_keys: The names of the features that `as_supervised=True` returns, or None.
        disable_shuffling: Whether the stored order of the examples is meaningful.
    """

    def __init__(self, data_dir: str, file_format: str | None = None) -> None:
        self.data_dir = data_dir = storage.as_path(data_dir)
        path = storage.join(data_dir, INFO_FILE)
        document = read_json(path)
        if not isinstance(document, dict):
            raise core.DataError(f"{path} is malformed: it must hold one JSON object.")
        try:
            self._read(camel_case(document), file_format)
        except core.FeedlineError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise core.DataError(f"{path} is malformed: {cause_of(error)}") from error

    def _read(self, document: dict[str, Any], file_format: str | None) -> None:
        self.name = self._name_of(document, "the dataset")
        self.config_name = str(document.get("configName", ""))
        self.config_description = str(document.get("configDescription", ""))
        self.version = str(document.get("version", ""))
        self.description = str(document.get("description", ""))
        self.citation = str(document.get("citation", ""))
        self.homepage = next(iter(document.get("location", {}).get("urls", [])), "")
        self.release_notes = dict(document.get("releaseNotes", {}))
        self.disable_shuffling = bool(document.get("disableShuffling"))
        self.supervised_keys = _supervised_keys(document.get("supervisedKeys"))
        self.alternative_file_formats = list(document.get("alternativeFileFormats", []))
        formats = [document.get("fileFormat") or "tfrecord", *self.alternative_file_formats]
        if file_format is not None:
            core.check_choice(f"For {self.data_dir}, file_format", file_format, formats)
        self.file_format = str(file_format or formats[0])
        self._embedded_features = document.get("features")
        splits = [self._split(camel_case(split)) for split in document.get("splits", [])]
        self.splits = SplitDict({split.name: split for split in splits})

    def _name_of(self, message: dict[str, Any], what: str) -> str:
        if message.get("name") in (None, ""):
            raise core.DataError(
                f'{storage.join(self.data_dir, INFO_FILE)} gives no "name" for {what}, and the '
                "shards' file names are made from it. Add that field, or copy the file again."
            )
        return str(message["name"])

    def _split(self, split: dict[str, Any]) -> SplitInfo:
        name, origin = self._name_of(split, "a split"), storage.join(self.data_dir, INFO_FILE)
        lengths = [int(length) for length in split.get("shardLengths", [])]
        if not lengths and int(split.get("numShards", 0)):
            raise core.DataError(
                f"{origin} gives no shardLengths for {name!r}, as in datasets from before TFDS "
                "2.0. Prepare the dataset again, or read its shards with records.ExampleSource."
            )
        if min(lengths, default=0) < 0 or sum(lengths) >= 2**62:
            raise core.DataError(
                f"{origin}: the shardLengths of {name!r} are negative or too large."
            )
        template = split.get("filepathTemplate") or DEFAULT_TEMPLATE
        try:
            names = shard_names(template, self.name, name, self.file_format, len(lengths))
        except KeyError as error:
            raise core.DataError(
                f"{origin}: the filepathTemplate of {name!r} has the unknown variable {error}."
            ) from None
        if names and (os.path.isabs(names[0]) or ".." in names[0].split("/")):
            raise core.DataError(f"{origin}: the shard {names[0]} lies outside the dataset.")
        parts = (
            FileRange(storage.join(self.data_dir, shard), 0, length, length)
            for shard, length in zip(names, lengths, strict=True)
        )
        return SplitInfo(name, tuple(parts), int(split.get("numBytes", 0)))

    @property
    def full_name(self) -> str:
        """The name, config and version, as in `c4/en/3.1.0`."""
        return "/".join(filter(None, [self.name, self.config_name, self.version]))

    @property
    def dataset_size(self) -> int:
        """The size of the records of all splits, in bytes."""
        return sum(split.num_bytes for split in self.splits.values())

    @property
    def features_are_inferred(self) -> bool:
        """Whether `features` is inferred from the first records, because the metadata does not list them."""
        return self._features_document is _MISSING

    @functools.cached_property
    def _features_document(self) -> Any:
        try:
            return read_json(storage.join(self.data_dir, FEATURES_FILE))
        except core.NotFoundError:
            return self._embedded_features or _MISSING

    def _infer_features(self, path: str) -> Any:
        # TFDS had no other format before it had features.json.
        shards = [split.filepaths for split in self.splits.values() if split.num_examples]
        features = None
        if self.file_format == "tfrecord":
            features = _stored_features.infer_features(shards, self._label_names)
        if features is None:
            raise core.NotFoundError(
                f"{path} is missing, and there are no readable TFRecords to infer the features "
                "from. Copy the rest of the dataset."
            )
        warnings.warn(
            f"{path} is missing, as in datasets from TFDS 3.2 and older. The features are read as "
            "they are stored: images stay encoded, and arrays are flat.",
            stacklevel=1,
        )
        return features

    @functools.cached_property
    def features(self) -> Any:
        """The features of an example, as a `FeaturesDict`. For example, `features["label"].names`."""
        path, document = storage.join(self.data_dir, FEATURES_FILE), self._features_document
        if self.features_are_inferred:
            return self._infer_features(path)
        features = _feature_reader.read_features(document, self._label_names, path)
        if not isinstance(features.shape, dict | type(None)):
            raise core.DataError(f"{path}: the top level must be a dict, not {features!r}.")
        return features

    @property
    def leaves(self) -> list[_layout.Leaf]:
        """The innermost features, as a flat list.

        Each item has a `name`, a `path`, a `feature`, and the `lengths` of the sequences that
        enclose it.
        """
        return list(_layout.leaves(self.features))

    @functools.cached_property
    def metadata(self) -> Any:
        """The content of metadata.json, or None if there is none."""
        try:
            return read_json(storage.join(self.data_dir, "metadata.json"))
        except core.NotFoundError:
            return None

    def _label_names(self, stem: str) -> list[str] | None:
        try:
            text = _read_text(storage.join(self.data_dir, f"{stem}.labels.txt"))
        except core.NotFoundError:
            return None
        return [name for line in re.split("[\r\n]", text) if (name := line.strip())]

    def __repr__(self) -> str:
        return f"DatasetInfo({self.full_name!r}, data_dir={self.data_dir!r}, splits={self.splits})"


def shard_names(template: str, dataset: str, split: str, file_format: str, count: int) -> list[str]:
    """Returns the name of each of `count` shards."""
    digits = max(5, len(str(count)))
    values = {
        "DATASET": dataset,
        "SPLIT": split,
        "FILEFORMAT": file_format,
        "NUM_SHARDS": f"{count:0{digits}}",
        "SHARD_INDEX": "\0",
        "SHARD_X_OF_Y": f"\0-of-{count:0{digits}}",
    }
    common = re.sub(r"\{(\w+)\}", lambda variable: values[variable[1]], template)
    return [common.replace("\0", f"{index:0{digits}}") for index in range(count)]


def _read_text(path: str) -> str:
    content = storage.read_bytes(path, LARGEST_METADATA_FILE)
    is_marked = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # As PowerShell saves.
    return storage.decode_text(path, content, "utf-16" if is_marked else None)


def read_json(path: str) -> Any:
    """Returns the content of a JSON file."""
    text = _read_text(path)
    try:
        return json.loads(text)
    except RecursionError:
        raise core.DataError(
            f"{path} nests too deeply: features may nest at most "
            f"{_feature_reader.DEEPEST_NESTING} deep."
        ) from None
    except ValueError as error:
        raise core.DataError(f"{path} is not valid JSON: {error}. Copy it again.") from None


def _supervised_keys(keys: dict[str, Any] | None) -> Any:
    if not keys:
        return None
    if "input" in keys and "output" in keys:
        return keys["input"], keys["output"]
    keys = camel_case(keys)
    if "tuple" in keys:
        return tuple(map(_supervised_keys, keys["tuple"].get("items", [])))
    if "dict" in keys:
        return {name: _supervised_keys(item) for name, item in keys["dict"].get("dict", {}).items()}
    return keys["featureKey"]
