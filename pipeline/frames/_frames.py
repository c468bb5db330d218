"""The steps of a dataset's episodes, as a Source."""

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core, storage
from feedline.core import batches, nest, specs
from feedline.pipeline import draws
from feedline.pipeline._batch_info import BatchInfo
from feedline.pipeline.frames import handles
from feedline.pipeline.frames._reader import STEPS, EpisodeReader
from feedline.pipeline.frames._standardizer import Episode, Standardizer
from feedline.pipeline.frames._step_table import grouped
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan, warn_of_skipped
from feedline.pipeline.sources._wrapper import Wrapper, overrides, refuse_mixture, versioned

# It makes a goal independent of a transform's draws from the same seed. Changing it would change
# the goals of resumed runs.
_GOAL_KEY = 0x676F616C

_LONGEST_WINDOW = 1 << 16
_FARTHEST = 2**31


class Frames(core.IndexableSource):
    """A source with one row for each step of a dataset's episodes. It reads only the images that are used.

    A batch has the steps' features at its top level, and the episode's other features repeated for
    each row. It also has `_episode` (the episode's index in `episodes`), `_step` (the position in
    the episode) and `_length` (the episode's number of steps).

    The constructor reads all the episodes once, unless an earlier run or `feedline data index` has
    indexed them. Large values, such as images, stay where they are in a TFDS dataset, a LeRobot dataset
    or a table of steps. Those of any other source, such as a `Map` of episodes, are copied.

    Args:
        episodes: A source whose rows have a dict of `steps`, with an axis for the steps in each leaf.
            In TFDS that is a `Dataset` or a `Sequence` of a dict, and the options `features` and
            `skip_decode` apply to the frames. Rows of another form need `episode_key` or `episode`.
        episode_key: For a table with a row for each step, the leaf that names its episode. The steps
            of an episode must be in order, but need not be adjacent.
        episode: A function that takes one episode as nested dicts, and returns a modified episode,
            whose length may differ. Images and other large values arrive as arrays of handles,
            which it can slice, stack and rename, but not compute with. `np.zeros_like(handles)`
            marks values as absent, and they then read as zeros, or as `b""` if they stay encoded.
        where: A function that takes the result of `episode`, and returns whether to keep that
            episode.
        windows: Maps names in the steps, such as "observation", to offsets from the row's step.
            Every leaf under such a name gets a second axis for those offsets. An offset outside the
            episode gives its first or last step, and `_valid[name]` is false there.
        goal: "uniform" adds the key `goal`, which has the features and the `_step` of a step drawn
            from the row's own step and all later ones. A `Loader` draws it from the row's seed, and
            `read` from the row's index.
        max_goal_distance: If given, the goal is fewer than this many steps ahead.
        version: A label for the behaviour of `episode` and `where`, which lets later runs reuse
            their results. Change it when that behaviour changes. If None, every run calls them
            again.
        path: A folder in which to store the small features, instead of the cache. Worker processes
            then share these files.
        **options: `threads`, `workers`, `engine` and `skip_damaged`, as in `pipeline.ScanOptions`.

    Attributes:
        episodes: The source that was given.
        episode_lengths: The number of frames in each episode that was kept, in order.
    """

    rowwise = True
    lengths = functools.cached_property(core.lengths_by_reading)

    def __init__(
        self,
        episodes: core.Source,
        *,
        episode_key: str | None = None,
        episode: Callable[[Episode], Episode] | None = None,
        where: Callable[[Episode], Any] | None = None,
        windows: Mapping[str, Iterable[int]] | None = None,
        goal: Literal["uniform"] | None = None,
        max_goal_distance: int | None = None,
        version: str | int | None = None,
        path: storage.Path | None = None,
        **options: Unpack[ScanOptions],
    ) -> None:
        refuse_mixture(source := core.as_source(episodes), "Frames")
        *named, _ = inspect.signature(Frames).parameters
        known = [*named, *ScanOptions.__annotations__]
        core.check_keywords(options, known, "Frames does not take")
        for name, function in (("episode", episode), ("where", where)):
            if not (function is None or callable(function)):
                raise core.ArgumentTypeError(
                    f"{name} takes a function of an episode, not {function!r}."
                )
        functions = [each and versioned(each, version) for each in (episode, where)]
        if path is not None and version is None and any(functions):
            raise core.ArgumentError(
                'Frames needs a version, such as version="1", when it is given both a path and a '
                "function."
            )
        self.episodes, self._windows = episodes, _as_windows(windows)
        self._goal_span = _goal_span(goal, max_goal_distance)
        self.recipe: Any = source
        if episode_key is not None:
            source = grouped(source, episode_key, version, **options)
        self._stored, self._is_as_stored = core.spec_of(source), episode is None
        self._reader = reader = _reader_of(source)
        _check_steps(self._stored, episodes, self._windows if self._is_as_stored else None)
        outlines = reader.outlines(**options)
        if path is None and core.rows_at_once(outlines, len(outlines)) < len(outlines):
            raise core.ArgumentError(
                "Frames would decode all these episodes' videos, and copy the pixels into the cache. "
                "Take the frames first, and then map or concatenate them. To store a copy, pass path=."
            )
        self._columns = scan(
            outlines,
            Standardizer(reader, episode, where),
            action="Preparing frames",
            unit="episodes",
            recipe=(reader.recipe, reader.large, functions),
            version=version,
            path=path,
            **options,
        )
        warn_of_skipped(self._columns, episodes)
        self._numbers = self._columns.columns["_episode"].values
        self.episode_lengths: core.Array = np.array(self._columns.columns["_length"].values)
        self._starts = core.splits_of(self.episode_lengths)
        self._check_names()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf. After an `episode` function, only large values keep their meanings."""
        stored = dict(nest.flatten(self._stored))
        first, empty = np.arange(min(len(self), 1)), dict(nest.flatten(self._read([], None)))

        def describe(path: str, leaf: Any) -> Any:
            name = handles.name_of(leaf)
            alike = [stored[each] for each, own in self._reader.large.items() if own == name]
            found = specs.of_batch(empty[path] if alike else leaf)
            if self._is_as_stored:
                own = f"{STEPS}/{path.removeprefix('goal/' if self._goal_span else '')}"
                origins = [stored[each] for each in (own, path) if each in stored][:1]
            else:
                origins = alike
            if rank := alike and alike[0].item_rank:  # An empty array does not show its items.
                shape = (*found.shape, *alike[0].shape[-rank:])
                found = found.replace(dtype=alike[0].dtype, shape=shape, item_rank=rank)
            notes = [specs.notes_of(each) for each in origins]
            is_known = notes and all(each == notes[0] for each in notes)
            return specs.annotated(found, notes[0]) if is_known else found

        return nest.map_paths(describe, self._batch(first, first))

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the frames at `indices` as a batch, with their windows and goals."""
        return self._read(indices, None)

    @property
    def read_leaves(self) -> Any:
        """A version of `read` that skips the large leaves that are not named.

        It is None in a subclass that overrides `read`.
        """
        return self._read if type(self).read is Frames.read else None

    @property
    def read_step(self) -> Any:
        """The function with which a `Loader` reads rows and draws their goals, or None without `goal`."""
        return self._read_step if self._goal_span else None

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the shards that hold these frames, in the background."""
        rows = core.as_indices(indices, len(self))
        self._reader.prefetch(self._numbers[self._episodes_of(rows)])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read the images of these frames and their windows, but not those of their goals."""
        batch = self._batch(core.as_indices(indices, len(self)), seeds=None)
        return self._reader.prefetch_rows(batch, _handles_in(batch))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the frames' content, the windows and the goal options.

        It does not depend on where the dataset is stored, or on which function produced the
        content.
        """
        windows = {name: offsets.tolist() for name, offsets in self._windows.items()}
        content = self._columns.fingerprint
        return core.digest("frames", content, windows, self._goal_span, *self._reader.identity)

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of frames in each shard that has any."""
        ends = np.searchsorted(self._numbers, np.cumsum(self._reader.shard_sizes or [_FARTHEST]))
        return tuple(size for size in np.diff(self._starts[ends], prepend=0).tolist() if size)

    def __repr__(self) -> str:
        return f"Frames({self.episodes!r}, {len(self):,} frames)"

    def _read(self, indices: core.Indices, names: Collection[str] | None) -> Any:
        rows = core.as_indices(indices, len(self))
        return self._resolved(self._batch(rows, seeds=rows), names)

    def _read_step(self, info: BatchInfo) -> core.Batch:
        return self._resolved(self._batch(core.as_indices(info.indices, len(self)), info.seeds))

    def _resolved(self, batch: core.Batch, names: Collection[str] | None = None) -> core.Batch:
        """Returns a batch with values in place of its handles, or only of those in the leaves `names`."""
        leaves = {p: x for p, x in _handles_in(batch).items() if names is None or p in names}
        return nest.map_paths(self._reader.resolved(batch, leaves).get, batch) if leaves else batch

    def _episodes_of(self, rows: core.Array) -> core.Array:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _by_step(self) -> Any:
        """Returns the steps' columns, with a row for each frame and not for each episode."""
        return nest.map_leaves(lambda column: column.values, self._columns.columns.get(STEPS, {}))

    def _batch(self, rows: core.Array, seeds: core.Array | None) -> dict[str, Any]:
        """Returns a batch with handles. With no seeds it has no goal."""
        episodes = self._episodes_of(rows)
        starts, lengths = self._starts[episodes], self.episode_lengths[episodes]
        steps, by_step = rows - starts, self._by_step()
        asked = {name: steps[:, None] + offsets for name, offsets in self._windows.items()}
        within = {name: each.clip(0, lengths[:, None] - 1) for name, each in asked.items()}
        places = {name: starts[:, None] + each for name, each in within.items()}
        batch: dict[str, Any] = _taken(by_step, rows, places)
        batch |= _taken(self._columns.columns.get("other", {}), episodes, {})
        batch |= {"_episode": self._numbers[episodes], "_step": steps, "_length": lengths}
        if self._windows:
            batch["_valid"] = {name: asked[name] == within[name] for name in asked}
        if self._goal_span and seeds is not None:
            choices = np.minimum(lengths - steps, self._goal_span)
            ahead = draws.integers(_GOAL_KEY, seeds) % choices
            batch["goal"] = _taken(by_step, rows + ahead, {}) | {"_step": steps + ahead}
        return batch

    def _check_names(self) -> None:
        if not len(self):
            return  # Without any episode, the leaves are unknown.
        steps, other = self._by_step(), self._columns.columns["other"]
        _check_windows(self._windows, dict(nest.flatten(_taken(steps, np.arange(0), {}))))
        owners = dict.fromkeys(["_episode", "_step", "_length", "_valid"], "Frames")
        owners |= {"goal": "Frames"} if self._goal_span else {}
        for owner, names in (("the steps", steps), ("the episode", other)):
            for name in names:
                if owners.setdefault(name, owner) != owner:
                    raise core.ArgumentError(
                        f"Both {owners[name]} and {owner} would give a batch the key {name!r}. Rename or "
                        "remove one with episode=, or leave it out when you open the data."
                    )


