"""The steps of a LeRobot dataset, and the pixels of each camera at those steps."""

import functools
import math
from typing import Any

import numpy as np

from feedline import core, images
from feedline.core import batches, specs
from feedline.formats.lerobot._videos import Videos
from feedline.formats.tables._source import TableSource

CAMERAS = ("video", "image")

_DECODING = images.operations.like_torchvision(images.operations.decode(3, orient=True))


class Steps(core.IndexableSource):
    """The rows of the tables, with their texts, and with a placeholder for each camera."""

    def __init__(self, table: TableSource, features: Any, texts: Any) -> None:
        self._table, self._features, self._texts = self.recipe = table, features, texts
        self.fingerprint = core.digest(table.fingerprint, [*features], repr(texts))

    def __len__(self) -> int:
        return len(self._table)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the steps at `indices` as a batch."""
        rows = core.as_indices(indices, len(self))
        return {name: self._leaf(name, each, rows) for name, each in self._features.items()}

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf."""
        texts = [name for name, each in self._features.items() if each["dtype"] == "string"]
        return specs.annotated(super().spec, {name: {"meaning": "text"} for name in texts})

    def __repr__(self) -> str:
        return repr(self._table)

    def column(self, name: str, rows: core.Array) -> Any:
        """Returns some rows of one column, and reads no other."""
        return self._table.parts[0].columns[name].take(rows)  # type: ignore[attr-defined]

    def starts_of(self, lengths: dict[int, int]) -> list[int]:
        """Returns the first row of each of these episodes, which must have these lengths."""
        column = self.column("episode_index", np.arange(len(self))).ravel()
        starts = np.flatnonzero(np.diff(column, prepend=-1))
        sizes = np.diff(starts, append=len(self))
        runs = dict(zip(column[starts].tolist(), zip(starts, sizes, strict=True), strict=True))
        for episode, length in lengths.items():
            if (found := runs.get(episode, (0, 0))[1]) != length or not length:
                raise core.DataError(
                    f"Episode {episode} has {length} steps in the metadata, and {found} in {self!r}."
                )
        return [runs[episode][0] for episode in lengths]

    def _leaf(self, name: str, feature: Any, rows: core.Array) -> Any:
        if feature["dtype"] in CAMERAS:
            return rows
        if name in self._texts:
            numbers = self.column(f"{name}_index", rows).ravel().tolist()
            for number in {*numbers} - self._texts[name].keys():
                raise core.DataError(f"{self!r} has the {name} {number}, which the metadata lacks.")
            return core.object_array([*map(self._texts[name].get, numbers)])
        leaf, shape = self.column(name, rows), feature.get("shape") or [None]
        if isinstance(leaf, core.Ragged) and None not in shape:  # Some writers store plain lists.
            values, size = batches.values_of(leaf), len(rows) * math.prod(shape)
            if (leaf.row_lengths() == shape[0]).all() and values.size == size:
                leaf = values.reshape(len(rows), *shape)
            elif feature["dtype"] in np.sctypeDict:
                raise core.DataError(f"{name!r} in {self!r} does not have the shape {shape}.")
        return leaf.astype(np.float32, copy=False) if feature["dtype"] == "float32" else leaf


class Camera(core.IndexableSource):
    """A camera's pixels at each step.

    Args:
        steps: The steps.
        name: The camera's feature.
        shape: The shape of an image.
        videos: Its videos, or None if the tables hold its image files.
    """

    def __init__(
        self, steps: Steps, name: str, shape: tuple[int, ...], videos: Videos | None
    ) -> None:
        self._steps, self._name, self._videos = steps, name, videos
        self.spec, self.fingerprint = core.Spec(np.uint8, shape, "image"), name

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def recipe(self) -> Any:
        """Values that change when the pixels do."""
        return self._steps, self._videos and self._videos.revisions()

    def read(self, indices: Any) -> Any:
        """Returns the pixels at these steps. One that recurs is decoded once."""
        if not len(indices):
            return np.zeros((0, *self.spec.shape), np.uint8)
        episodes = self._steps.column("episode_index", indices).ravel()
        if self._videos:
            return self._videos.read(episodes, self._steps.column("timestamp", indices).ravel())
        rows, places = np.unique(indices, return_inverse=True)
        files = self._steps.column(self._name, rows)[places].tolist()
        where = f"{self._name!r} in {self._steps!r}"
        found = images.run(_DECODING, files, name=lambda row: f"{where}, episode {episodes[row]}")
        if found.shape[1:] != self.spec.shape:
            raise core.DataError(f"Not every {where} has the metadata's shape {self.spec.shape}.")
        return found
