"""Sources made of other sources."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.pipeline.orders._order import Int64s


def check_source(source: object) -> None:
    """Requires `source` to be a Source."""
    if not isinstance(source, core.Source):
        raise core.ArgumentTypeError(
            f"A source has __len__() and read(indices), and {type(source).__name__} does not."
        )


class Map(core.IndexableSource):
    """A source whose batches pass through `fn`.

    Args:
        source: What to read.
        fn: Takes a batch, and returns one of as many rows. It must be pure and thread-safe; what
            is random belongs in a Loader's `transform`. The source pickles if `fn` does.
    """

    def __init__(self, source: core.Source, fn: Callable[[core.Batch], core.Batch]) -> None:
        check_source(source)
        if not callable(fn):
            raise core.ArgumentTypeError(f"Map takes a function of a batch, not {fn!r}.")
        self.source = source
        self.fn = fn

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns `fn` of these rows."""
        return self._applied(self.source.read(indices), len(indices))

    @property
    def read_step(self) -> Callable[[Any], core.Batch]:
        """`fn` of the source's `read_step`, if it has that."""
        read = self.source.read_step  # type: ignore[attr-defined]
        return lambda info: self._applied(read(info), len(info.indices))

    def _applied(self, batch: core.Batch, rows: int) -> core.Batch:
        batch = self.fn(batch)
        batches.check_rows(batch, rows, "Map's function")
        return batch

    def __getattr__(self, name: str) -> Any:
        # Not `rowwise`: what `fn` makes of a row may depend on the others, as padding does.
        if name in ("fingerprint", "shard_sizes", "lengths", "prefetch", "mixture"):
            return getattr(self.source, name)
        raise AttributeError(f"'Map' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"Map({self.source!r}, {getattr(self.fn, '__qualname__', type(self.fn).__name__)})"


class Subset(core.IndexableSource):
    """Some examples of a source, in the order given.

    Args:
        source: What to read.
        indices: Which of its examples. A range or a slice takes no memory.
    """

    def __init__(self, source: core.Source, indices: core.Indices | slice) -> None:
        check_source(source)
        if hasattr(source, "mixture"):
            raise core.ArgumentError(
                "A Subset of a Mixture would lose its weights. Mix subsets of the sources instead."
            )
        self.source = source
        self._indices: range | Int64s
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

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these rows of the subset."""
        return self.source.read(self._in_source(indices))

    @property
    def rowwise(self) -> bool:
        """Whether the source is."""
        return bool(getattr(self.source, "rowwise", False))

    @property
    def fingerprint(self) -> str:
        """Identifies the source and the indices, however they were given."""
        indices, size = self._indices, len(self)
        step = int(indices[1] - indices[0]) if size > 1 else 1
        chosen: Any = [int(indices[0]) if size else 0, step, size]
        if not isinstance(indices, range) and (np.diff(indices) != step).any():
            chosen = indices.tobytes()
        return core.digest("subset", getattr(self.source, "fingerprint", None), chosen)

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The examples in each stretch that lies within one of the source's shards."""
        ends = np.cumsum(self.source.shard_sizes)  # type: ignore[attr-defined]
        indices = self._indices
        if isinstance(indices, range) and indices.step > 0:
            below = np.clip(-((indices.start - ends) // indices.step), 0, len(self))
            return tuple(size for size in np.diff(below, prepend=0).tolist() if size)
        shards = np.searchsorted(ends, np.asarray(indices, np.int64), side="right")
        starts = np.flatnonzero(np.diff(shards, prepend=-1))
        return tuple(np.diff(starts, append=len(self)).tolist())

    @property
    def lengths(self) -> Callable[[core.Indices], Any]:
        """The source's `lengths`, if it has that, for the subset's indices."""
        return self._passed_on("lengths")

    @property
    def prefetch(self) -> Callable[[core.Indices], Any]:
        """The source's `prefetch`, if it has that, for the subset's indices."""
        return self._passed_on("prefetch")

    def __repr__(self) -> str:
        return f"Subset({self.source!r}, {len(self)} examples)"

    def _passed_on(self, name: str) -> Callable[[core.Indices], Any]:
        method = getattr(self.source, name)
        return lambda indices: method(self._in_source(indices))

    def _in_source(self, indices: core.Indices) -> Int64s:
        chosen = core.as_indices(indices, len(self))
        if isinstance(self._indices, range):
            return self._indices.start + self._indices.step * chosen
        return self._indices[chosen]
