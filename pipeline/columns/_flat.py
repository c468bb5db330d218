"""Turns a batch into flat arrays of numbers, and reads rows back from those.

A leaf of each kind is these arrays, in this order:

    array     the leaf
    strings   row_splits, the bytes
    ragged    row_splits, then those of its values
    arrays    the shapes, row_splits, then those of all values in a row
    sparse    row_splits, the indices within each row, then those of its values
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline import _native
from feedline.pipeline.columns._forms import Form, as_batch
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


def slots(form: Form, name: str = "") -> Iterator[Slot]:
    """Yields the arrays that a batch of this form becomes."""
    dot, int64 = f"{name}." if name else "", np.dtype("<i8")
    if form.kind in ("dict", "tuple"):
        for key, inner in zip(form.keys or itertools.count(), form.inner, strict=False):
            yield from slots(inner, f"{dot}{key}")
    elif form.kind == "array":
        yield Slot(name or "values", np.dtype(form.dtype), form.shape)
    elif form.kind != "none":
        if form.kind == "arrays":
            yield Slot(f"{dot}shapes", int64, (form.rank,))
        yield Slot(f"{dot}row_splits", int64, splits=True)
        if form.kind == "sparse":
            yield Slot(f"{dot}indices", int64, (len(form.shape),))
        if form.kind == "strings":
            yield Slot(f"{dot}bytes", np.dtype(np.uint8))
        else:
            yield from slots(form.inner[0], f"{dot}values")


def flattened(batch: core.Batch, form: Form) -> Iterator[core.Array]:
    """Yields an array for each slot of `form`, which is the batch's own or a wider one."""
    if form.kind in ("dict", "tuple"):
        for key, inner in zip(form.keys or itertools.count(), form.inner, strict=False):
            yield from flattened(batch[key], inner)
    elif form.kind == "none":
        return
    elif not len(batch):
        yield from (np.zeros((int(slot.splits), *slot.shape), slot.dtype) for slot in slots(form))
    elif form.kind == "array":
        yield np.ascontiguousarray(batch, form.dtype)
    elif form.kind == "strings":
        strings = batch if isinstance(batch, core.Strings) else core.Strings.of(batch.flat)
        yield strings.offsets - strings.offsets[0]
        yield strings.data[strings.offsets[0] : strings.offsets[-1]]
    elif form.kind == "ragged":
        rows = batches.uniform_rows(batch)
        yield np.ascontiguousarray(rows.row_splits)
        yield from flattened(rows.values, form.inner[0])
    elif form.kind == "arrays":
        arrays = [*batch.flat] if batches.holds_arrays(batch) else [*batch]
        shapes = [x.shape if x.ndim == form.rank else (0,) * form.rank for x in arrays]
        yield np.array(shapes, np.int64).reshape(len(arrays), form.rank)
        yield core.splits_of([x.size for x in arrays])
        values = [x.ravel() for x in arrays if x.size]
        yield from flattened(as_batch(np.concatenate(values)) if values else (), form.inner[0])
    else:
        by_row = core.SparseRows(batch)[np.arange(len(batch))]
        yield core.splits_of(np.bincount(by_row.indices[:, 0], minlength=len(batch)))
        yield np.ascontiguousarray(by_row.indices[:, 1:])
        yield from flattened(as_batch(by_row.values), form.inner[0])


