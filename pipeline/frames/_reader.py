"""How `Frames` reads a source of episodes."""

from collections.abc import Mapping
from typing import Any, Unpack

from feedline import core
from feedline.pipeline.scans._engines import ScanOptions

STEPS = "steps"


class EpisodeReader:
    """Reads whole episodes, so that `Frames` stores all their values.

    A source that can read single large values gives a subclass instead. Its method
    `_episode_reader(rows)` returns one for some of its rows, or for all if they are None.

    Attributes:
        large: The name of the handles of each large leaf, by its path in an episode.
        recipe: Whatever determines the result of `parse`, besides the outlines.
        identity: What identifies the large values, if their handles do not.
    """

    large: Mapping[str, str] = {}
    recipe: tuple[Any, ...] = ()
    identity: tuple[Any, ...] = ()

    def __init__(self, outlines: core.IndexableSource) -> None:
        self._outlines = outlines

    @property
    def shard_sizes(self) -> Any:
        """The number of episodes in each shard, or None."""
        return self._outlines.shard_sizes

    def outlines(self, **options: Unpack[ScanOptions]) -> core.IndexableSource:
        """Returns a source of the episodes without their large values."""
        return self._outlines

    def parse(self, batch: core.Batch, indices: core.Array) -> tuple[core.Array, core.Batch]:
        """Returns the numbers of some outlines' episodes, and the episodes with pieces for large values."""
        return indices, batch

    def describe(self, number: int, episode: Any) -> str:
        """Returns an episode's name, for a message."""
        return f"episode {number}"

    def resolved(self, batch: core.Batch, leaves: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns the values for some leaves of handles, by their paths in a batch of frames."""
        return {}

    def prefetch(self, episodes: core.Array) -> None:
        """Starts to fetch the shards that hold these episodes."""

    def prefetch_rows(self, batch: core.Batch, leaves: Mapping[str, Any]) -> int:
        """Starts what `resolved` would read. Returns how many rows ahead it wants hints."""
        return 0
