"""The information that a transform receives, and transforms that handle one example at a time."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s, Purpose

_Lengths: TypeAlias = Callable[[Int64s], core.Array]

_ROWS_PER_MEASUREMENT = 16


class BatchInfo:
    """Describes a batch to a transform or to a source's `read_step`. The Loader creates it.

    Attributes:
        step: The batch's step, counted from the start of the first pass.
        indices: The index of each row in the source.
        seed: The Loader's seed.
    """

    __slots__ = (
        "_epochs",
        "_global_indices",
        "_mixed",
        "_positions",
        "_stream",
        "indices",
        "seed",
        "step",
    )

    def __init__(
        self,
        step: int,
        indices: Int64s,
        positions: Int64s,
        seed: int,
        global_indices: Callable[[int], Int64s],
        epochs: Callable[[Int64s], Int64s] = np.zeros_like,
    ) -> None:
        self._epochs, self._stream = epochs, 0
        self._global_indices = global_indices
        self.step = step
        self.indices = indices
        self._positions = positions
        self.seed = seed
        # For one source of a mixture: the mixture's `lengths`, and the BatchInfo of its whole batch.
        self._mixed: tuple[_Lengths, BatchInfo] | None = None

    @property
    def seeds(self) -> Int64s:
        """A non-negative random seed for each row.

        It depends only on the Loader's seed and the row's position in the sequence of global batches, so
        it is the same after a resume and on any number of processes.
        """
        key = Purpose.ROW_SEEDS.key(self.seed)
        return _native.seeds(
            _native.derive_key(key, self._stream) if self._stream else key, self._positions
        )

    @property
    def epochs(self) -> Int64s:
        """The epoch of each row, from 0. In a `Mixture`, each source counts its own epochs."""
        return self._epochs(self._positions)

    def reseeded(self, stream: int) -> "BatchInfo":
        """Returns a copy with independent `seeds` for each value of `stream`. The Loader uses stream 0."""
        other = copy.copy(self)
        other._stream = stream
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

    def within(
        self,
        rows: core.Array | slice,
        indices: Int64s,
        global_indices: Callable[[int], Int64s],
        mixed_lengths: _Lengths | None = None,
    ) -> "BatchInfo":
        """Returns the `BatchInfo` that a wrapper passes to an inner source. The rows keep their seeds.

        Args:
            rows: The rows of this batch that the inner source provides.
            indices: The index of each of those rows in the inner source.
            global_indices: A function from a step to the inner source's indices in that global batch.
            mixed_lengths: The wrapper's `lengths`, if the wrapper mixes several sources.
        """
        inner = BatchInfo(
            self.step, indices, self._positions[rows], self.seed, global_indices, self._epochs
        )
        inner._stream = self._stream
        inner._mixed = self._mixed or (None if mixed_lengths is None else (mixed_lengths, self))
        return inner

    def __repr__(self) -> str:
        return f"BatchInfo(step={self.step}, indices={self.indices!r})"


Transform: TypeAlias = Callable[[core.Batch, BatchInfo], core.Batch]


def per_example(
    fn: Callable[[Any, "np.random.Generator"], Any],
    *,
    ragged: Collection[str] = (),
    objects: Collection[str] = (),
) -> Transform:
    """Returns a transform that calls `fn(example, rng)` on each row, and stacks the results.

    Results of the same shape become an array. Results that differ only in length become a `Ragged`, and
    any others become an object array. A leaf that `fn` returns untouched keeps its type. If a leaf's
    shape varies, name it in `ragged` or `objects`, so that it has the same type in every batch.

    Args:
        fn: Takes one example and a NumPy random generator, and returns the new example. The generator is
            seeded from `BatchInfo.seeds`, so its draws are the same after a resume and on any number of
            processes.
        ragged: The leaves that always become a `Ragged`. A nested leaf is named like `"steps/reward"`.
        objects: The leaves that always become an object array of arrays.
    """
    if not callable(fn):
        raise core.ArgumentTypeError(f"per_example takes a function (example, rng), not {fn!r}.")
    return _PerExample(
        fn, *({names} if isinstance(names, str) else set(names) for names in (ragged, objects))
    )


class _PerExample:
    def __init__(
        self, fn: Callable[[Any, "np.random.Generator"], Any], ragged: set[str], objects: set[str]
    ) -> None:
        self._fn, self._ragged, self._objects = fn, ragged, objects

    def __call__(self, batch: core.Batch, info: BatchInfo) -> core.Batch:
        seeds = info.seeds.tolist()
        examples = batches.unstack(batch, len(seeds))
        # The original leaves are recorded first, since `fn` may edit the dict that it gets.
        given = [[row for _, row in nest.flatten(example)] for example in examples]
        varying = {
            id(given[0][column]): (leaf, [rows[column] for rows in given])
            for column, (_, leaf) in enumerate(nest.flatten(batch))
            if isinstance(leaf, core.Ragged) or (batches.holds_arrays(leaf) and leaf.ndim == 1)
        }
        results = []
        for example, seed in zip(examples, seeds, strict=True):
            try:
                # PCG64 by name, because default_rng may move to another generator.
                results.append(self._fn(example, np.random.Generator(np.random.PCG64(seed))))
            except Exception as error:
                error.add_note(f"The example had the index {info.indices[len(results)]}.")
                raise

        def stack(path: str, rows: Sequence[Any]) -> Any:
            if path in self._objects:
                return core.object_array(rows)
            if path in self._ragged:
                return core.Ragged.from_row_lengths(batches.concatenate(rows), [*map(len, rows)])
            leaf, originals = varying.get(id(rows[0]), (None, []))
            if originals and all(a is b for a, b in zip(rows, originals, strict=True)):
                return leaf
            return batches.stack_leaf(path, rows)

        stacked = nest.zip_leaves(stack, results)
        paths = dict(nest.flatten(stacked))
        for name in (self._ragged | self._objects) - paths.keys():
            raise core.UnknownNameError(
                f"The results of per_example's function have no leaf {name!r}. "
                f"{core.did_you_mean(name, paths)}"
            )
        return stacked
