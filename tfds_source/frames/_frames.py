"""The steps of a dataset's episodes, as a Source."""

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core, pipeline, storage
from feedline.core import nest
from feedline.tfds_source._source import DataSource, StoredSplit, stored_split
from feedline.tfds_source.frames import _handles, _outlines
from feedline.tfds_source.frames._episodes import STEPS, Episode, Standardizer, has_steps
from feedline.tfds_source.frames._pieces import PieceReader

# Saved states rely on it. It keeps a goal apart from what a transform draws from the same seed.
_GOAL_KEY = 0x676F616C

_LONGEST_WINDOW = 1 << 16
_FARTHEST = 2**31


class Frames(core.IndexableSource):
    """A row for each step of a dataset's episodes, in order. It reads only the images that a batch shows.

    A batch has the steps' leaves at its top level, the episode's other features repeated for each row,
    and `_episode` (its index in `episodes`), `_step` and `_length`. The episodes are scanned at once,
    unless an earlier run or `feedline data index` has done so.

    Args:
        episodes: A dataset with `steps`, which is a Dataset or a Sequence feature. Its `features` and
            `skip_decode` apply.
        episode: Takes one episode, and returns it in another form, of any length. In place of images
            and other large values it gets arrays of handles, which it may slice, stack and rename.
            `np.zeros_like(handles)` stands for absent values, which read as zeros or as b"".
        where: Takes what `episode` returned, and says whether to keep it.
        windows: Maps names in the steps, such as "observation", to offsets from the row's step. Every leaf
            under such a name gets an axis of those offsets, clamped to the episode. `_valid[name]` says
            which of them lay within it.
        goal: "uniform" adds `goal`, which has the leaves and the `_step` of the row's own step or a later
            one. In a Loader it is drawn from the row's seed, and in `read` from the row's index.
        max_goal_distance: A goal lies fewer than this many steps ahead.
        version: Names what `episode` and `where` do. Change it when that changes. With none, every run
            calls them again.
        path: A folder for the small leaves, in place of the cache. Worker processes then share them.
        **options: `threads`, `workers`, `engine` and `skip_damaged`: see `ScanOptions`.

    Attributes:
        episodes: As it was given.
        episode_lengths: The number of frames in each episode that has any, in order.
    """

    rowwise = True

    def __init__(
        self,
        episodes: DataSource,
        *,
        episode: Callable[[Episode], Episode] | None = None,
        where: Callable[[Episode], Any] | None = None,
        windows: Mapping[str, Iterable[int]] | None = None,
        goal: Literal["uniform"] | None = None,
        max_goal_distance: int | None = None,
        version: str | int | None = None,
        path: storage.Path | None = None,
        **options: Unpack[pipeline.ScanOptions],
    ) -> None:
        if not isinstance(episodes, DataSource):
            raise core.ArgumentTypeError(
                f"Frames takes a DataSource, not {episodes!r:.100}. To keep some of its episodes, use a "
                "split such as 'train[:95%]', or where=."
            )
        *named, _ = inspect.signature(Frames).parameters
        known = [*named, *pipeline.ScanOptions.__annotations__]
        core.check_keywords(options, known, "Frames does not take")
        for name, function in (("episode", episode), ("where", where)):
            if not (function is None or callable(function)):
                raise core.ArgumentTypeError(
                    f"{name} takes a function of an episode, not {function!r}."
                )
        functions = [each and pipeline.versioned(each, version) for each in (episode, where)]
        if path is not None and version is None and any(functions):
            raise core.ArgumentError(
                'With a path and a function, Frames needs a version, such as "1".'
            )
        self.episodes, self._windows = episodes, _as_windows(windows)
        self._goal_span = _goal_span(goal, max_goal_distance)
        self._split = split = stored_split(episodes)
        names = _step_names(split)
        if episode is None:  # A misspelt name then shows before the scan.
            _check_windows(self._windows, names)
        large = [*filter(_handles.is_large, split.decoder.leaves)]
        contents = {
            leaf.name: _handles.Content(leaf, leaf.path in split.decoder.raw) for leaf in large
        }
        self._pieces = PieceReader(split, contents.values())
        handles = {name: content.name for name, content in contents.items()}
        decoder = split.decoder.replacing({leaf.path: _handles.PIECE for leaf in large})
        outlines = _outlines.scan(split, **options)
        self._columns = pipeline.scan(
            outlines,
            Standardizer(split, decoder, handles, episode, where),
            action="Preparing frames",
            unit="episodes",
            recipe=(
                [(leaf.name, repr(leaf.feature)) for leaf in decoder.leaves],
                decoder.raw,
                handles,
                functions,
            ),
            version=version,
            path=path,
            **options,
        )
        for scanned in (outlines, self._columns):
            pipeline.warn_of_skipped(scanned, episodes)
        self._numbers = self._columns.columns["_episode"].values
        self.episode_lengths: core.Array = np.array(self._columns.columns["_length"].values)
        self._starts = np.cumsum(np.r_[0, self.episode_lengths])
        self._check_names()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these frames as a batch."""
        return self._read(indices, None)

    @property
    def read_leaves(self) -> Any:
        """Reads no large leaves but the named ones, unless that would bypass a subclass's own `read`."""
        return self._read if type(self).read is Frames.read else None

    @property
    def read_step(self) -> Any:
        """Draws the goals from the rows' seeds, if there are goals."""
        return self._read_step if self._goal_span else None

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the shards that hold these frames."""
        episodes = self._numbers[self._episodes_of(core.as_indices(indices, len(self)))]
        self._split.files.prefetch(self._split.segments.locate(episodes)[0])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read the images of these frames and their windows. Goals are not known yet."""
        return self._pieces.prefetch(self._batch(core.as_indices(indices, len(self)), seeds=None))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the options and the content, wherever it lies and whichever function made it."""
        windows = {name: offsets.tolist() for name, offsets in self._windows.items()}
        return core.digest("frames", self._columns.fingerprint, windows, self._goal_span)

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of frames in each shard that has any."""
        ends = np.searchsorted(self._numbers, np.cumsum(self._split.segments.sizes))
        return tuple(size for size in np.diff(self._starts[ends], prepend=0).tolist() if size)

    @functools.cached_property
    def lengths(self) -> Any:
        """Gives the length of each frame's longest sequence. None if no leaf varies in length."""
        return core.lengths_by_reading(self)

    def __repr__(self) -> str:
        return f"Frames({self.episodes!r}, {len(self):,} frames)"

    def _read(self, indices: core.Indices, names: Collection[str] | None) -> Any:
        rows = core.as_indices(indices, len(self))
        return self._pieces.resolved(self._batch(rows, seeds=rows), names)

    def _read_step(self, info: pipeline.BatchInfo) -> core.Batch:
        return self._pieces.resolved(
            self._batch(core.as_indices(info.indices, len(self)), info.seeds)
        )

    def _episodes_of(self, rows: core.Array) -> core.Array:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _batch(self, rows: core.Array, seeds: core.Array | None) -> dict[str, Any]:
        """Returns a batch with handles. With no seeds it has no goal."""
        episodes = self._episodes_of(rows)
        starts, lengths = self._starts[episodes], self.episode_lengths[episodes]
        steps, columns = rows - starts, self._columns.columns
        asked = {name: steps[:, None] + offsets for name, offsets in self._windows.items()}
        within = {name: each.clip(0, lengths[:, None] - 1) for name, each in asked.items()}
        places = {name: starts[:, None] + each for name, each in within.items()}
        batch: dict[str, Any] = _taken(columns.get(STEPS, {}), _step_rows, rows, places)
        batch |= _taken(columns.get("other", {}), _episode_rows, episodes, {})
        batch |= {"_episode": self._numbers[episodes], "_step": steps, "_length": lengths}
        if self._windows:
            batch["_valid"] = {name: asked[name] == within[name] for name in asked}
        if self._goal_span and seeds is not None:
            choices = np.minimum(lengths - steps, self._goal_span)
            ahead = pipeline.draws.integers(_GOAL_KEY, seeds) % choices
            goal = _taken(columns.get(STEPS, {}), _step_rows, rows + ahead, {})
            batch["goal"] = goal | {"_step": steps + ahead}
        return batch

    def _check_names(self) -> None:
        if not len(self):
            return  # No episode has shown its leaves.
        steps, other = (self._columns.columns[key] for key in (STEPS, "other"))
        _check_windows(
            self._windows, dict(nest.flatten(_taken(steps, _step_rows, np.arange(0), {})))
        )
        owners = dict.fromkeys(["_episode", "_step", "_length", "_valid"], "Frames")
        owners |= {"goal": "Frames"} if self._goal_span else {}
        for owner, names in (("the steps", steps), ("the episode", other)):
            for name in names:
                if owners.setdefault(name, owner) != owner:
                    raise core.ArgumentError(
                        f"Both {owners[name]} and {owner} would give a batch the key {name!r}. Rename or "
                        "remove one with episode=, or leave it out of the DataSource's features."
                    )