class Column:
    """The stored rows of one leaf.

    Args:
        form: The leaf's form.
        arrays: Yields its flat arrays, in order.
        cold: Whether they map files that are too large to stay in memory.
        string_objects: Whether strings are read as `bytes` objects, and not as `Strings`.

    Attributes:
        values: An array, or the column of a leaf's values.
        native: The arguments with which native code takes its rows, or None if it cannot.
    """

    def __init__(
        self, form: Form, arrays: Iterator[core.Array], cold: bool, string_objects: bool = True
    ) -> None:
        self.form, self.cold = form, cold
        self._objects = form.kind == "strings" and string_objects
        self._shapes = Column(_INTEGERS, arrays, cold) if form.kind == "arrays" else None
        self._splits = np.zeros(0, np.int64) if form.kind == "array" else next(arrays)
        self._indices = Column(_INTEGERS, arrays, cold) if form.kind == "sparse" else None
        self.values: Any = (
            next(arrays)
            if form.kind == "array"
            else Column(form.inner[0] if form.inner else _INTEGERS, arrays, cold, string_objects)
        )
        self._per_row = 1 if form.kind in ("array", "sparse") else math.prod(form.shape)
        self.native = None if cold else self._native_arguments()

    def _native_arguments(self) -> Any:
        kind = self.form.kind
        if kind == "array":
            return self.values, None, False
        flat = (
            kind in ("ragged", "strings")
            and not self.form.shape
            and self.values.form.kind == "array"
        )
        return (self.values.values, self._splits, self._objects) if flat else None

    def holds(self, rows: int) -> bool:
        """Whether the arrays' sizes agree with each other, and with that many rows."""
        if self.form.kind == "array":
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
        form = self.form
        if self.native:
            return self.as_leaf(*_native.take_columns((self.native,), rows))
        if form.kind == "array":
            return self.take_runs(rows, np.ones_like(rows))
        items = rows
        if self._per_row != 1:
            items = (rows[:, None] * self._per_row + np.arange(self._per_row)).ravel()
        starts, counts = self.runs(items)
        values, splits = self.values.take_runs(starts, counts), core.splits_of(counts)
        if form.kind == "ragged":
            return core.Ragged.unchecked(values, splits)
        if self._indices is not None:
            within = self._indices.take_runs(starts, counts)
            indices = np.column_stack([np.repeat(np.arange(len(rows)), counts), within])
            return core.Sparse(indices, values, (len(rows), *form.shape))
        if self._shapes is None:
            strings = core.Strings.unchecked(values, splits, (len(rows), *form.shape))
            return np.asarray(strings) if self._objects else strings
        bounds = itertools.pairwise(splits.tolist())
        shaped = zip(bounds, self._shapes.take(items).tolist(), strict=True)
        objects = [values[start:stop].reshape(shape) for (start, stop), shape in shaped]
        return core.object_array(objects).reshape(len(rows), *form.shape)

    def as_leaf(self, taken: Any) -> Any:
        """Converts a result of `_native.take_columns` to a leaf."""
        if type(taken) is not tuple:
            return taken
        return (core.Strings if self.form.kind == "strings" else core.Ragged).unchecked(*taken)

    def take_runs(self, starts: Int64s, counts: Int64s) -> Any:
        """Returns these runs of rows, end to end."""
        if self.form.kind != "array":
            return self.take(core.places_of(starts, counts))
        splits = core.splits_of(counts)
        out = np.empty((splits[-1], *self.values.shape[1:]), self.values.dtype)
        self.copy_runs(starts, counts, out, splits[:-1])
        return out

    def copy_runs(self, starts: Int64s, counts: Int64s, out: core.Array, targets: Int64s) -> None:
        """Copies runs of an array's rows to these rows of `out`."""
        _native.copy_runs(self.values, starts, counts, out, targets, self.cold)


_INTEGERS = Form("array")


def columns_of(
    form: Form, arrays: Iterator[core.Array], *, cold: bool = False, string_objects: bool = True
) -> Any:
    """Returns a nest like the batch's, of columns over these arrays."""
    if form.kind in ("dict", "tuple"):
        inner = [
            columns_of(each, arrays, cold=cold, string_objects=string_objects)
            for each in form.inner
        ]
        return dict(zip(form.keys, inner, strict=True)) if form.kind == "dict" else tuple(inner)
    return None if form.kind == "none" else Column(form, arrays, cold, string_objects)


def take_rows(array: core.Array, rows: Int64s) -> core.Array:
    """Returns these rows, in the memory of a freed batch if there is one.

    The array must be contiguous and hold no Python objects, and no row may be negative.
    """
    taken: core.Array = _native.take_columns(((array, None, False),), rows)[0]
    return taken


def take(columns: Any, rows: Int64s) -> core.Batch:
    """Returns these rows of a nest of columns."""
    every: list[Any] = []
    nest.map_leaves(every.append, columns)
    natives = tuple([column.native for column in every if column and column.native])
    # One call for all of them releases the GIL once, so that threads do not wait on each other.
    taken = iter(_native.take_columns(natives, rows))
    return nest.map_leaves(
        lambda c: c and (c.as_leaf(next(taken)) if c.native else c.take(rows)), columns
    )
