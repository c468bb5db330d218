"""Several sources of the same length, read side by side."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest
from feedline.pipeline.sources._wrapper import Route, Wrapper, refuse_mixture


class Zip(Wrapper):
    """Reads sources of the same length side by side.

    A batch is the same nest as `sources`, with each source's batch in its place.

    Args:
        sources: A dict or a tuple of sources, to any depth. None stays None.
    """

    _shares_leaves = False

    def __init__(self, sources: Any) -> None:
        self.sources = tuple(sources) if isinstance(sources, list) else sources
        found = {path: part for path, part in nest.flatten(self.sources) if part is not None}
        if not found:
            raise core.ArgumentError(f"Zip needs at least one source, and {sources!r} has none.")
        super().__init__(*found.values())
        self._paths = [*found]
        self.thread_safe = all(getattr(part, "thread_safe", True) for part in found.values())
        if len({len(part) for part in self.parts}) > 1:
            sizes = ", ".join(f"{path!r} has {len(part)}" for path, part in found.items())
            raise core.ArgumentError(f"The sources must have the same number of rows, but {sizes}.")
        for part in self.parts:
            refuse_mixture(part, "Zip")

    def routes(self, indices: core.Array) -> list[Route]:
        """Takes every row from every source."""
        return [Route(part, slice(None), indices) for part in range(len(self.parts))]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the sources and their places."""
        paths = [path for path, _ in nest.flatten(self.sources)]
        return self.fingerprint_of(lambda inner: ("zipped", paths, inner))

    @functools.cached_property
    def spec(self) -> Any:
        """Each source's spec in its place."""
        return self._nested([core.spec_of(part) for part in self.parts])

    @functools.cached_property
    def shard_sizes(self) -> Any:
        """Those of the first source that has shards, or None."""
        return next((p.shard_sizes for p in self.parts if p.shard_sizes is not None), None)

    @functools.cached_property
    def lengths(self) -> Any:
        """A function that gives each row's greatest length in any source, or None if none has lengths."""
        offered = [part.lengths or core.lengths_by_reading(part) for part in self.parts]
        if not (found := [each for each in offered if each is not None]):
            return None
        longest = functools.partial(_longest, found)
        return core.Counted(longest) if any(isinstance(f, core.Counted) for f in found) else longest

    @functools.cached_property
    def read_leaves(self) -> Any:
        """A function that reads only some of the leaves, or None if no source has one."""
        offered = any(part.read_leaves is not None for part in self.parts)
        return self._read_leaves if offered else None

    def __repr__(self) -> str:
        return f"Zip({self.sources!r})"

    def _gathered(self, indices: core.Indices, read: Callable[[Route], core.Batch]) -> core.Batch:
        return self._nested([*map(read, self._routes(indices))])

    def _nested(self, values: Sequence[Any]) -> Any:
        each = iter(values)
        return nest.map_present(lambda _: next(each), self.sources)

    def _read_leaves(self, indices: core.Indices, names: Collection[str]) -> core.Batch:
        def read(route: Route) -> core.Batch:
            part, path = self.parts[route.part], self._paths[route.part]
            if part.read_leaves is None or path in names:
                return part.read(route.indices)
            start = nest.join(path, "")
            own = [name.removeprefix(start) for name in names if name.startswith(start)]
            return part.read_leaves(route.indices, own)

        return self._gathered(indices, read)


def _longest(lengths: Sequence[Any], indices: core.Indices) -> Any:
    return np.max([each(indices) for each in lengths], axis=0)
