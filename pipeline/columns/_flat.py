"""Turns a batch into flat arrays of numbers, and reads rows back from those.

A leaf of each kind is these arrays, in this order:

    array     the leaf
    strings   row_splits, the bytes
    ragged    row_splits, then those of its values
    arrays    the shapes, row_splits, then those of all values in a row
    sparse    row_splits, the indices within each row, then those of its values
"""

import copy
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline import _native
from feedline.pipeline.columns._storable import as_batch
from feedline.pipeline.columns._stored_spec import StoredSpec
from feedline.pipeline.orders._order import Int64s


class Slot(NamedTuple):
    """One flat array.

    Attributes:
        name: The leaf's path and the array's role, as in "tokens.row_splits".
        dtype: Its dtype.
        shape: The shape of one item.
        splits: Whether it holds running totals. They start with a 0 that belongs to no row.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    splits: bool = False

    @property
    def item_size(self) -> int:
        """The bytes of one item."""
        return self.dtype.itemsize * math.prod(self.shape)


def slots(spec: Any) -> Iterator[Slot]:
    """Yields the arrays that a batch of this spec becomes."""
    for name, leaf in nest.flatten(spec, separator="."):
        yield from _slots(leaf, name) if leaf else ()


def _slots(spec: StoredSpec, name: str = "") -> Iterator[Slot]:
    dot, int64 = f"{name}." if name else "", np.dtype("<i8")
    if spec.kind == "array":
        yield Slot(name or "values", spec.dtype, spec.outer_shape)
        return
    if spec.kind == "arrays":
        yield Slot(f"{dot}shapes", int64, (spec.item_rank,))
    yield Slot(f"{dot}row_splits", int64, splits=True)
    if spec.kind == "sparse":
        yield Slot(f"{dot}indices", int64, (len(spec.shape),))
    if spec.kind == "strings":
        yield Slot(f"{dot}bytes", np.dtype(np.uint8))
    else:
        yield from _slots(spec.values, f"{dot}values")


def flattened(batch: core.Batch, spec: Any) -> Iterator[core.Array]:
    """Yields an array for each slot of `spec`, which is the batch's own or a wider one."""
    each = nest.map_paths(lambda _, own, leaf: _flattened(leaf, own) if own else [], spec, batch)
    return itertools.chain(*nest.leaves(each))


def _flattened(batch: Any, spec: StoredSpec) -> Iterator[core.Array]:
    if not len(batch):
        yield from (np.zeros((int(slot.splits), *slot.shape), slot.dtype) for slot in _slots(spec))
    elif spec.kind == "array":
        yield np.ascontiguousarray(batch, spec.dtype)
    elif spec.kind == "strings":
        strings = batch if isinstance(batch, core.Strings) else core.Strings.of(batch.flat)
        yield strings.offsets - strings.offsets[0]
        yield strings.data[strings.offsets[0] : strings.offsets[-1]]
    elif spec.kind == "ragged":
        rows = batches.uniform_rows(batch)
        yield np.ascontiguousarray(rows.row_splits)
        yield from _flattened(rows.values, spec.values)
    elif spec.kind == "arrays":
        arrays = [*batch.flat] if batches.holds_arrays(batch) else [*batch]
        shapes = [x.shape if x.ndim == spec.item_rank else (0,) * spec.item_rank for x in arrays]
        yield np.array(shapes, np.int64).reshape(len(arrays), spec.item_rank)
        yield core.splits_of([x.size for x in arrays])
        values = [x.ravel() for x in arrays if x.size]
        yield from _flattened(as_batch(np.concatenate(values)) if values else (), spec.values)
    else:
        by_row = core.SparseRows(batch)[np.arange(len(batch))]
        yield core.splits_of(np.bincount(by_row.indices[:, 0], minlength=len(batch)))
        yield np.ascontiguousarray(by_row.indices[:, 1:])
        yield from _flattened(by_row.values, spec.values)