def _taken(
    columns: Any, rows: core.Array, windows: Mapping[str, core.Array], path: str = ""
) -> Any:
    """Returns these rows of a nest of columns. Under a name in `windows`, it takes that one's rows."""
    rows = windows.get(path, rows)
    if not isinstance(columns, dict | tuple):
        return batches.with_axes(columns.take(rows.ravel()), rows.shape)
    items = columns.items() if isinstance(columns, dict) else enumerate(columns)
    taken = {key: _taken(each, rows, windows, nest.join(path, key)) for key, each in items}
    if handles.is_name(name := next(iter(taken), "")):
        return handles.from_pieces(name, taken[name])
    return taken if isinstance(columns, dict) else tuple(taken.values())


def _handles_in(batch: core.Batch) -> dict[str, Any]:
    return {path: leaf for path, leaf in nest.flatten(batch) if handles.name_of(leaf)}


def _reader_of(source: core.IndexableSource) -> EpisodeReader:
    """Returns a source's own reader, if there is one under the wrappers that only select rows."""
    whole, rows = source, np.arange(len(source))
    while isinstance(whole, Wrapper) and not overrides(whole, "read", "routes", "finish"):
        rows, whole = whole.locate(rows), whole.parts[0]
    is_all = np.array_equal(rows, np.arange(len(whole)))
    own = getattr(core.unwrapped(whole), "_episode_reader", None)
    return (own and own(None if is_all else rows)) or EpisodeReader(source)


