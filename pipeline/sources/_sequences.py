"""The sequences in a source's rows, as `Packed` reads them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Sequences:
    """Reads the leaves whose rows are sequences of numbers.

    Where the source only picks rows of stored columns or of arrays, nothing is copied. So a piece of a long
    document costs no more than a short one.
    """

    def __init__(self, source: core.IndexableSource) -> None:
        self._source = source

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self._source}

    @functools.cached_property
    def _stored(self) -> tuple[list[Wrapper], dict[str, Any]] | None:
        """The wrappers that pick rows, and the whole of each leaf below them, if it can be had."""
        pickers: list[Wrapper] = []
        inner: Any = self._source
        while isinstance(inner, Wrapper) and not overrides(inner, "read", "routes", "finish"):
            pickers.append(inner)
            inner = inner.parts[0]
        if type(inner).read is Columns.read:
            return pickers, dict(nest.flatten(inner.columns))
        offered = getattr(getattr(type(inner), "_all_rows", None), "fget", None)  # By ArraySource.
        arrays = inner._all_rows if is_feedlines(offered) else None
        leaves = dict(nest.flatten(arrays))
        return (
            None if arrays is None or any(map(_needs_copy, leaves.values())) else (pickers, leaves)
        )

    def read(self, indices: Int64s) -> dict[str, Runs | None]:
        """Returns the runs of each leaf, or None for a leaf that is no such sequence."""
        if self._stored is None:
            # Several pieces of one document need only one copy of it.
            documents, rows = np.unique(indices, return_inverse=True)
            leaves = nest.flatten(self._source.read(documents))
            return {path: _runs_of(leaf, rows) for path, leaf in leaves}
        pickers, whole = self._stored
        for picker in pickers:
            indices = picker.locate(indices)
        return {path: _runs_of(leaf, indices) for path, leaf in whole.items()}

    def lengths(self, key: str, others: Sequence[str] | None, options: ScanOptions) -> Columns:
        """Returns a column of lengths for `key`, and for each of `others` or else each sequence."""
        measure = functools.partial(_lengths, key, others)
        source, recipe, cuts = self._source, (key, others), None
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


def required(leaves: dict[str, Runs | None], name: str) -> Runs:
    """Returns the runs of a leaf that must be a sequence."""
    if name not in leaves:
        raise core.UnknownNameError(
            f"The source has no leaf {name!r} to pack. {core.did_you_mean(name, leaves)}"
        )
    if (runs := leaves[name]) is None:
        raise core.ArgumentError(
            f"Packed needs a sequence of numbers in each row of {name!r}: a Ragged, or an array of "
            "two or more axes. Tokenize text first, with materialize."
        )
    return runs


def _lengths(
    key: str, others: Sequence[str] | None, leaves: dict[str, Runs | None], _: Int64s
) -> dict[str, core.Array]:
    own = required(leaves, key).counts
    if own.max(initial=0) >= 2**31:
        raise core.ArgumentError(f"A document can have at most 2³¹ - 1 tokens, not {own.max():,}.")
    found = {name: required(leaves, name) for name in (key, *(others or ()))}
    if others is None:
        found |= {name: runs for name, runs in leaves.items() if runs}
    return {name: runs.counts.astype(np.int32) for name, runs in found.items()}