class Column:
    """The stored rows of one leaf.

    Args:
        spec: The leaf's spec.
        arrays: Yields its flat arrays, in order.
        cold: Whether they map files that are too large to stay in memory.

    Attributes:
        values: An array, or the column of a leaf's values.
        native: The arguments with which native code takes its rows, or None if it cannot.
    """

    def __init__(self, spec: StoredSpec, arrays: Iterator[core.Array], cold: bool) -> None:
        self.spec, self.cold = spec, cold
        self.kind, self._shape = kind, shape = spec.kind, spec.outer_shape
        self._objects = kind == "strings"
        self._shapes = Column(_NUMBERS, arrays, cold) if kind == "arrays" else None
        self._splits = np.zeros(0, np.int64) if kind == "array" else next(arrays)
        self._indices = Column(_NUMBERS, arrays, cold) if kind == "sparse" else None
        self.values: Any = (
            next(arrays)
            if kind == "array"
            else Column(_NUMBERS if kind == "strings" else spec.values, arrays, cold)
        )
        self._per_row = 1 if kind in ("array", "sparse") else math.prod(shape)
        self.native = None if cold else self._native_arguments()

    def _native_arguments(self) -> Any:
        if self.kind == "array":
            return self.values, None, False
        flat = (
            self.kind in ("ragged", "strings") and not self._shape and self.values.kind == "array"
        )
        return (self.values.values, self._splits, self._objects) if flat else None

    @functools.cached_property
    def without_objects(self) -> "Column":
        """The same column, which reads strings as `Strings`, and not as `bytes` objects."""
        other = copy.copy(self)
        other._objects, other.native = False, self.native and (*self.native[:2], False)
        if self.kind != "array":
            other.values = self.values.without_objects
        return other

    def holds(self, rows: int) -> bool:
        """Whether the arrays' sizes agree with each other, and with that many rows."""
        if self.kind == "array":
            return len(self.values) == rows
        items, splits = rows * self._per_row, self._splits
        return (
            len(splits) == items + 1
            and splits[0] == 0
            and self.values.holds(int(splits[-1]))
            and (self._shapes is None or self._shapes.holds(items))
            and (self._indices is None or self._indices.holds(int(splits[-1])))
        )

    def runs(self, rows: Int64s) -> tuple[Int64s, Int64s]:
        """Returns where the values of each of these rows start, and how many there are."""
        starts = self._splits[rows]
        return starts, self._splits[rows + 1] - starts

    def take(self, rows: Int64s) -> Any:
        """Returns these rows as a leaf."""
        if self.native:
            return self.as_leaf(*_native.take_columns((self.native,), rows))
        if self.kind == "array":
            return self.take_runs(rows, np.ones_like(rows))
        items = rows
        if self._per_row != 1:
            items = (rows[:, None] * self._per_row + np.arange(self._per_row)).ravel()
        starts, counts = self.runs(items)
        values, splits = self.values.take_runs(starts, counts), core.splits_of(counts)
        if self.kind == "ragged":
            return core.Ragged.unchecked(values, splits)
        if self._indices is not None:
            within = self._indices.take_runs(starts, counts)
            indices = np.column_stack([np.repeat(np.arange(len(rows)), counts), within])
            return core.Sparse(indices, values, (len(rows), *self._shape))
        if self._shapes is None:
            strings = core.Strings.unchecked(values, splits, (len(rows), *self._shape))
            return np.asarray(strings) if self._objects else strings
        bounds = itertools.pairwise(splits.tolist())
        shaped = zip(bounds, self._shapes.take(items).tolist(), strict=True)
        objects = [values[start:stop].reshape(shape) for (start, stop), shape in shaped]
        return core.object_array(objects).reshape(len(rows), *self._shape)

    def as_leaf(self, taken: Any) -> Any:
        """Converts a result of `_native.take_columns` to a leaf."""
        if type(taken) is not tuple:
            return taken
        return (core.Strings if self.kind == "strings" else core.Ragged).unchecked(*taken)

    def take_runs(self, starts: Int64s, counts: Int64s) -> Any:
        """Returns these runs of rows, end to end."""
        if self.kind != "array":
            return self.take(core.places_of(starts, counts))
        splits = core.splits_of(counts)
        out = np.empty((splits[-1], *self.values.shape[1:]), self.values.dtype)
        _native.copy_runs(self.values, starts, counts, out, splits[:-1], self.cold)
        return out


_NUMBERS = StoredSpec(np.int64)
"""The spec for a `Column` of any one array, whose own dtype and shape are what count."""


def columns_of(spec: Any, arrays: Iterator[core.Array], *, cold: bool = False) -> Any:
    """Returns a nest like the batch's, of columns over these arrays."""
    return nest.map_present(lambda leaf: Column(leaf, arrays, cold), spec)


def take_rows(array: core.Array, rows: Int64s) -> core.Array:
    """Returns these rows, in the memory of a freed batch if there is one.

    The array must be contiguous and hold no Python objects, and no row may be negative.
    """
    taken: core.Array = _native.take_columns(((array, None, False),), rows)[0]
    return taken


def take(columns: Any, rows: Int64s) -> core.Batch:
    """Returns these rows of a nest of columns."""
    natives = tuple([each.native for each in nest.leaves(columns) if each and each.native])
    # One call for all of them releases the GIL once, so that threads do not wait on each other.
    taken = iter(_native.take_columns(natives, rows))
    return nest.map_leaves(
        lambda c: c and (c.as_leaf(next(taken)) if c.native else c.take(rows)), columns
    )