def _check_steps(spec: Any, source: object, windows: Iterable[str] | None) -> None:
    """Reports mistakes before the scan. `windows` is None if a function will make the steps."""
    steps = spec.get(STEPS) if isinstance(spec, dict) else None
    if not isinstance(spec, dict) or not (windows is None or (isinstance(steps, dict) and steps)):
        raise core.ArgumentError(
            f"Frames needs a dict of {STEPS!r} in each row, and {source!r:.100} has "
            f"{[*dict(nest.flatten(spec))]!r:.300}. If each row is one step, name the leaf that tells "
            "its episode with episode_key=. If it is an episode, make its steps with episode=."
        )
    _check_windows(windows or (), dict(nest.flatten(steps)))


def _as_windows(windows: Any) -> dict[str, core.Array]:
    if not isinstance(windows, Mapping | None):
        raise core.ArgumentTypeError(
            f'windows must be a dict such as {{"action": range(4)}}, not {windows!r}.'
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
                f"The window {inner!r} lies within the window {outer!r}. Give each leaf of "
                f"{outer!r} its own window instead."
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
    """Returns the maximum number of steps from which a goal is drawn, or 0 if there is no goal."""
    core.check_choice("goal", goal, [None, "uniform"])
    if max_distance is None:
        return _FARTHEST if goal else 0
    if not goal:
        raise core.ArgumentError('max_goal_distance needs goal="uniform".')
    return core.as_integer("max_goal_distance", max_distance, 1, _FARTHEST)
