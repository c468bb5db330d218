"""The base of sources that read other sources."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches, content, fingerprints, nest, padding, specs
from feedline.pipeline._batch_info import BatchInfo
from feedline.pipeline._code import is_feedlines
from feedline.pipeline._transform import read_as_strings

_ROWS_IN_FINGERPRINT = 1024


class Route(NamedTuple):
    """The part of a read that one of a `Wrapper`'s sources provides.

    Attributes:
        part: The position of that source in `Wrapper.parts`.
        rows: Which of the requested rows it provides.
        indices: The index of each of those rows in that source.
    """

    part: int
    rows: core.Array | slice
    indices: core.Array


class Versioned(NamedTuple):
    """Marks a user's function in a `recipe`. If it has no version, its results are never reused."""

    function: Any
    version: str | int | None


def versioned(function: Any, version: str | int | None) -> Any:
    """Returns the value that represents a function in the `recipe` of a source or of a `scan`.

    Args:
        function: A function that determines the rows.
        version: A label that changes when the function does. If None, a later run reuses the scan's
            result only if the scan has a `version` itself.
    """
    if not isinstance(version, str | int | None):
        raise core.ArgumentTypeError(f"version must be a string or an integer, not {version!r}.")
    return Versioned(function, version)


def refuse_mixture(source: core.IndexableSource, what: str) -> None:
    """Raises if the source has an order of its own, which `what` would not keep."""
    if source.own_order is not None:
        raise core.ArgumentError(
            f"{what} cannot take a Mixture, because the result would lose its weights. Apply {what} "
            "to each source, and mix the results."
        )


def sizes_below(
    ends: core.Array, rising: Callable[[core.Array], core.Array], size: int
) -> tuple[int, ...]:
    """Counts the values of `rising(range(size))` between consecutive `ends`, omitting counts of 0."""
    low, high = np.zeros(len(ends), np.int64), np.full(len(ends), size)
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        below = rising(middle) < ends[open_]
        low[open_[below]], high[open_[~below]] = middle[below] + 1, middle[~below]
    return tuple(count for count in np.diff(low, prepend=0).tolist() if count)


def with_inner(source: core.IndexableSource) -> list[core.IndexableSource]:
    """Returns a source, and all the sources that it wraps at any depth."""
    parts = source.parts if isinstance(source, Wrapper) else ()
    return [source, *(inner for part in parts for inner in with_inner(part))]


def overrides(wrapper: "Wrapper", *names: str) -> bool:
    """Whether a wrapper's class replaces any of these members of `Wrapper`."""
    names += ("_finished",) * ("finish" in names)
    return any(getattr(type(wrapper), name) is not getattr(Wrapper, name) for name in names)


