"""The sequences in a source's rows, as `Packed` reads them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline._code import is_feedlines
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.columns._flat import Column
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan
from feedline.pipeline.sources._wrapper import Wrapper, overrides

_ROWS_PER_STEP = 1 << 16


class Runs(NamedTuple):
    """The start and the length of some rows' sequences within an array, which may be `cold` on a disk."""

    values: core.Array
    starts: Int64s
    counts: Int64s
    cold: bool = False


class Share(NamedTuple):
    """Some of the rows that were asked for, which lie in the same arrays.

    Attributes:
        places: Which of the rows they are.
        leaves: The leaves that hold them, by path.
        rows: Where they are in those leaves.
    """

    places: Any
    leaves: dict[str, Any]
    rows: Int64s

    def runs(self, name: str) -> Runs:
        """Returns the runs of a leaf that must be a sequence."""
        if (runs := _runs_of(self._leaf(name), self.rows)) is None:
            raise core.ArgumentError(
                f"Packed needs a sequence of numbers in each row of {name!r}: a Ragged, or an array "
                "of two or more axes. Tokenize text first, with materialize."
            )
        return runs

    def values(self, name: str) -> Any:
        """Returns a copy of these rows of any leaf."""
        leaf = self._leaf(name)
        if isinstance(leaf, Column):
            return leaf.take(self.rows)
        return (batches.stack_leaf(name, leaf) if isinstance(leaf, list) else leaf)[self.rows]

    def _leaf(self, name: str) -> Any:
        if name not in self.leaves:
            raise core.UnknownNameError(
                f"The source has no leaf {name!r} to pack. {core.did_you_mean(name, self.leaves)}"
            )
        return self.leaves[name]


def gathered(shares: list[Share], parts: list[Any]) -> Any:
    """Returns one leaf of all the rows, in the order asked for, given a leaf for each share."""
    if len(parts) == 1:
        return parts[0]
    return batches.concatenate(parts)[np.argsort(np.concatenate([x.places for x in shares]))]


class Sequences:
    """Reads the leaves whose rows are sequences of numbers.

    Where the source only picks or concatenates rows of stored columns, arrays or token files, nothing is
    copied. So a piece of a long document costs no more than a short one.
    """

    def __init__(self, source: core.IndexableSource) -> None:
        self._source = source

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self._source}

    @functools.cached_property
    def _stored(self) -> "dict[str, Any] | list[Sequences] | None":
        """The whole of each leaf, or the `Sequences` of a wrapper's sources, if they can be had."""
        source: Any = self._source
        if isinstance(source, Wrapper) and not overrides(source, "read", "join", "finish"):
            parts = [Sequences(part) for part in source.parts]
            return None if any(part._stored is None for part in parts) else parts
        if type(source).read is Columns.read:
            return dict(nest.flatten(source.columns))
        # ArraySource and TokenSource offer it. A leaf may be a function from rows to their `Runs`.
        offered = getattr(getattr(type(source), "_all_rows", None), "fget", None)
        arrays = source._all_rows if is_feedlines(offered) else None
        leaves = dict(nest.flatten(arrays))
        return None if arrays is None or any(map(_needs_copy, leaves.values())) else leaves

    def read(self, indices: Int64s) -> list[Share]:
        """Returns where these rows are, in at least one share."""
        if self._stored is None:
            # Several pieces of one document need only one copy of it.
            documents, rows = np.unique(indices, return_inverse=True)
            return [Share(slice(None), dict(nest.flatten(self._source.read(documents))), rows)]
        if isinstance(self._stored, dict):
            return [Share(slice(None), self._stored, indices)]
        routes, places = cast(Wrapper, self._source).routes(indices), np.arange(len(indices))
        return [
            share._replace(places=places[rows][share.places])
            for part, rows, inner in routes
            for share in self._stored[part].read(np.asarray(inner, np.int64))
        ]

    def lengths(
        self, key: str, others: Sequence[str] | None, left_out: Sequence[str], options: ScanOptions
    ) -> Columns:
        """Returns the lengths of `key`, and of `others` or else of each sequence that is not `left_out`."""
        measure = functools.partial(_lengths, key, others, left_out)
        source, recipe, cuts = self._source, (key, others, left_out), None
        if self._stored is not None:  # Only row splits are read, so large parts are cheap.
            cuts = [*range(0, max(len(source), 1), 16 * _ROWS_PER_STEP), len(source)]
            options = {"batch_size": _ROWS_PER_STEP}
        return scan(
            source, measure, action="Measuring", recipe=recipe, read=self.read, cuts=cuts, **options
        )


def _needs_copy(leaf: Any) -> bool:
    """Whether a leaf holds sequences of numbers that do not lie end to end."""
    values = batches.values_of(leaf)
    is_strided = isinstance(values, np.ndarray) and not values.flags.c_contiguous
    return batches.holds_arrays(leaf) or (is_strided and leaf.ndim > 1)


def _runs_of(leaf: Any, rows: Int64s) -> Runs | None:
    if callable(leaf):
        return Runs(*leaf(rows))
    if isinstance(leaf, Column):
        if leaf.kind == "ragged" and leaf.values.kind == "array":
            return Runs(leaf.values.values, *leaf.runs(rows), leaf.cold)
        is_dense = leaf.kind == "array" and leaf.spec.shape
        return _dense_runs(leaf.values, rows, cold=leaf.cold) if is_dense else None
    if batches.holds_arrays(leaf) and leaf.ndim == 1 and len({x.shape[1:] for x in leaf}) == 1:
        leaf = core.Ragged.from_row_lengths(batches.concatenate([*leaf]), [*map(len, leaf)])
    elif isinstance(leaf, list) and leaf:
        leaf = batches.stack_leaf("", leaf)
    values = leaf.values if (is_ragged := isinstance(leaf, core.Ragged)) else leaf
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufc" or leaf.ndim < 2:
        return None
    if not is_ragged:
        return _dense_runs(np.ascontiguousarray(values), rows)
    starts = leaf.row_splits[rows]
    return Runs(np.ascontiguousarray(values), starts, leaf.row_splits[rows + 1] - starts)


def _dense_runs(array: core.Array, rows: Int64s, *, cold: bool = False) -> Runs:
    count, width, *rest = array.shape
    return Runs(array.reshape(count * width, *rest), rows * width, np.full(len(rows), width), cold)


def _lengths(
    key: str, others: Sequence[str] | None, left_out: Sequence[str], shares: list[Share], _: Int64s
) -> dict[str, core.Array]:
    if others is None:
        _, leaves, rows = shares[0]
        others = [k for k, leaf in leaves.items() if k not in left_out and _runs_of(leaf, rows)]
    found = {k: gathered(shares, [x.runs(k).counts for x in shares]) for k in (key, *others)}
    if (most := found[key].max(initial=0)) >= 2**31:
        raise core.ArgumentError(f"A document can have at most 2³¹ - 1 tokens, not {most:,}.")
    return {name: counts.astype(np.int32) for name, counts in found.items()}
