"""The base of sources that read other sources."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches, fingerprints
from feedline.pipeline._transform import BatchInfo


class Route(NamedTuple):
    """Where some rows come from.

    Attributes:
        part: The number of the wrapped source.
        rows: Which of the requested rows it gives.
        indices: Its own index of each of them.
    """

    part: int
    rows: core.Array | slice
    indices: core.Array


class Unversioned(NamedTuple):
    """Marks, in a `recipe`, a user's function that has no version. What it gave is not reused."""

    function: Any


def versioned(function: Any, version: str | int | None) -> Any:
    """Returns what stands for a user's function in a `recipe`."""
    if not isinstance(version, str | int | None):
        raise core.ArgumentTypeError(f"version must be a string or an integer, not {version!r}.")
    return Unversioned(function) if version is None else (function, version)


def refuse_mixture(source: core.IndexableSource, what: str) -> None:
    """Raises if the source has an order of its own, which `what` would not keep."""
    if source.own_order is not None:
        raise core.ArgumentError(
            f"{what} of a Mixture would lose its weights. Take it of each source, and mix those."
        )


def sizes_below(
    ends: core.Array, rising: Callable[[core.Array], core.Array], size: int
) -> tuple[int, ...]:
    """Returns how many of `rising(range(size))` lie in each stretch up to one of `ends`, unless none do."""
    low, high = np.zeros(len(ends), np.int64), np.full(len(ends), size)
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        below = rising(middle) < ends[open_]
        low[open_[below]], high[open_[~below]] = middle[below] + 1, middle[~below]
    return tuple(count for count in np.diff(low, prepend=0).tolist() if count)


class Wrapper(core.IndexableSource):
    """A source that reads others, and offers whatever they offer.

    A subclass overrides `locate` if it has other indices than its source, `routes` if it has
    several sources, and `finish` if it changes the batches. Reads, lengths, hints and the step's
    context then all follow. `fingerprint`, `shard_sizes` and `own_order` are the first source's, so a
    subclass that moves rows overrides those too.

    Attributes:
        parts: The wrapped sources, each with every member of the contract.
    """

    def __init__(self, *sources: core.Source) -> None:
        self.parts = [core.as_source(source) for source in sources]

    def __len__(self) -> int:
        return len(self.parts[0])

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the source's index of each of these, which are in range."""
        return indices

    def routes(self, indices: core.Array) -> list[Route]:
        """Returns where these rows come from. There is at least one route, even for no rows."""
        return [Route(0, slice(None), self.locate(indices))]

    def finish(self, batch: core.Batch, rows: int) -> core.Batch:
        """Returns what becomes of a batch of that many rows."""
        return batch

    def join(self, routes: Sequence[Route], parts: Sequence[core.Batch]) -> core.Batch:
        """Returns the batches of several routes as one, in the order that was asked for."""
        rows = np.concatenate([np.asarray(route.rows) for route in routes])
        places = np.empty_like(rows)
        places[rows] = np.arange(len(rows))
        return batches.take(batches.concatenate(parts), places)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these rows."""
        batch = self._gathered(indices, lambda route: self.parts[route.part].read(route.indices))
        return self.finish(batch, len(indices))

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """The source's."""
        found: str | None = self.parts[0].fingerprint
        return found

    @property
    def recipe(self) -> Any:
        """The sources."""
        return self.parts

    @functools.cached_property
    def shard_sizes(self) -> Any:
        """The source's."""
        return self.parts[0].shard_sizes

    @functools.cached_property
    def own_order(self) -> Any:
        """The source's."""
        return self.parts[0].own_order

    @functools.cached_property
    def rowwise(self) -> bool:
        """Whether all the sources are."""
        return all(part.rowwise for part in self.parts)

    @functools.cached_property
    def lengths(self) -> Any:
        """Offered if all the sources offer it."""
        offered = [part.lengths for part in self.parts]
        if any(each is None for each in offered):
            return None
        counted = any(isinstance(each, core.Counted) for each in offered)
        return core.Counted(self._lengths) if counted else self._lengths

    @functools.cached_property
    def prefetch(self) -> Any:
        """Offered if any of the sources offers it."""
        return self._prefetch if any(part.prefetch is not None for part in self.parts) else None

    @functools.cached_property
    def prefetch_rows(self) -> Any:
        """Offered if any of the sources offers it."""
        offered = any(part.prefetch_rows is not None for part in self.parts)
        return self._prefetch_rows if offered else None

    @functools.cached_property
    def read_step(self) -> Any:
        """Offered if any of the sources offers it, unless it would bypass a subclass's own `read`."""
        offered = any(part.read_step is not None for part in self.parts)
        return self._read_step if offered and type(self).read is Wrapper.read else None

    @functools.cached_property
    def read_leaves(self) -> Any:
        """Offered if all the sources offer it, and no subclass changes the batches."""
        unchanged = type(self).read is Wrapper.read and type(self).finish is Wrapper.finish
        offered = all(part.read_leaves is not None for part in self.parts)
        return self._read_leaves if unchanged and offered else None

    def fingerprint_of(self, describe: Callable[[list[Any]], Sequence[Any]]) -> str:
        """Returns a digest of what `describe` makes of the sources' fingerprints.

        It is extended if theirs are, so that states which hold only their bases still load.
        """
        whole = [part.fingerprint for part in self.parts]
        bases = [fingerprints.base(each) for each in whole]
        own = core.digest(*describe(bases))
        return own if whole == bases else fingerprints.extended(own, whole)

    def _routes(self, indices: core.Indices) -> list[Route]:
        return self.routes(core.as_indices(indices, len(self)))

    def _gathered(self, indices: core.Indices, read: Callable[[Route], core.Batch]) -> core.Batch:
        routes = self._routes(indices)
        parts = [read(route) for route in routes]
        return parts[0] if len(parts) == 1 else self.join(routes, parts)

    def _read_leaves(self, indices: core.Indices, names: Collection[str]) -> core.Batch:
        return self._gathered(indices, lambda r: self.parts[r.part].read_leaves(r.indices, names))

    def _lengths(self, indices: core.Indices) -> core.Array:
        lengths = np.zeros(len(indices), np.int64)
        for part, rows, inner in self._routes(indices):
            lengths[rows] = self.parts[part].lengths(inner)
        return lengths

    def _prefetch(self, indices: core.Indices) -> None:
        for part, _, inner in self._routes(indices):
            if (prefetch := self.parts[part].prefetch) is not None:
                prefetch(inner)

    def _prefetch_rows(self, indices: core.Indices) -> int:
        hints = (
            (self.parts[part].prefetch_rows, inner) for part, _, inner in self._routes(indices)
        )
        wanted = [hint(inner) for hint, inner in hints if hint is not None]
        return min(filter(None, wanted), default=0)

    def _read_step(self, info: BatchInfo) -> core.Batch:
        def read(route: Route) -> core.Batch:
            part = self.parts[route.part]
            if part.read_step is None:
                return part.read(route.indices)

            def global_indices(_: int) -> core.Array:
                found = (
                    r.indices for r in self.routes(info.global_indices) if r.part == route.part
                )
                return next(found, route.indices)

            lengths = self.lengths if len(self.parts) > 1 else None
            return part.read_step(info.within(route.rows, route.indices, global_indices, lengths))

        return self.finish(self._gathered(info.indices, read), len(info.indices))
