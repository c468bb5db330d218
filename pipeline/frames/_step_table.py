"""A table with a row for each step, as a source of episodes."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline.frames import handles
from feedline.pipeline.frames._reader import STEPS, EpisodeReader
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan
from feedline.pipeline.sources._map import Map
from feedline.pipeline.sources._subset import Subset


class StepTable(core.IndexableSource):
    """A source of episodes, each of which is a run of the rows of another source.

    Args:
        steps: The source with a row for each step.
        large: For some of its leaves, by path, a source of that leaf alone, whose values replace them.
        runs: A row for each episode: its first step, its number of steps, and its shard.
    """

    rowwise = True

    def __init__(
        self, steps: core.IndexableSource, large: Mapping[str, Any], runs: core.Array
    ) -> None:
        self._steps, self._large, self._runs = steps, large, runs
        self.recipe = steps, large, runs
        changes = np.flatnonzero(np.diff(runs[:, 2], prepend=-1))
        self.shard_sizes = tuple(np.diff(changes, append=len(runs)).tolist())

    def __len__(self) -> int:
        return len(self._runs)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns whole episodes: a dict of `steps`, with a `Ragged` for each leaf."""
        return self.read_leaves(indices, [f"{STEPS}/{path}" for path in self._large])

    def read_leaves(self, indices: core.Indices, names: Collection[str]) -> core.Batch:
        """A version of `read` that skips the large leaves that are not named."""
        starts, lengths, _ = self._runs[core.as_indices(indices, len(self))].T.copy()
        rows = core.places_of(starts, lengths)

        def as_episodes(path: str, leaf: Any) -> core.Ragged:
            is_read = path in self._large and f"{STEPS}/{path}" in names
            values = self._large[path].read(rows) if is_read else leaf
            return core.Ragged.from_row_lengths(values, lengths)

        return {STEPS: nest.map_paths(as_episodes, self._steps.read(rows))}

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf."""

        def as_episodes(path: str, spec: core.Spec) -> core.Spec:
            spec = self._large[path].spec if path in self._large else spec
            return spec.replace(shape=(None, *spec.shape), ragged_rank=spec.ragged_rank + 1)

        return {STEPS: nest.map_paths(as_episodes, core.spec_of(self._steps))}

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """Identifies the steps and their episodes."""
        inner = self._steps.fingerprint
        return inner and core.digest("episodes", inner, [*self._large], self._runs.tobytes())

    def _episode_reader(self, rows: core.Array | None) -> EpisodeReader:
        runs = self._runs if rows is None else self._runs[rows]
        return _StepReader(self._steps, self._large, runs)


def grouped(
    table: core.IndexableSource, key: str, version: Any, **options: Unpack[ScanOptions]
) -> StepTable:
    """Returns the rows that agree in `key` as an episode, in the order of their first rows."""
    leaves = dict(nest.flatten(core.spec_of(table)))
    if key not in leaves:
        raise core.UnknownNameError(f"There is no leaf {key!r}. {core.did_you_mean(key, leaves)}")
    options.pop("skip_damaged", None)  # A step that is left out would join its neighbours.
    pick = functools.partial(_leaf, key)
    found = scan(table, pick, action="Finding episodes", recipe=key, version=version, **options)
    names = np.asarray(found.read(range(len(table))))
    if leaves[key].shape or (names != names).any():
        raise core.DataError(f"{key!r} must name an episode in each row, with one number or text.")
    _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
    firsts_by_row = firsts[numbers]
    if (np.diff(firsts_by_row) < 0).any():
        table = Subset(table, np.argsort(firsts_by_row, kind="stable"))
    firsts, lengths = np.unique(firsts_by_row, return_counts=True)
    starts = core.splits_of(lengths)[:-1]
    shards = np.searchsorted(np.cumsum(table.shard_sizes or [len(table)]), starts, side="right")
    large = {}
    for path in (path for path, spec in leaves.items() if _is_large(spec)):
        large[path] = Map(table, functools.partial(_leaf, path), version=path)
        large[path].spec = leaves[path]
    return StepTable(table, large, np.column_stack([starts, lengths, shards]))


def _leaf(path: str, batch: core.Batch, _: object) -> Any:
    return dict(nest.flatten(batch))[path]


def _is_large(spec: core.Spec) -> bool:
    is_media = spec.meaning in ("image", "mask", "audio", "video")
    is_wide = math.prod(size or 1 for size in spec.shape) > handles.MOST_SMALL_VALUES
    return (is_media or is_wide) and not (spec.ragged_rank or spec.sparse)


class _Pieces(core.IndexableSource):
    """Stands in for a large leaf in the outlines. A piece has the leaf's number, from 1, and the row."""

    def __init__(self, number: int, size: int) -> None:
        self.spec, self.fingerprint = core.Spec(np.int64, (3,)), f"pieces {number}"
        self.recipe = self._number, self._size = number, size

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> core.Batch:
        return np.outer(indices, [0, 1, 0]).astype(np.int64) + np.array([self._number, 0, 0])


class _StepReader(EpisodeReader):
    """Reads each large leaf once for a batch, and only the rows that its handles name."""

    def __init__(
        self, steps: core.IndexableSource, large: Mapping[str, Any], runs: core.Array
    ) -> None:
        pieces = {path: _Pieces(number, len(steps)) for number, path in enumerate(large, 1)}
        super().__init__(StepTable(steps, pieces, runs))
        self._sources, self.identity = [*large.values()], (steps.fingerprint, *large) * bool(large)
        self.large = {
            f"{STEPS}/{path}": f"{handles.PREFIX}{core.Spec(each.spec.dtype, each.spec.shape)}"
            for path, each in large.items()
        }

    def resolved(self, batch: core.Batch, leaves: Mapping[str, Any]) -> Mapping[str, Any]:
        pieces = {
            path: handles.to_pieces(batches.values_of(leaf)).reshape(-1, 3)
            for path, leaf in leaves.items()
        }
        parts: dict[str, list[Any]] = {path: [] for path in leaves}
        for number, name in enumerate(self.large.values(), 1):
            alike = [path for path, leaf in leaves.items() if handles.name_of(leaf) == name]
            if not (rows := [pieces[path][pieces[path][:, 0] == number, 1] for path in alike]):
                continue
            values = self._sources[number - 1].read(np.concatenate(rows))
            for path, own in zip(alike, batches.split(values, [*map(len, rows)]), strict=True):
                parts[path].append(own)
        return {
            path: batches.in_place_of(leaf, _merged(parts[path], pieces[path][:, 0]))
            for path, leaf in leaves.items()
        }


def _merged(parts: list[Any], numbers: core.Array) -> Any:
    """Returns a leaf's values, given those from each source and the number of each one's source."""
    found, *others = [part for part in parts if len(part)] or parts[:1]
    if others:
        places = np.argsort(np.argsort(numbers[numbers > 0], kind="stable"))
        found = batches.concatenate([found, *others])[places]
    return found if numbers.all() else batches.spread(found, numbers > 0)
