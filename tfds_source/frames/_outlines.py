"""The frame index: an outline of each episode, which has its small values and the places of its large ones.

It depends on the data alone, so no change to a user's function costs another pass over the images.
`feedline data index` stores it in the folder `feedline.frames`, as one TFRecord file for each shard. A
record there is a header and then the outline. The header names the episode's size and checksum, and the
layout, so an outline that is out of date is never used.
"""

import contextlib
import functools
import os
import struct
import warnings
from typing import Any, NamedTuple, Unpack

import numpy as np

from feedline import core, pipeline, records, storage
from feedline.storage import indexed
from feedline.tfds_source import _native
from feedline.tfds_source.decoding._decoder import Decoder
from feedline.tfds_source.frames import _contents
from feedline.tfds_source.metadata._info import DatasetInfo

FOLDER = "feedline.frames"

_VERSION = 1
_HEADER = struct.Struct("<8sQI")
_BYTES_PER_READ = 16 << 20


class StoredSplit(NamedTuple):
    """The raw records of a DataSource, for readers that need only parts of each record.

    Attributes:
        info: The dataset's metadata.
        files: The shards that the split uses. Every record read from them is verified.
        counts: The number of records in each of those shards, according to the metadata.
        revisions: A marker for each shard, which changes if it is rewritten.
        parts: The ranges of records that make up the split.
        segments: Maps an index in the split to a shard and a record.
        decoder: Decodes the selected features.
    """

    info: DatasetInfo
    files: indexed.IndexedFiles
    counts: list[int]
    revisions: Any
    parts: list[indexed.Segment]
    segments: indexed.Segments
    decoder: Decoder


def scan(
    split: StoredSplit, *, use_stored: bool = True, **options: Unpack[pipeline.ScanOptions]
) -> Any:
    """Returns a source with the `outline`, `_episode`, `tfds_id` and `_id` of each episode."""
    # It does not affect the result, but would change the cache key.
    options.pop("batch_size", None)
    source = _Outlines(split, use_stored)
    found = pipeline.scan(source, _as_read, action="Indexing", unit="episodes", **options)
    pipeline.warn_of_skipped(found, split.info.full_name)
    return found


def write(split: StoredSplit, folder: str, engine: pipeline.Engine) -> None:
    """Stores the outlines of a split of whole shards, within the folder of its index."""
    found = scan(split, use_stored=False, skip_damaged=True, engine=engine)
    files, numbers = split.segments.locate(found.columns["_episode"].values)
    layout = _layout_of(split)
    with core.progress("Writing the frame index", len(split.counts), "shards") as advance:
        for file, count in enumerate(split.counts):
            rows = np.flatnonzero(files == file)
            headers = _headers(layout, split.files, files[rows], numbers[rows])
            # A damaged or lost episode gets an empty record, so that readers try the episode
            # itself.
            content = [b""] * count
            outlines = found.read(rows)["outline"]
            for number, header, outline in zip(numbers[rows], headers, outlines, strict=True):
                content[number] = header + outline
            with storage.written(_path(folder, split.files.paths[file])) as opened:
                opened.writelines(map(records.frame, content))
            advance(1)


def _as_read(batch: core.Batch, _: object) -> core.Batch:
    return batch


def _path(folder: str, shard: str) -> str:
    return storage.join(storage.join(folder, FOLDER), f"{storage.base_name(shard)}.frames")


def _layout_of(split: StoredSplit) -> bytes:
    large = sorted(
        (name, repr(s)) for name, s in _contents.large_features(split.info.features).items()
    )
    return bytes.fromhex(core.digest(_VERSION, large))


def _headers(
    layout: bytes, shards: indexed.IndexedFiles, files: core.Array, numbers: core.Array
) -> list[bytes]:
    sizes, checksums = shards.entries(files, numbers)
    return [*map(functools.partial(_HEADER.pack, layout), sizes.tolist(), checksums.tolist())]


class _Outlines(core.IndexableSource):
    """Reads each outline from the stored frame index, or else makes it of the whole episode."""

    def __init__(self, split: StoredSplit, use_stored: bool) -> None:
        self._split = split
        self._large = _contents.large_features(split.info.features)
        self._layout = _layout_of(split)
        self._names = [storage.base_name(path) for path in split.files.paths]
        self._warned = False
        self.shard_sizes = split.segments.sizes
        self.recipe = self._layout, split.revisions
        self.fingerprint = core.digest("outlines", self._names, split.parts)
        self._stored = self._open_stored() if use_stored else None

    def __len__(self) -> int:
        return len(self._split.segments)

    def read(self, indices: core.Indices) -> core.Batch:
        files, numbers = self._split.segments.locate(indices)
        outlines = self._read_stored(files, numbers)
        missing = np.flatnonzero([outline is None for outline in outlines])
        # Outlines are small, so the scan may ask for more episodes than fit in memory at once.
        filled = np.cumsum(self._split.files.sizes(files[missing], numbers[missing]))
        for rows in np.split(missing, np.flatnonzero(np.diff(filled // _BYTES_PER_READ)) + 1):
            episodes = self._split.files.read(files[rows], numbers[rows])
            outlines[rows] = core.object_array(records.outlines(episodes, self._large))
        ids = _native.ids(_native.new_namer([*map(os.fsencode, self._names)]), files, numbers)
        return {
            "outline": outlines,
            "_episode": np.asarray(indices, np.int64),
            "tfds_id": ids[0],
            "_id": ids[1],
        }

    def __repr__(self) -> str:
        return f"the episodes of {self._split.info.full_name}"

    def _open_stored(self) -> indexed.IndexedFiles | None:
        shards = self._split.files
        paths = [_path(shards.index_folder or storage.parent(path), path) for path in shards.paths]
        # Without list permission, a bucket reports a missing file as forbidden.
        with contextlib.suppress(core.StorageError):
            if paths and storage.kind(paths[0]):
                return indexed.IndexedFiles(paths, records.TFRecord(), counts=self._split.counts)
        return None

    def _read_stored(self, files: core.Array, numbers: core.Array) -> core.Array:
        """Returns these outlines, with None for each that is not stored or not up to date."""
        outlines = np.full(len(files), None)
        if self._stored is None:
            return outlines
        self._split.files.counts()  # It compares each shard's end with its index.
        headers = _headers(self._layout, self._split.files, files, numbers)
        try:
            stored, problem = self._stored.read(files, numbers).to_bytes(), None
        except (core.DataError, core.StorageError) as error:
            stored, problem = core.object_array([b""] * len(files)), str(error)
        for row, (header, record) in enumerate(zip(headers, stored, strict=True)):
            if record.startswith(header):
                outlines[row] = record[len(header) :]
            elif record:
                problem = f"{self._stored.paths[files[row]]} is out of date."
        if problem and not self._warned:
            self._warned = True
            warnings.warn(
                f"Part of the frame index cannot be used: {problem} The episodes are read instead, which "
                "is slower. Run `feedline data index` on the dataset again.",
                stacklevel=1,
            )
        return outlines
