"""Several sources, one after the other."""

import functools
from collections.abc import Iterable

import numpy as np

from feedline import core
from feedline.core import specs
from feedline.pipeline.orders._order import groups
from feedline.pipeline.sources._wrapper import Route, Wrapper, refuse_mixture


class EndToEnd(Wrapper):
    """The base of wrappers whose indices run through one source after the other."""

    def __init__(self, *sources: core.Source) -> None:
        super().__init__(*sources)
        self._starts = np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def routes(self, indices: core.Array) -> list[Route]:
        """Returns a `Route` for each source that holds some of these rows."""
        parts = groups(np.searchsorted(self._starts, indices, side="right") - 1)
        found = [Route(part, rows, indices[rows] - self._starts[part]) for part, rows in parts]
        return found or super().routes(indices)

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...] | None:
        """The shard sizes of all the sources, in order. A source without shards counts as one."""
        sizes = ([len(p)] if p.shard_sizes is None else p.shard_sizes for p in self.parts)
        return tuple(size for each in sizes for size in each)


class Concat(EndToEnd):
    """A source of the rows of several sources, one source after the other.

    Args:
        sources: The sources. Their batches must have the same structure, dtypes and shapes.
    """

    def __init__(self, sources: Iterable[core.Source]) -> None:
        if isinstance(sources, core.Source | dict) or not isinstance(sources, Iterable):
            raise core.ArgumentTypeError(f"Concat takes a list of sources, not {sources!r}.")
        super().__init__(*sources)
        if not self.parts:
            raise core.ArgumentError("Concat needs at least one source.")
        for part in self.parts:
            refuse_mixture(part, "Concat")
        if all(part.shard_sizes is None for part in self.parts):
            self.shard_sizes = None
        try:
            self.spec = specs.common(
                [core.spec_of(p) for p in [*filter(len, self.parts)] or self.parts[:1]]
            )
        except core.ArgumentError as error:
            raise core.ArgumentError(
                f"These sources cannot be concatenated. {error} Use Map to make their batches match."
            ) from None

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the sources and their order."""
        return self.fingerprint_of(lambda inner: ("concat", self._starts.tolist(), inner))

    def __repr__(self) -> str:
        return f"Concat({self.parts!r})"
