"""Some examples of a source."""

import functools
from typing import Any

import numpy as np

from feedline import core
from feedline.pipeline.sources._wrapper import Wrapper, refuse_mixture, sizes_below


class Subset(Wrapper):
    """A source of selected rows of another source, in the given order.

    Args:
        source: The source to select from. It cannot be a `Mixture`.
        indices: The indices of the rows. A `range` or a `slice` takes no memory.
    """

    def __init__(self, source: core.Source, indices: core.Indices | slice) -> None:
        super().__init__(source)
        refuse_mixture(self.parts[0], "Subset")
        self.source = source
        self._indices: range | core.Array
        if isinstance(indices, slice):
            if indices.step == 0:
                raise core.ArgumentError(f"The step of {indices} cannot be 0.")
            indices = range(len(source))[indices]
        if isinstance(indices, range):
            core.as_indices([*indices[:1], *indices[-1:]], len(source))
            self._indices = indices
        else:
            self._indices = core.as_indices(indices, len(source)).copy()

    def __len__(self) -> int:
        return len(self._indices)

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the index in the wrapped source of each of these rows."""
        own = self._indices
        found: core.Array = (
            own.start + own.step * indices if isinstance(own, range) else own[indices]
        )
        return found

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the source and the indices, however they were given."""
        indices, size = self._indices, len(self)
        step = int(indices[1] - indices[0]) if size > 1 else 1
        chosen: Any = [int(indices[0]) if size else 0, step, size]
        if not isinstance(indices, range) and (np.diff(indices) != step).any():
            chosen = indices.tobytes()
        return self.fingerprint_of(lambda inner: ("subset", inner[0], chosen))

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...] | None:
        """The length of each run of rows that come from one shard, or None if the source has no shards."""
        if (sizes := self.parts[0].shard_sizes) is None:
            return None
        ends, indices = np.cumsum(sizes), self._indices
        if isinstance(indices, range) and indices.step > 0:
            return sizes_below(ends, self.locate, len(self))
        shards = np.searchsorted(ends, self.locate(np.arange(len(self))), side="right")
        starts = np.flatnonzero(np.diff(shards, prepend=-1))
        return tuple(np.diff(starts, append=len(self)).tolist())

    def __repr__(self) -> str:
        return f"Subset({self.source!r}, {len(self)} examples)"