def _step_rows(column: Any, rows: core.Array) -> Any:
    return column.values.take(rows)


def _episode_rows(column: Any, rows: core.Array) -> Any:
    return column.take(rows)


def _taken(
    columns: Any,
    take: Callable[[Any, core.Array], Any],
    rows: core.Array,
    windows: Mapping[str, core.Array],
    path: str = "",
) -> Any:
    """Returns these rows of a nest of columns. Under a name in `windows`, it takes that one's rows."""
    rows = windows.get(path, rows)
    if not isinstance(columns, dict | tuple):
        return _handles.with_axes(take(columns, rows.ravel()), rows.shape)
    items = columns.items() if isinstance(columns, dict) else enumerate(columns)
    taken = {key: _taken(each, take, rows, windows, nest.join(path, key)) for key, each in items}
    if _handles.is_name(name := next(iter(taken), "")):
        return _handles.from_pieces(name, taken[name])
    return taken if isinstance(columns, dict) else tuple(taken.values())


def _step_names(split: StoredSplit) -> list[str]:
    """Returns the names of the steps' leaves that are read."""
    if not has_steps(split.info):
        raise core.ArgumentError(
            f"Frames needs a feature {STEPS!r} that is a Dataset or a Sequence of a dict, and "
            f"{split.info.full_name} has {split.info.features!r}."
        )
    names = ["/".join(leaf.path[1:]) for leaf in split.decoder.leaves if leaf.path[0] == STEPS]
    if not names:
        raise core.ArgumentError(
            f"Frames needs a leaf of {STEPS!r} among the DataSource's features."
        )
    return names


