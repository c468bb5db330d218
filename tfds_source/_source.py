"""A split of a prepared TFDS dataset, as a Source."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core, pipeline, records, storage
from feedline.storage import indexed
from feedline.tfds_source import _examples, _formats, _native, _shard_sample
from feedline.tfds_source.decoding._decoder import Decoder
from feedline.tfds_source.frames._outlines import StoredSplit
from feedline.tfds_source.frames._reader import PieceReader, has_steps
from feedline.tfds_source.metadata import _catalog, _layout, _splits
from feedline.tfds_source.metadata._info import DatasetInfo, SplitInfo
from feedline.tfds_source.metadata._splits import Split

_RECORDS_SURVEYED = 64

# Changing these would change fingerprints, and invalidate saved states.
_RECORDS_IN_FINGERPRINT = 256
_BYTES_IN_FINGERPRINT = 128 << 10


@dataclasses.dataclass(frozen=True)
class Builder:
    """The attributes of a TFDS `DatasetBuilder` that existing code commonly reads."""

    info: DatasetInfo

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "version", "data_dir"):
            raise AttributeError(
                f"builder has no attribute {name!r}. It has only info, name, version and data_dir."
            )
        return getattr(self.info, name)


class DataSource(core.IndexableSource):
    """A source of the examples in one split of a prepared TFDS dataset.

    A batch is a dict of the dataset's features, plus two ids: `tfds_id`, which is unique, and
    `_id`, which is big_vision's int32 hash of it.

    The source always covers the whole split, in shard order, and a `Loader` gives each process its
    share. The methods `examples` and `get_tfdata` instead divide the split among processes as
    big_vision does.

    Args:
        name: `name[/config][:version]`, where the version may be a pattern such as `1.*.*`. Pass
            "from_data_dir" if `data_dir` is the dataset's own folder.
        split: A TFDS split, such as `"train"`, `"train[:10%]+test"` or `"all"`, or a part from
            `even_splits`.
        data_dir: A folder or a URL. The default is `$TFDS_DATA_DIR`, or else
            `~/tensorflow_datasets`.
        skip_decode: The names of the features to leave encoded. Nested names such as
            `"steps/observation/image"` and globs such as `"*image"` work. Pass `()` to decode
            everything.
        features: The names of the features to read, in the same forms. None reads all of them.
        file_format: One of the dataset's alternative file formats, to read instead of its main one.
        verify: Whether to verify each TFRecord payload's checksum.
        index: The folder or URL that holds `feedline.index`, if it is not in the dataset's folder.
        allow_cut: Whether to read the complete records of a truncated TFRecord shard, with a
            warning, instead of raising an error. All shards are then indexed at construction, to
            find the length.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.

    Attributes:
        info: The dataset's metadata, as a `DatasetInfo`.
        split: The split, as it was given.
        skip_decode: The names of the features that are left encoded, as a tuple.
        losses: With `allow_cut`, an error for each truncated shard.

    Raises:
        NotFoundError: The dataset, or a local shard of the split, does not exist.
    """

    rowwise = True
    lengths = functools.cached_property(core.lengths_by_reading)

    def __init__(
        self,
        name: str,
        split: Split,
        data_dir: storage.Path | None = None,
        skip_decode: str | Iterable[str] | None = ("image",),
        *,
        features: str | Iterable[str] | None = None,
        file_format: str | None = None,
        verify: bool = True,
        index: storage.Path | None = None,
        allow_cut: bool = False,
        storage_options: storage.Options = None,
    ) -> None:
        self.info = _catalog.dataset_info(
            name, data_dir, file_format=file_format, storage_options=storage_options
        )
        self.split = split
        self.skip_decode = _layout.as_patterns("skip_decode", skip_decode)
        self._split_info = self.info.splits[split]
        counts = self._split_info.examples_by_shard
        self._paths = list(counts)
        self._verify = verify
        self._open_shards = functools.partial(
            _formats.open_shards,
            self.info.file_format,
            self._paths,
            list(counts.values()),
            index=None if index is None else storage.as_path(index, storage_options),
            allow_cut=allow_cut,
        )
        self._shards = self._open_shards(verify=verify)
        _require_local_files(self._split_info)
        self.losses: list[core.DamagedRecordError] = []
        if allow_cut and isinstance(self._shards, indexed.IndexedFiles):
            self._shards.counts()
            self.losses = self._shards.losses
        self._split_info = self._whole_records(self._split_info)
        self._segments = indexed.Segments(self._parts_of(self._split_info))
        self._decoder = Decoder(
            self.info.features,
            features,
            self.skip_decode,
            self._survey,
            inferred=self.info.features_are_inferred,
        )
        self._datasets: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_namer"} | {
            "_datasets": {}
        }

    @property
    def builder(self) -> Builder:
        """A stand-in for TFDS's `DatasetBuilder`, with `info`, `name`, `version` and `data_dir`."""
        return Builder(self.info)

    @property
    def total_examples(self) -> int:
        """The number of examples in the split, over all processes. It equals `len(source)`."""
        return len(self)

    @property
    def process_split(self) -> Split:
        """The part of the split that `examples` and `get_tfdata` read in the current process."""
        return self._share(pipeline.Process.current())

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of examples that the split takes from each shard."""
        return self._segments.sizes

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the examples and their order, which does not depend on where the dataset is stored.

        It covers the metadata and the first records. `content_digests` covers a sample of the rest.
        """
        info = self._split_info
        parts = [(storage.base_name(path), *rest) for path, *rest in info.file_instructions]
        return core.digest(
            "tfds", self.info.full_name, parts, info.num_bytes, *self._first_records()
        )

    def content_digests(self) -> dict[str, str | None]:
        """Returns digests of pieces of the shards, which need no index and no download of the rest."""
        return _shard_sample.digests(self._paths, self._shards.check_unchanged)

    @functools.cached_property
    def recipe(self) -> Any:
        """The feature options and a marker of each shard's content, which decide whether a scan is reused."""
        leaves = [(leaf.name, repr(leaf.feature)) for leaf in self._decoder.leaves]
        if self.info.file_format == "tfrecord":
            assert isinstance(self._shards, indexed.IndexedFiles)
            return leaves, self._decoder.raw, self._shards.revisions()
        snapshot = storage.Snapshot(self._paths)
        return leaves, self._decoder.raw, [*map(snapshot.revision, self._paths)]

    def __len__(self) -> int:
        return len(self._segments)

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf, from the dataset's features. No record is read."""
        return self._decoder.spec_of(self.read([]))

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Reads and decodes the examples at `indices`, and returns them as a batch."""
        return self._read_as_strings(indices, frozenset())

    def _read_as_strings(self, indices: core.Indices, as_strings: frozenset[str]) -> dict[str, Any]:
        files, numbers = self._segments.locate(indices)
        batch = self._decoder.decode(self._shards.read(files, numbers), as_strings)
        batch["tfds_id"], batch["_id"] = _native.ids(self._namer, files, numbers)
        return batch

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the shards that hold these examples, in the background."""
        self._shards.prefetch(self._segments.locate(indices)[0])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read these examples if they are not in memory. Returns how many rows ahead to hint."""
        return self._shards.prefetch_rows(*self._segments.locate(indices))

    def num_examples_per_process(self, count: int | None = None) -> list[int]:
        """Returns how many examples `examples` and `get_tfdata` give each process.

        Args:
            count: The number of processes. The default is that of the current job.
        """
        count = pipeline.Process.current().count if count is None else count
        parts = _splits.even_splits(self.split, count)
        return [self._whole_records(self.info.splits[part]).num_examples for part in parts]

    def examples(
        self,
        ordered: bool = False,
        *,
        process_split: bool = True,
        process: pipeline.Process | None = None,
        shuffle_seed: int | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Iterates over one epoch of single examples, as dicts of NumPy values.

        Args:
            ordered: If true, the order is the same as TFDS's. Otherwise the records of 16 shards at
                a time are shuffled.
            process_split: Whether to read only one process's part of the split.
            process: The process whose part is read. The default is `Process.current()`.
            shuffle_seed: The seed of the shuffle. If None, each call has a different order.
        """
        stream = self._stream(ordered, _reader(process_split, process), shuffle_seed)
        return (x for batch in stream.batches() for x in _examples.unstack(batch, self._decoder))

    def get_tfdata(
        self,
        ordered: bool = False,
        *,
        process_split: bool = True,
        process: pipeline.Process | None = None,
        allow_cache: bool = True,
        **kw: Any,
    ) -> Any:
        """Returns the examples as a `tf.data.Dataset`, with the same elements as TFDS's. It needs TensorFlow.

        Args:
            ordered: If true, the order is the same as TFDS's. Otherwise each epoch is reshuffled.
            process_split: Whether to read only one process's part of the split.
            process: The process whose part is read. The default is `Process.current()`.
            allow_cache: Whether a call with the same arguments returns the same dataset object.
            **kw: `shuffle_seed`, `batch_size` and `as_supervised`, as in TFDS's `as_dataset`.
        """
        from feedline.tfds_source import _tfdata  # It loads all of `adapters`.

        known = ["shuffle_seed", "batch_size", "as_supervised"]
        core.check_keywords(kw, known, "get_tfdata does not take")
        seed, size, supervised = map(kw.get, known)
        size = None if size is None else core.as_integer("batch_size", size, 1)
        process = _reader(process_split, process)
        key = (bool(ordered), process, process and process.assumed, seed, size, bool(supervised))
        if allow_cache and key in self._datasets:
            return self._datasets[key]
        stream = self._stream(ordered, process, seed)
        dataset = _tfdata.build(stream, self._decoder, self.info, size, bool(supervised))
        return self._datasets.setdefault(key, dataset) if allow_cache else dataset

    def __getitems__(self, indices: core.Indices) -> list[Any]:
        return _examples.unstack(self.read(indices), self._decoder)

    def __repr__(self) -> str:
        return f"DataSource({self.info.full_name!r}, {str(self.split)!r})"

    @functools.cached_property
    def _namer(self) -> object:
        return _native.new_namer([os.fsencode(storage.base_name(path)) for path in self._paths])

    def _whole_records(self, split: SplitInfo) -> SplitInfo:
        """Returns a split less the examples that its cut shards have lost."""
        if not self.losses:
            return split
        ends = {error.path: error.record for error in self.losses}
        parts = (
            part._replace(take=min(part.take, ends.get(part.filename, 2**62) - part.skip))
            for part in split.file_instructions
        )
        return dataclasses.replace(split, file_instructions=tuple(p for p in parts if p.take > 0))

    def _parts_of(self, split: SplitInfo) -> list[indexed.Segment]:
        files = {path: file for file, path in enumerate(self._paths)}
        parts = split.file_instructions
        return [indexed.Segment(files[p.filename], p.skip, p.take) for p in parts]

    def _share(self, process: pipeline.Process | None) -> Split:
        return (
            _splits.EvenSplit(self.split, process.index, process.count) if process else self.split
        )

    def _part(self, split: SplitInfo, kind: "type[DataSource] | None" = None) -> "DataSource":
        """Returns a copy, of this class or of `kind`, that has these examples and shares the open shards."""
        part = object.__new__(kind or type(self))
        vars(part).update(vars(self), _split_info=split, _datasets={})
        for name in ("fingerprint", "lengths"):
            vars(part).pop(name, None)
        part._segments = indexed.Segments(self._parts_of(split))
        return part

    def _stream(
        self, ordered: bool, process: pipeline.Process | None, seed: int | None
    ) -> _examples.Stream:
        share = self._share(process)
        split = self._whole_records(self.info.splits[share])
        part = self._part(split, DataSource)
        part.split = share
        return _examples.Stream(part, self.info, split, ordered, seed, process)

    def _first_records(self) -> list[bytes]:
        """Returns the first records of the first shard, up to the size of one small download."""
        payloads: Iterable[bytes] = []
        if len(self) and self.info.file_format == "tfrecord":
            whole = next((e.record for e in self.losses if e.path == self._paths[0]), None)
            payloads = itertools.islice(records.iterate(self._paths[:1], verify=False), whole)
        elif len(self):
            located = (self._segments.locate([index]) for index in range(self.shard_sizes[0]))
            payloads = (self._shards.read(*each).to_bytes()[0] for each in located)
        found, size = [], 0
        for payload in itertools.islice(payloads, _RECORDS_IN_FINGERPRINT):
            found.append(payload)
            if (size := size + len(payload)) >= _BYTES_IN_FINGERPRINT:
                break
        if found:
            self._shards.check_unchanged(0)
        return found

    def _episode_reader(self, rows: core.Array | None) -> pipeline.EpisodeReader | None:
        """Returns what `Frames` reads these rows with, if they are episodes."""
        if not has_steps(self.info):
            return None
        return PieceReader(stored_split(self if rows is None else self._selection(rows)))

    def _selection(self, rows: core.Array) -> "DataSource":
        files, numbers = self._segments.locate(rows)
        starts = np.flatnonzero(np.diff(files, prepend=-1) | (np.diff(numbers, prepend=-2) != 1))
        shards = {each.filename: each for each in self._split_info.file_instructions}
        runs = tuple(
            shards[self._paths[files[start]]]._replace(skip=int(numbers[start]), take=stop - start)
            for start, stop in itertools.pairwise([*starts.tolist(), len(rows)])
        )
        return self._part(dataclasses.replace(self._split_info, file_instructions=runs))

    def _survey(self) -> records.Schema:
        """Returns the stored features of some records."""
        survey = records.SchemaSurvey()
        sample = np.arange(min(len(self), _RECORDS_SURVEYED))
        survey.add_readable(lambda rows: self._shards.read(*self._segments.locate(rows)), sample)
        return {k: x for k, x in survey.schema().items() if not isinstance(x, records.FeatureList)}