class Wrapper(core.IndexableSource):
    """The base class of sources that read other sources. It passes on their optional members.

    A subclass overrides `locate` if its indices differ from its source's, `routes` if it has several
    sources, and `finish` if it changes the batches. Reads, lengths, prefetch hints and `read_step` then
    work without further code. If it moves rows, it has no `shard_sizes` and its `fingerprint` also covers
    where the rows come from. If it changes batches, it is not `rowwise` unless it says so.

    Args:
        *sources: The sources to wrap.
    """

    _shares_leaves = True  # Whether the sources' rows go into the same arrays.

    def __init__(self, *sources: core.Source) -> None:
        self.parts = [core.as_source(source) for source in sources]
        """The wrapped sources, each converted to a `core.IndexableSource`."""
        self._row_bytes = max((part._row_bytes for part in self.parts), default=0)

    def __len__(self) -> int:
        return len(self.parts[0])

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the index in the wrapped source of each of these rows. The indices have been checked."""
        return indices

    def routes(self, indices: core.Array) -> list[Route]:
        """Returns a `Route` for each source that holds some of these rows, and at least one for no rows."""
        return [Route(0, slice(None), self.locate(indices))]

    def finish(self, batch: core.Batch, rows: int) -> core.Batch:
        """Returns the final batch, given the `rows` rows that were read. By default it changes nothing."""
        return batch

    def join(self, routes: Sequence[Route], parts: Sequence[core.Batch]) -> core.Batch:
        """Combines the batches of several routes into one, with the rows in the requested order."""
        rows = np.concatenate([np.asarray(route.rows) for route in routes])
        places = np.empty_like(rows)
        places[rows] = np.arange(len(rows))
        try:
            joined = batches.concatenate(parts)
        except core.ArgumentError:  # Sequences that have one length by chance may come as an array.
            known = (nest.flatten(core.spec_of(self.parts[route.part])) for route in routes)
            paths = {path for each in known for path, spec in each if spec and spec.ragged_rank}
            shared = paths.intersection(*(dict(nest.flatten(part)) for part in parts))
            joined = batches.concatenate([padding.as_ragged(part, shared) for part in parts])
        return batches.take(joined, places)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the rows with these indices, as a batch."""
        return self._read_as_strings(indices, frozenset())

    def _read_as_strings(self, indices: core.Indices, as_strings: frozenset[str]) -> core.Batch:
        read = functools.partial(self._read_route, as_strings=as_strings)
        return self._finished(self._gathered(indices, read), indices)

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf. A leaf that is passed on untouched keeps its meaning."""
        inner = [core.spec_of(part) for part in self.parts]
        if overrides(self, "read", "join"):
            return specs.oriented_as(super().spec, inner)
        if not overrides(self, "finish"):
            return specs.common(inner)
        read = functools.partial(self._gathered, read=self._read_route)
        known = specs.notes_of(inner[0] if len(inner) == 1 else None)
        rows = core.rows_per_read(self, len(self))
        batch, notes = specs.passed_on(self._finished, read, rows, known)
        return specs.annotated(specs.of_batch(batch), notes)

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """A string that identifies the data, or None. By default it covers the sources and the routes."""
        found: str | None = self.parts[0].fingerprint
        if found is None or not self._moves_rows or overrides(self, "fingerprint"):
            return found
        rows = np.linspace(0, len(self) - 1, min(len(self), _ROWS_IN_FINGERPRINT), dtype=np.int64)
        routes = [
            (int(part), rows[own].tolist(), np.asarray(inner).tolist())
            for part, own, inner in self.routes(rows)
        ]
        return fingerprints.extended(found, [part.fingerprint for part in self.parts], routes)

    def content_digests(self) -> content.Digests:
        """Returns digests of a sample of the wrapped sources' content, which a Loader's state holds."""
        return content.merged(self.parts)

    @property
    def recipe(self) -> Any:
        """The values by which a scan recognizes this source. By default they are the wrapped sources."""
        return self.parts

    @functools.cached_property
    def shard_sizes(self) -> Any:
        """The number of rows in each shard, or None. By default it is the source's, unless rows move."""
        inherited = overrides(self, "shard_sizes") or not self._moves_rows
        return self.parts[0].shard_sizes if inherited else None

    @functools.cached_property
    def own_order(self) -> Any:
        """The `own_order` of the first wrapped source, which is None unless that contains a `Mixture`."""
        if self._moves_rows and not overrides(self, "own_order"):
            for part in self.parts:
                refuse_mixture(part, type(self).__name__)
        return self.parts[0].own_order

    @functools.cached_property
    def rowwise(self) -> bool:
        """Whether each row is independent of the other rows in its batch, here and in the wrapped sources."""
        return not overrides(self, "read", "finish") and all(part.rowwise for part in self.parts)

    @functools.cached_property
    def lengths(self) -> Any:
        """A function from indices to the rows' lengths, or None unless all the wrapped sources have one."""
        offered = [part.lengths for part in self.parts]
        if any(each is None for each in offered):
            return None
        counted = any(isinstance(each, core.Counted) for each in offered)
        return core.Counted(self._lengths) if counted else self._lengths

    @functools.cached_property
    def prefetch(self) -> Any:
        """A function that passes on hints about the next shards, or None if no wrapped source takes them."""
        return self._prefetch if any(part.prefetch is not None for part in self.parts) else None

    @functools.cached_property
    def prefetch_rows(self) -> Any:
        """A function that passes on hints about the next rows, or None if no wrapped source takes them."""
        offered = any(part.prefetch_rows is not None for part in self.parts)
        return self._prefetch_rows if offered else None

    @functools.cached_property
    def read_step(self) -> Any:
        """A function that reads a batch given its `BatchInfo`.

        It is None if no wrapped source has one, or if a subclass overrides `read`, which it would bypass.
        """
        offered = any(part.read_step is not None for part in self.parts)
        return self._read_step if offered and not overrides(self, "read") else None

    @functools.cached_property
    def read_leaves(self) -> Any:
        """A function that reads only some of the leaves.

        It is None unless all the wrapped sources have one, and no subclass overrides `read` or `finish`.
        """
        unchanged = not overrides(self, "read", "finish")
        offered = all(part.read_leaves is not None for part in self.parts)
        return self._read_leaves if unchanged and offered else None

    def fingerprint_of(self, describe: Callable[[list[Any]], Sequence[Any]]) -> str:
        """Returns a fingerprint for this wrapper that also covers the wrapped sources.

        Args:
            describe: Takes the list of the wrapped sources' fingerprints, and returns the values to
                hash: those fingerprints, and whatever else determines the rows.
        """
        # The result is extended if theirs are, so that states which hold only the bases still load.
        whole = [part.fingerprint for part in self.parts]
        bases = [fingerprints.base(each) for each in whole]
        own = core.digest(*describe(bases))
        return own if whole == bases else fingerprints.extended(own, whole)

    @property
    def _moves_rows(self) -> bool:
        return overrides(self, "locate", "routes")

    def _routes(self, indices: core.Indices) -> list[Route]:
        return self.routes(core.as_indices(indices, len(self)))

    def _read_route(self, route: Route, as_strings: frozenset[str] = frozenset()) -> core.Batch:
        return read_as_strings(self.parts[route.part], route.indices, self._as_strings(as_strings))

    def _as_strings(self, allowed: frozenset[str]) -> frozenset[str]:
        """Returns the keys that the sources may give as `Strings`, if this wrapper may give these so."""
        if allowed and (overrides(self, "finish", "_gathered") or not is_feedlines(self.join)):
            return frozenset()
        return allowed

    def _finished(self, batch: core.Batch, indices: core.Indices) -> core.Batch:
        return self.finish(batch, len(indices))

    def _gathered(self, indices: core.Indices, read: Callable[[Route], core.Batch]) -> core.Batch:
        routes = self._routes(indices)
        return read(routes[0]) if len(routes) == 1 else self.join(routes, [*map(read, routes)])

    def _read_leaves(self, indices: core.Indices, names: Collection[str]) -> core.Batch:
        reads: Any = [part.read_leaves for part in self.parts]
        return self._gathered(indices, lambda route: reads[route.part](route.indices, names))

    def _lengths(self, indices: core.Indices) -> core.Array:
        lengths = np.zeros(len(indices), np.int64)
        for part, rows, inner in self._routes(indices):
            if (measure := self.parts[part].lengths) is not None:
                lengths[rows] = measure(inner)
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

            lengths = self.lengths if len(self.parts) > 1 and self._shares_leaves else None
            return part.read_step(
                info._within(part, route.rows, route.indices, global_indices, lengths)
            )

        return self._finished(self._gathered(info.indices, read), info.indices)