def _as_windows(windows: Any) -> dict[str, core.Array]:
    if not isinstance(windows, Mapping | None):
        raise core.ArgumentTypeError(
            f'windows is a dict such as {{"action": range(4)}}, not {windows!r}.'
        )
    found = {}
    for name, offsets in (windows or {}).items():
        if not (isinstance(name, str) and isinstance(offsets, Iterable)):
            raise core.ArgumentTypeError(
                f"A window is a name with offsets, such as 'action': range(4), not {name!r}: {offsets!r}."
            )
        listed = [*itertools.islice(offsets, _LONGEST_WINDOW + 1)]
        if not 0 < len(listed) <= _LONGEST_WINDOW:
            raise core.ArgumentError(
                f"The window {name!r} must have from 1 to {_LONGEST_WINDOW:,} offsets."
            )
        what = f"An offset of {name!r}"
        found[name] = np.array([core.as_integer(what, n, -_FARTHEST, _FARTHEST) for n in listed])
    for outer, inner in itertools.permutations(found, 2):
        if inner.startswith(f"{outer}/"):
            raise core.ArgumentError(
                f"The window {inner!r} lies within the window {outer!r}. Name the leaves one by one."
            )
    return found


def _check_windows(windows: Iterable[str], leaves: Iterable[str]) -> None:
    known = {path for leaf in leaves for path in itertools.accumulate(leaf.split("/"), nest.join)}
    for name in windows:
        if name not in known:
            raise core.UnknownNameError(
                f"The steps have no {name!r} to take a window of. {core.did_you_mean(name, known)}"
            )


def _goal_span(goal: Any, max_distance: Any) -> int:
    """Returns among how many steps a goal is drawn at most, or 0 if there is no goal."""
    core.check_choice("goal", goal, [None, "uniform"])
    if max_distance is None:
        return _FARTHEST if goal else 0
    if not goal:
        raise core.ArgumentError('max_goal_distance needs goal="uniform".')
    return core.as_integer("max_goal_distance", max_distance, 1, _FARTHEST)
