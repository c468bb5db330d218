"""Several sources of the same length, read side by side."""

import functools
from collections.abc import Sequence
from typing import Any

from feedline import core, pipeline
from feedline.core import nest


class Zipped(pipeline.Wrapper):
    """Takes a nest of sources. A batch is the same nest, with each source's batch in its place."""

    def __init__(self, sources: Any) -> None:
        found = {path: part for path, part in nest.flatten(sources) if part is not None}
        super().__init__(*found.values())
        self._sources = sources
        self.thread_safe = all(getattr(part, "thread_safe", True) for part in found.values())
        if len({len(part) for part in self.parts}) > 1:
            sizes = ", ".join(f"{path!r} has {len(part)}" for path, part in found.items())
            raise core.ArgumentError(f"The sources must have the same number of rows, but {sizes}.")
        if any(part.own_order is not None for part in self.parts):
            raise core.ArgumentError(
                "A Mixture has an order of its own, so it cannot be read beside other data. Adapt "
                "it alone, and give its batches their structure with Map."
            )

    def routes(self, indices: core.Array) -> list[pipeline.Route]:
        """Takes every row from every source."""
        return [pipeline.Route(part, slice(None), indices) for part in range(len(self.parts))]

    def join(self, routes: Sequence[pipeline.Route], parts: Sequence[core.Batch]) -> core.Batch:
        """Leaves the batches apart, for `finish`."""
        return parts

    def finish(self, batch: core.Batch, rows: int) -> core.Batch:
        """Puts each source's batch in its place."""
        parts = iter(batch if len(self.parts) > 1 else [batch])
        return nest.map_present(lambda _: next(parts), self._sources)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the sources and their places."""
        paths = [path for path, _ in nest.flatten(self._sources)]
        return self.fingerprint_of(lambda inner: ("zipped", paths, inner))

    @functools.cached_property
    def lengths(self) -> Any:
        """A function that gives the length of each row's longest sequence, or None if no leaf is ragged."""
        return core.lengths_by_reading(self)

    def __repr__(self) -> str:
        return f"Zipped({self._sources!r})"
