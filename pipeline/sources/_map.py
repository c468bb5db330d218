"""A source whose batches pass through a function."""

import functools
from typing import Any

from feedline import core
from feedline.core import batches, fingerprints
from feedline.pipeline._transform import TransformLike, as_function, on_rows, strings_consumed
from feedline.pipeline.sources._wrapper import Wrapper, versioned


class Map(Wrapper):
    """A source that applies `fn` to each batch that is read from another source.

    Args:
        source: The source to read.
        fn: Any transform that a Loader takes. It must be pure and thread-safe, so put anything random
            in the Loader's `transform`. The `Map` can be pickled if `fn` can.
        version: A label for `fn`, which becomes part of the fingerprint. Change it when `fn` changes, so
            that states which were saved earlier are refused.
        rowwise: Set it if a row's result never depends on the other rows in its batch, as it would with
            padding. `fn` may then be given several small batches at once, which is faster.
    """

    def __init__(
        self,
        source: core.Source,
        fn: TransformLike,
        *,
        version: str | int | None = None,
        rowwise: bool = False,
    ) -> None:
        super().__init__(source)
        versioned(fn, version)
        self.source = source
        self.fn = as_function(fn)
        self.version = version
        self._rowwise, self._apply = rowwise, on_rows(self.fn, self.parts[0])

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """Identifies the source and the version."""
        inner: str | None = self.parts[0].fingerprint
        return inner if self.version is None else fingerprints.extended(inner, "map", self.version)

    @property
    def recipe(self) -> Any:
        """The source and the function, by which a scan recognizes this `Map`."""
        return self.parts, versioned(self.fn, self.version)

    @functools.cached_property
    def rowwise(self) -> bool:
        """Whether rows are independent of their batch, both in the source and in `fn`."""
        return bool(self._rowwise and self.parts[0].rowwise)

    def _as_strings(self, allowed: frozenset[str]) -> frozenset[str]:
        return strings_consumed(self.fn)

    def _finished(self, batch: core.Batch, indices: core.Indices) -> core.Batch:
        batch = self._apply(batch, indices)
        batches.check_rows(batch, len(indices), "Map's function")
        return self.finish(batch, len(indices))

    def __repr__(self) -> str:
        return f"Map({self.source!r}, {getattr(self.fn, '__qualname__', type(self.fn).__name__)})"
