"""Turns the handles in a batch into their values."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.tfds_source._source import StoredSplit
from feedline.tfds_source.decoding import _columns
from feedline.tfds_source.frames import _handles
from feedline.tfds_source.frames._handles import Content


class PieceReader:
    """Reads the pieces of episodes that a batch's handles name, each of them once. Thread-safe."""

    def __init__(self, split: StoredSplit, contents: Iterable[Content]) -> None:
        self._files, self._segments = split.files, split.segments
        self._contents = {content.name: content for content in contents}

    def resolved(self, batch: core.Batch, names: Collection[str] | None = None) -> core.Batch:
        """Returns a batch with values in place of its handles, or only of those in the leaves `names`."""
        leaves = {p: x for p, x in _handles_in(batch).items() if names is None or p in names}
        if not leaves:
            return batch
        each = {path: _wanted(leaf, batch["_episode"]) for path, leaf in leaves.items()}
        distinct, places = _distinct(each.values())
        payloads = self._files.read(*self._segments.locate(distinct[:, 0]), distinct[:, 1:])
        pieces, by_path = payloads.to_bytes(), dict(zip(leaves, places, strict=True))
        values = {}
        for name in dict.fromkeys(map(_handles.name_of, leaves.values())):
            alike = [path for path, leaf in leaves.items() if _handles.name_of(leaf) == name]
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
                values[path] = _columns.in_place_of(leaves[path], own)
        return nest.map_paths(values.get, batch)

    def prefetch(self, batch: core.Batch) -> int:
        """Starts to read a batch's pieces. Returns how many rows ahead it wants hints."""
        episodes = batch["_episode"]
        distinct, _ = _distinct(_wanted(leaf, episodes) for leaf in _handles_in(batch).values())
        if not len(distinct):
            return 0
        ahead = self._files.prefetch_rows(*self._segments.locate(distinct[:, 0]), distinct[:, 1:])
        return -(-ahead * len(episodes) // len(distinct))


def _handles_in(batch: core.Batch) -> dict[str, Any]:
    return {path: leaf for path, leaf in nest.flatten(batch) if _handles.name_of(leaf)}


def _wanted(handles: Any, episodes: core.Array) -> core.Array:
    """Returns the episode and the piece of each handle in a leaf, as `[handles, 4]`."""
    pieces = _handles.to_pieces(batches.values_of(handles)).reshape(-1, 3)
    return np.concatenate([episodes[_columns.row_of_each(handles), None], pieces], axis=1)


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
