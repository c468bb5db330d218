"""Runs a user's functions on each episode's outline, and keeps the results as columns."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline.frames import handles
from feedline.pipeline.frames._reader import STEPS, EpisodeReader

Episode: TypeAlias = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Standardizer:
    """A scan's function, from outlines to a row for each episode that has frames.

    A row has `_episode`, `_length`, the `steps` as Ragged leaves, and the `other` features. A leaf of
    handles is stored as a dict from the name of their field to their pieces.

    Attributes:
        reader: What made the outlines.
        episode: The user's function, if any.
        where: The user's test, if any.
    """

    reader: EpisodeReader
    episode: Callable[[Episode], Episode] | None
    where: Callable[[Episode], Any] | None

    def __call__(self, batch: core.Batch, indices: core.Array) -> core.Batch:
        """Returns the rows for a batch of outlines."""
        numbers, parsed = self.reader.parse(batch, indices)
        decoded, kept = nest.map_paths(self._with_handles, parsed), []
        for number, episode in zip(numbers, batches.unstack(decoded, len(numbers)), strict=True):
            name = self.reader.describe(number, episode)
            try:
                if row := self._row(episode):
                    kept.append({"_episode": number, **row})
            except Exception as error:
                error.add_note(f"In {name}.")
                raise
        if not kept:
            return {"_episode": numbers[:0], "_length": numbers[:0]}
        steps = batches.concatenate([row.pop(STEPS) for row in kept])
        rows = batches.stack(kept)
        # A leaf that was Ragged stays Ragged, even if these episodes all have the same length in
        # it.
        varying = {path for path, leaf in nest.flatten(decoded) if isinstance(leaf, core.Ragged)}

        def as_before(path: str, leaf: Any) -> Any:
            parent, _, key = path.rpartition("/")
            was_ragged = (parent if handles.is_name(key) else path) in varying
            has_axis = leaf.ndim > 1 + handles.is_name(key)
            return batches.uniform_rows(leaf) if was_ragged and has_axis else leaf

        rows["other"] = nest.map_paths(as_before, rows["other"])
        lengths = rows["_length"]
        rows[STEPS] = nest.map_leaves(lambda x: core.Ragged.from_row_lengths(x, lengths), steps)
        return rows

    def _with_handles(self, path: str, leaf: Any) -> Any:
        if (name := self.reader.large.get(path)) is None:
            return leaf
        return batches.map_values(
            lambda x: x.view(handles.Handles), handles.from_pieces(name, leaf)
        )

    def _row(self, episode: Episode) -> dict[str, Any] | None:
        advice = " Leave one out when you open the data, with features= or columns=."
        if STEPS in episode and not _length(episode[STEPS], core.DataError, advice):
            return None
        if self.episode is not None:
            episode = _checked(self.episode(episode))
        length = _length(episode[STEPS], core.ArgumentError)
        if not (length and self._passes(episode)):
            return None
        other = nest.map_leaves(_storable, episode)
        return {"_length": np.int64(length), STEPS: other.pop(STEPS), "other": other}

    def _passes(self, episode: Episode) -> bool:
        passed = True if self.where is None else self.where(episode)
        if np.asarray(passed).dtype != bool or np.ndim(passed):
            raise core.ArgumentError(
                f"where must return one bool for an episode, not {passed!r:.100}."
            )
        return bool(passed)


def _checked(episode: Any) -> Episode:
    """Returns what the user's function gave, with its lists as arrays."""
    if not (isinstance(episode, dict) and isinstance(episode.get(STEPS), dict)):
        found = f"the keys {[*episode]}" if isinstance(episode, dict) else f"{episode!r:.100}"
        raise core.ArgumentTypeError(
            f"The episode function must return a dict that has a dict of {STEPS!r}, as it was given. "
            f"It returned {found}. To drop an episode, use where=."
        )

    def as_leaf(path: str, leaf: Any) -> Any:
        if isinstance(leaf, core.Sparse) or leaf is None:
            raise core.ArgumentTypeError(
                f"{path!r} must be an array or a Ragged, not {leaf!r:.50}."
            )
        return batches.stack_leaf(path, leaf) if isinstance(leaf, list) and leaf else leaf

    checked: Episode = nest.map_paths(as_leaf, episode)
    return checked


def _length(steps: Any, error: type[Exception], advice: str = "") -> int:
    """Returns the number of steps, which all leaves must have."""
    lengths: dict[int | None, str] = {}
    for path, leaf in nest.flatten(steps, STEPS):
        has_rows = isinstance(leaf, list) or getattr(leaf, "ndim", 0) > 0
        lengths.setdefault(len(leaf) if has_rows else None, path)
    if len(lengths) != 1 or None in lengths:
        listed = " and ".join(
            f"{path!r} {'is a single value' if n is None else f'has {n}'}"
            for n, path in lengths.items()
        )
        raise error(
            f"Every leaf of the steps must have one row for each step, but {listed or 'there is none'}."
            + advice
        )
    return next(iter(lengths)) or 0


def _storable(leaf: Any) -> Any:
    name = handles.name_of(leaf)
    return {name: handles.to_pieces(leaf)} if name else leaf
