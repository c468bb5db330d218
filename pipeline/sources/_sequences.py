"""The sequences in a source's rows, as `Packed` reads them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.columns._flat import Column
from feedline.pipeline.columns._forms import Form
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._scan import ScanOptions, scan
from feedline.pipeline.sources._filter import Filter
from feedline.pipeline.sources._subset import Subset

_ROWS_PER_STEP = 1 << 16


class Runs(NamedTuple):
    """The start and the length of some rows' sequences within a column of numbers."""

    column: Column
    starts: Int64s
    counts: Int64s


class Sequences:
    """Reads the leaves whose rows are sequences of numbers.

    Where the source only picks rows of stored columns, nothing is copied. So a piece of a long
    document costs no more than a short one.
    """

    def __init__(self, source: core.IndexableSource) -> None:
        self._source = source
        self._pickers: list[Subset | Filter] = []
        inner: Any = source
        while type(inner) in (Subset, Filter):
            self._pickers.append(inner)
            inner = inner.parts[0]
        self._stored = inner if isinstance(inner, Columns) else None

    @functools.cached_property
    def _columns(self) -> dict[str, Column | None]:
        return dict(nest.flatten(self._stored.columns)) if self._stored is not None else {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def read(self, indices: Int64s) -> dict[str, Runs | None]:
        """Returns the runs of each leaf, or None for a leaf that is no such sequence."""
        if self._stored is None:
            return {path: _runs_of(leaf) for path, leaf in nest.flatten(self._source.read(indices))}
        for picker in self._pickers:
            indices = picker.locate(indices)
        return {path: _stored_runs(column, indices) for path, column in self._columns.items()}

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


def _runs_of(leaf: Any) -> Runs | None:
    if isinstance(leaf, np.ndarray) and leaf.ndim == 1 and batches.holds_arrays(leaf):
        alike = len({row.shape[1:] for row in leaf}) == 1
        leaf = (
            core.Ragged.from_row_lengths(batches.concatenate([*leaf]), [*map(len, leaf)])
            if alike
            else None
        )
    elif isinstance(leaf, list) and leaf:
        leaf = batches.stack_leaf("", leaf)
    if isinstance(leaf, np.ndarray) and leaf.ndim > 1:
        leaf = batches.uniform_rows(leaf)
    if (
        not isinstance(leaf, core.Ragged)
        or not isinstance(leaf.values, np.ndarray)
        or leaf.dtype.kind not in "biufc"
    ):
        return None
    return Runs(
        _column(np.ascontiguousarray(leaf.values)), leaf.row_splits[:-1], leaf.row_lengths()
    )


def _stored_runs(column: Column | None, rows: Int64s) -> Runs | None:
    if column and column.form.kind == "ragged" and column.values.form.kind == "array":
        return Runs(column.values, *column.runs(rows))
    if column and column.form.kind == "array" and column.form.shape:
        count, width, *rest = column.values.shape
        flat = _column(column.values.reshape(count * width, *rest), cold=column.cold)
        return Runs(flat, rows * width, np.full(len(rows), width))
    return None


def _column(values: core.Array, *, cold: bool = False) -> Column:
    return Column(Form("array"), iter([values]), cold)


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