def stored_split(source: DataSource, *, whole_shards: bool = False) -> StoredSplit:
    """Returns a source's records, or all those in the shards that it touches."""
    files: Any = source._shards
    if not (isinstance(files, indexed.IndexedFiles) and source._verify):
        files = source._open_shards(verify=True, as_records=True)
    revisions = files.revisions() if source.info.file_format == "tfrecord" else source.recipe[-1]
    parts = source._parts_of(source._split_info)
    if whole_shards:
        parts = [indexed.Segment(file, 0, count) for file, count in enumerate(files.counts())]
    counts = [*source.info.splits[source.split].examples_by_shard.values()]
    segments = indexed.Segments(parts)
    return StoredSplit(source.info, files, counts, revisions, parts, segments, source._decoder)


def _reader(process_split: bool, process: pipeline.Process | None) -> pipeline.Process | None:
    """Returns the process whose part of a split is to be read, or None for all of it."""
    if not isinstance(process, pipeline.Process | None):
        raise core.ArgumentTypeError(f"process must be a Process(index, count), not {process!r}.")
    return (process or pipeline.Process.current()) if process_split else None


def _require_local_files(split: SplitInfo) -> None:
    """Reports a missing local shard at once, not hours into an epoch. Remote ones are checked when read."""
    paths = [path for path in dict.fromkeys(split.filepaths) if not storage.is_url(path)]
    missing = [path for path in paths if not os.path.exists(path)]
    if missing:
        raise core.NotFoundError(
            f"The shard {missing[0]} is missing ({len(missing)} of the {len(paths)} that "
            f"{split.name!r} needs). Copy the split, or prepare the dataset again."
        )
