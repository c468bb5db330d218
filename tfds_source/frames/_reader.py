"""Gives `Frames` the outlines of episodes, and turns the handles in a batch into their values."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from feedline import core, pipeline, records
from feedline.core import batches
from feedline.pipeline import handles
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _columns
from feedline.tfds_source.frames import _contents, _outlines
from feedline.tfds_source.metadata._info import DatasetInfo


def has_steps(info: DatasetInfo) -> bool:
    """Whether a dataset's examples are episodes."""
    steps = info.features.get(pipeline.STEPS) if isinstance(info.features, f.FeaturesDict) else None
    return isinstance(steps, f.Sequence) and isinstance(steps.feature, f.FeaturesDict)


class PieceReader(pipeline.EpisodeReader):
    """Reads the pieces of episodes that a batch's handles name, each of them once. Thread-safe."""

    def __init__(self, split: _outlines.StoredSplit) -> None:
        self._split, self._files, self._segments = split, split.files, split.segments
        large = filter(_contents.is_large, split.decoder.leaves)
        contents = [_contents.Content(leaf, leaf.path in split.decoder.raw) for leaf in large]
        self._contents = {content.name: content for content in contents}
        self.large = {content.leaf.name: content.name for content in contents}
        self._decoder = split.decoder.replacing({x.leaf.path: _contents.PIECE for x in contents})
        self.recipe = [(x.name, repr(x.feature)) for x in self._decoder.leaves], self._decoder.raw

    @property
    def shard_sizes(self) -> Any:
        return self._segments.sizes

    def outlines(self, **options: Unpack[pipeline.ScanOptions]) -> Any:
        return _outlines.scan(self._split, **options)

    def parse(self, batch: core.Batch, indices: core.Array) -> tuple[core.Array, core.Batch]:
        files, numbers = self._segments.locate(batch["_episode"])
        payloads = records.Payloads.of(
            batch["outline"].tolist(),
            lambda row: records.Place(self._files.paths[files[row]], int(numbers[row])),
        )
        ids = {"tfds_id": batch["tfds_id"], "_id": batch["_id"]}
        return batch["_episode"], self._decoder.decode(payloads) | ids

    def describe(self, number: int, episode: Any) -> str:
        return f"episode {number} ({episode['tfds_id'].decode(errors='replace')})"

    def resolved(self, batch: core.Batch, leaves: Mapping[str, Any]) -> Mapping[str, Any]:
        each = {path: _wanted(leaf, batch["_episode"]) for path, leaf in leaves.items()}
        distinct, places = _distinct(each.values())
        payloads = self._files.read(*self._segments.locate(distinct[:, 0]), distinct[:, 1:])
        pieces, by_path = payloads.to_bytes(), dict(zip(leaves, places, strict=True))
        values = {}
        for name in dict.fromkeys(map(handles.name_of, leaves.values())):
            alike = [path for path, leaf in leaves.items() if handles.name_of(leaf) == name]
            sizes = [len(by_path[path]) for path in alike]
            rows = np.concatenate([by_path[path] for path in alike])
            present = rows >= 0
            used, order = np.unique(rows[present], return_inverse=True)
            try:
                found = self._contents[str(name)].decode(pieces[used], order)
            except _columns.RowError as error:
                path = np.repeat(alike, sizes)[present][error.row]
                problem = f"the leaf '{path}' cannot be decoded: {error.problem}."
                raise core.DamagedPayloadError(
                    *payloads.place(used[order[error.row]]), problem
                ) from error
            found = found if present.all() else batches.spread(found, present)
            for path, own in zip(alike, batches.split(found, sizes), strict=True):
                values[path] = batches.in_place_of(leaves[path], own)
        return values

    def prefetch(self, episodes: core.Array) -> None:
        self._files.prefetch(self._segments.locate(episodes)[0])

    def prefetch_rows(self, batch: core.Batch, leaves: Mapping[str, Any]) -> int:
        episodes = batch["_episode"]
        distinct, _ = _distinct(_wanted(leaf, episodes) for leaf in leaves.values())
        if not len(distinct):
            return 0
        ahead = self._files.prefetch_rows(*self._segments.locate(distinct[:, 0]), distinct[:, 1:])
        return -(-ahead * len(episodes) // len(distinct))


def _wanted(leaf: Any, episodes: core.Array) -> core.Array:
    """Returns the episode and the piece of each handle in a leaf, as `[handles, 4]`."""
    pieces = handles.to_pieces(batches.values_of(leaf)).reshape(-1, 3)
    return np.concatenate([episodes[_columns.row_of_each(leaf), None], pieces], axis=1)


def _distinct(each: Iterable[core.Array]) -> tuple[core.Array, list[core.Array]]:
    """Returns the distinct pieces in file order, and where each handle's is among them, or else -1."""
    each = [*each]
    wanted = np.concatenate([np.zeros((0, 4), np.int64), *each])
    present = np.flatnonzero(wanted[:, 1])  # No value starts at a record's first byte.
    # A tf.Example is smaller than 2 GiB.
    keys = wanted[present, 0] << 31 | wanted[present, 1]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    places = np.full(len(wanted), -1)
    places[present] = inverse
    return wanted[present[first]], batches.split(places, [*map(len, each)])
