"""The information that a transform receives with a batch."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s, Purpose
from feedline.pipeline.orders._schedule import Schedule

_Lengths: TypeAlias = Callable[[Int64s], core.Array]

_ROWS_PER_MEASUREMENT = 16


class BatchInfo:
    """Describes a batch to a transform or to a source's `read_step`. The Loader creates it.

    In a `Map` or a scan, which give the same rows at every step, it has only `indices` and `spec`.

    Attributes:
        step: The batch's step, counted from the start of the first pass.
        indices: The index of each row in the source.
        seed: The Loader's seed.
    """

    _stream = 0
    _forks: tuple[int, ...] = ()
    # For one source of a mixture: the mixture's `lengths`, and the BatchInfo of its whole batch.
    _mixed: "tuple[_Lengths, BatchInfo] | None" = None

    def __init__(
        self,
        step: int,
        indices: Int64s,
        positions: Int64s,
        seed: int,
        global_indices: Callable[[int], Int64s],
        epochs: Callable[[Int64s], Int64s] = np.zeros_like,
        source: core.IndexableSource | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.step, self.indices, self.seed = step, indices, seed
        self._positions, self._schedule = positions, schedule
        self._global_indices, self._epochs, self._source = global_indices, epochs, source

    @property
    def seeds(self) -> Int64s:
        """A non-negative random seed for each row.

        It depends only on the Loader's seed and the row's position in the sequence of global batches, so
        it is the same after a resume and on any number of processes.
        """
        key = functools.reduce(_native.derive_key, self._forks, Purpose.ROW_SEEDS.key(self.seed))
        return _native.seeds(
            _native.derive_key(key, self._stream) if self._stream else key, self._positions
        )

    @property
    def epochs(self) -> Int64s:
        """The epoch of each row, from 0. In a `Mixture`, each source counts its own epochs."""
        return self._epochs(self._positions)

    @property
    def partners(self) -> Int64s:
        """For each row, the row of this batch that it may be mixed with, or itself if there is none.

        Rows 0 and 1 of the global batch are partners, then 2 and 3, and so on, on any number of processes.
        """
        start = 0
        if schedule := self._schedule:
            whole, count = schedule.global_span(self.step), schedule.process.count
            start, share = whole.start, schedule.share(whole)
            if count > 1 and share % 2:
                raise core.ArgumentError(
                    f"Rows are mixed in pairs, but each of the {count} processes has {share} rows at "
                    f"step {self.step}, so a pair would lie in two of them. Use a global batch that "
                    f"is a multiple of {2 * count}, with remainder='drop' or 'pad'."
                )
        firsts = np.flatnonzero(np.diff((self._positions - start) // 2) == 0)
        partners = np.arange(len(self._positions))
        partners[firsts], partners[firsts + 1] = firsts + 1, firsts
        return partners

    @property
    def spec(self) -> Any:
        """The `spec` of the source that the rows were read from, or None if there is no source."""
        return None if self._source is None else core.spec_of(self._source)

    def reseeded(self, stream: int) -> "BatchInfo":
        """Returns a copy with independent `seeds` for each value of `stream`. The Loader uses stream 0."""
        other = copy.copy(self)
        other._stream = stream
        return other

    def forked(self, number: int) -> "BatchInfo":
        """Returns a copy whose `seeds`, and those of all its `reseeded` copies, are new for each number."""
        other = self.reseeded(0)
        other._forks = (*self._forks, self._stream, number)
        return other

    @property
    def global_indices(self) -> Int64s:
        """The index in the source of each row of the global batch, over all processes."""
        return self._global_indices(self.step)

    def longest_elsewhere(self, lengths: _Lengths, enough: int) -> int:
        """Returns the greatest length in the global batch, or 0 if this batch is the whole global batch.

        If a `read_step` pads to at least this length, it gets the same width as the other processes and
        the other sources of a `Mixture`.

        Args:
            lengths: The source's own `lengths` method.
            enough: The search stops once it finds a row that is at least this long.
        """
        lengths, whole = self._mixed or (lengths, self)
        indices, longest = whole.global_indices, 0
        if len(indices) > len(self.indices):
            for start in range(0, len(indices), _ROWS_PER_MEASUREMENT):
                longest = max(
                    longest, int(max(lengths(indices[start : start + _ROWS_PER_MEASUREMENT])))
                )
                if longest >= enough:
                    break
        return longest

    def _within(
        self,
        source: core.IndexableSource,
        rows: core.Array | slice,
        indices: Int64s,
        global_indices: Callable[[int], Int64s],
        mixed_lengths: _Lengths | None = None,
    ) -> "BatchInfo":
        """Returns the `BatchInfo` that a wrapper passes to an inner source. The rows keep their seeds.

        Args:
            source: The inner source.
            rows: The rows of this batch that it provides.
            indices: The index of each of those rows in the inner source.
            global_indices: A function from a step to the inner source's indices in that global batch.
            mixed_lengths: The wrapper's `lengths`, if the wrapper mixes several sources.
        """
        inner = BatchInfo(
            self.step,
            indices,
            self._positions[rows],
            self.seed,
            global_indices,
            self._epochs,
            source,
            self._schedule,
        )
        inner._stream, inner._forks = self._stream, self._forks
        inner._mixed = self._mixed or (None if mixed_lengths is None else (mixed_lengths, self))
        return inner

    def __repr__(self) -> str:
        return f"BatchInfo(step={self.step}, indices={self.indices!r})"


class RowsInfo(BatchInfo):
    """The `info` in a `Map` or a scan, whose rows belong to no step. It has only `indices` and `spec`."""

    def __init__(self, source: core.IndexableSource, indices: Int64s) -> None:
        self._source, self.indices = source, indices

    def __getattr__(self, name: str) -> Any:
        if name not in ("step", "seed", "_epochs", "_global_indices", "_schedule"):
            raise AttributeError(name)
        raise core.ArgumentError(
            "A Map or a scan gives the same rows each time, so its function has no seeds, step or "
            "epochs. Put random steps, and whatever else needs these, in the Loader's transform."
        )

    def __repr__(self) -> str:
        return f"BatchInfo(indices={self.indices!r})"
