"""Operations on the rows of a batch, for every type of leaf."""

import itertools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core._errors import ArgumentError, ArgumentTypeError, NarrowingError
from feedline.core._leaves import Array, Ragged, Sparse, object_array
from feedline.core._strings import Strings

_BYTES_HEADER = sys.getsizeof(b"")


def check_rows(batch: Any, rows: int, origin: str) -> None:
    """Requires every leaf of `batch`, which `origin` returned, to have that many rows."""
    if type(batch) is dict and all(
        type(x) in (np.ndarray, Ragged, Strings) and x.shape[:1] == (rows,) for x in batch.values()
    ):
        return  # The usual case, at a fraction of the cost.
    if type(batch) is np.ndarray and batch.shape[:1] == (rows,):
        return
    for path, leaf in nest.flatten(batch):
        try:
            found = None if isinstance(leaf, bytes | str) else len(leaf)
        except TypeError:
            found = None
        if found != rows:
            what = f"{found} rows" if found is not None else f"a single {type(leaf).__name__}"
            raise ArgumentError(
                f"{origin} must return {rows} rows in every leaf, "
                f"but {repr(path) if path else 'the batch'} is {what}."
            )


def is_plain(batch: Any) -> bool:
    """Whether a batch holds only NumPy arrays and Ragged, and so needs no conversion."""
    if type(batch) is dict:
        batch = batch.values()
    elif not isinstance(batch, tuple):
        return type(batch) is np.ndarray or type(batch) is Ragged
    for item in batch:  # noqa: SIM110 - this runs for every batch, and all() takes twice as long
        if type(item) is not np.ndarray and not is_plain(item):
            return False
    return True


def holds_arrays(leaf: Any) -> bool:
    """Whether this is an object array of arrays, as images of varying size are."""
    is_objects = type(leaf) is np.ndarray and leaf.dtype.kind == "O" and leaf.size > 0
    return is_objects and isinstance(leaf.flat[0], np.ndarray)


def lengths(batch: Any) -> Array | None:
    """Returns the length of each row's longest sequence, or None if no leaf is Ragged."""
    each = [leaf.row_lengths() for _, leaf in nest.flatten(batch) if isinstance(leaf, Ragged)]
    return np.max(each, axis=0) if each else None


def parts_of(leaf: Any) -> list[Any]:
    """Takes a leaf apart: the `row_splits` of each Ragged level or a Sparse's `indices`, then the values.

    >>> parts_of(Ragged([7, 8, 9], [0, 1, 3]))
    [array([0, 1, 3]), array([7, 8, 9])]
    """
    if isinstance(leaf, Ragged):
        return [leaf.row_splits, *parts_of(leaf.values)]
    return [leaf.indices, leaf.values] if isinstance(leaf, Sparse) else [leaf]


def with_parts(leaf: Any, parts: Sequence[Any]) -> Any:
    """Puts a leaf of the same type together from other parts, which undoes `parts_of`."""
    if isinstance(leaf, Ragged):
        return Ragged.unchecked(with_parts(leaf.values, parts[1:]), parts[0])
    return Sparse(parts[0], parts[1], leaf.shape) if isinstance(leaf, Sparse) else parts[0]


def values_of(leaf: Any) -> Any:
    """Returns the innermost values of a Ragged or a Sparse, and any other leaf unchanged."""
    return parts_of(leaf)[-1]


def map_values(function: Callable[[Any], Any], leaf: Any) -> Any:
    """Returns a leaf with the same rows, whose values are `function(values_of(leaf))`."""
    if type(leaf) is np.ndarray:
        return function(leaf)  # The usual case, at a fraction of the cost.
    *places, values = parts_of(leaf)
    return with_parts(leaf, [*places, function(values)])


def in_place_of(leaf: Any, values: Any) -> Any:
    """Returns a leaf in which each innermost value is replaced by the next row of `values`."""
    return map_values(lambda inner: with_axes(values, inner.shape), leaf)


def with_axes(rows: Any, shape: Sequence[int]) -> Any:
    """Returns a leaf whose first axis is unfolded into `shape`."""
    if not isinstance(rows, Ragged):
        return rows.reshape(*shape, *rows.shape[1:])
    for axis in range(len(shape) - 1, 0, -1):
        rows = Ragged.unchecked(rows, np.arange(math.prod(shape[:axis]) + 1) * shape[axis])
    return rows


def copy_leaf(leaf: Any) -> Any:
    """Returns a leaf that shares no memory with this one."""
    if type(leaf) is np.ndarray and leaf.dtype.kind != "O":
        return leaf.copy()  # The usual case, at a fraction of the cost.
    if holds_arrays(leaf):
        return object_array([item.copy() for item in leaf.flat]).reshape(leaf.shape)
    if len(parts := parts_of(leaf)) > 1:
        return with_parts(leaf, [*map(copy_leaf, parts)])
    return None if leaf is None else leaf.copy()


def unsparse(leaf: Any) -> Any:
    """Returns a Sparse leaf as a dense array, and any other leaf unchanged."""
    return leaf.to_dense() if isinstance(leaf, Sparse) else leaf


def is_text(leaf: Any) -> bool:
    """Whether a leaf holds strings or other objects, which stay on the host."""
    return leaf.dtype.kind in "OSUT"


def without_strings(batch: Any) -> Any:
    """Returns a batch without its string leaves. In a named tuple they become None."""
    if _holds_strings(batch):
        raise ArgumentError("strings=False would leave nothing: the batch is only strings.")
    if isinstance(batch, dict):
        return {k: without_strings(v) for k, v in batch.items() if not _holds_strings(v)}
    if hasattr(batch, "_make"):
        return batch._make(None if _holds_strings(v) else without_strings(v) for v in batch)
    if isinstance(batch, tuple):
        return tuple(without_strings(v) for v in batch if not _holds_strings(v))
    return batch


def _holds_strings(part: Any) -> bool:
    """Whether this is a leaf of strings, or a nest of nothing else."""
    if isinstance(part, dict | tuple):
        return bool(part) and all(map(_holds_strings, nest.leaves(part)))
    return part is not None and is_text(part) and not holds_arrays(values_of(part))


def rows_of(batch: Any) -> int:
    """Returns the number of rows in a batch."""
    return next(len(leaf) for _, leaf in nest.flatten(batch) if leaf is not None)


def size_in_bytes(batch: Any) -> int:
    """Returns about how much memory a batch takes."""
    return sum(map(_leaf_bytes, nest.leaves(batch)))


def _leaf_bytes(leaf: Any) -> int:
    leaf = values_of(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "O":
        return sum(
            len(x) + _BYTES_HEADER if type(x) is bytes else _leaf_bytes(x) for x in leaf.flat
        )
    return int(getattr(leaf, "nbytes", 0)) or sys.getsizeof(leaf)


def take(batch: Any, rows: int | slice | Array) -> Any:
    """Returns one example for an integer, and a batch for a slice or indices."""
    return nest.map_leaves(operator.itemgetter(rows), batch)


def split(batch: Any, sizes: Sequence[int]) -> list[Any]:
    """Splits a batch into consecutive batches of the given sizes, which are disjoint views of it."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [slice(start, end) for start, end in bounds]
    return _transpose(nest.map_leaves(lambda leaf: [leaf[p] for p in parts], batch), len(parts))


def unstack(batch: Any, rows: int) -> list[Any]:
    """Returns the examples of a batch of that many rows."""
    return _transpose(nest.map_leaves(list, batch), rows)


def _transpose(lists: Any, count: int) -> list[Any]:
    """Turns a nest of lists into a list of nests."""
    if isinstance(lists, list):
        return lists
    if not lists:
        return [type(lists)() for _ in range(count)]
    if isinstance(lists, dict):
        columns = [_transpose(value, count) for value in lists.values()]
        return [dict(zip(lists, row, strict=False)) for row in zip(*columns, strict=True)]
    make = getattr(type(lists), "_make", tuple)
    return list(map(make, zip(*(_transpose(v, count) for v in lists), strict=True)))


def stack(examples: Sequence[Any]) -> Any:
    """Returns one or more examples as a batch."""
    return nest.zip_leaves(stack_leaf, examples)


def stack_leaf(path: str, rows: Sequence[Any]) -> Any:
    """Returns one leaf of a batch from its rows.

    Rows of one shape give an array, rows that differ in their first axis alone give a Ragged,
    and others give an object array of arrays.
    """
    first = rows[0]
    if isinstance(first, bytes | str):
        return object_array([row.encode() if isinstance(row, str) else row for row in rows])
    if isinstance(first, Sparse):
        return _concatenate_leaf(path, [_as_one_row(row) for row in rows])
    if not isinstance(first, Ragged):
        rows = in_one_dtype(path, [_as_dense_row(path, row) for row in rows])
        if len({row.shape for row in rows}) == 1:
            return np.stack(rows)
        if len({(row.ndim, row.shape[1:]) for row in rows}) > 1:
            return object_array(rows)
    return Ragged.from_row_lengths(_concatenate_leaf(path, rows), [len(row) for row in rows])


def in_one_dtype(path: str, rows: list[Array]) -> list[Array]:
    """Returns numeric rows in a dtype that holds them all. NumPy's own choice may round large integers."""
    if len({row.dtype for row in rows}) == 1:
        return rows
    dtypes = {row.dtype for row in rows if row.size}  # An empty list becomes a float array.
    if not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return rows
    choices = [np.result_type(*dtypes)]
    integers = [row for row in rows if row.dtype.kind in "iu" and row.size]
    if choices[0].kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
        choices = [np.dtype(np.int64), np.dtype(np.uint64)]
    for dtype in choices:
        # Python compares an int with a float exactly.
        if all(row.astype(dtype).tolist() == row.tolist() for row in integers):
            return [row.astype(dtype) for row in rows]
    raise NarrowingError(
        f"No dtype holds both {max(int(row.max()) for row in integers)} and the other numbers"
        f"{f' of {path!r}' if path else ''} exactly. Convert them all to the dtype that you want."
    )


def _as_dense_row(path: str, row: Any) -> Array:
    if row is None:
        raise ArgumentTypeError(f"An example has None at {path!r}, which no array can hold.")
    array = np.asarray(row)
    if array.dtype.kind not in "SU":
        return array
    strings = np.array(row, object)
    encoded = [text.encode() if isinstance(text, str) else text for text in strings.flat]
    return object_array(encoded).reshape(strings.shape)


def _as_one_row(row: Sparse) -> Sparse:
    return Sparse(np.insert(row.indices, 0, 0, axis=1), row.values, (1, *row.shape))


def as_one_array(row: Any, shape: Sequence[int | None], dtype: np.dtype[Any]) -> Any:
    """Returns a sequence of arrays as one array like `shape`, or as it is if their shapes differ."""
    if isinstance(row, np.ndarray) and row.ndim == len(shape):
        return row
    if not len(row):
        return np.zeros([0, *(size or 0 for size in shape[1:])], dtype)
    steps = list(row)
    return np.stack(steps) if len({step.shape for step in steps}) == 1 else row


def uniform_rows(leaf: Any) -> Any:
    """Returns a dense array as a Ragged with rows of equal length, and any other leaf unchanged."""
    if not isinstance(leaf, np.ndarray | Strings):
        return leaf
    rows, length, *rest = leaf.shape
    return Ragged.unchecked(leaf.reshape(rows * length, *rest), np.arange(rows + 1) * length)


def concatenate(batches: Sequence[Any]) -> Any:
    """Returns the rows of one or more batches as a single batch."""
    return nest.zip_leaves(_concatenate_leaf, batches)


def _concatenate_leaf(path: str, leaves: Sequence[Any]) -> Any:
    dense = all(type(leaf) is np.ndarray for leaf in leaves)
    if dense and len({(leaf.dtype, leaf.shape[1:]) for leaf in leaves}) == 1:
        return np.concatenate(leaves)  # The usual case, at a fraction of the cost.
    if any(map(_lists_sequences, leaves)):
        return stack_leaf(path, [row for leaf in leaves for row in leaf])
    if all(isinstance(leaf, Ragged) for leaf in leaves):
        lengths = np.concatenate([leaf.row_lengths() for leaf in leaves])
        values = _concatenate_leaf(path, [leaf.values for leaf in leaves])
        return Ragged.from_row_lengths(values, lengths)
    if all(isinstance(leaf, Sparse) for leaf in leaves):
        indices = np.concatenate([leaf.indices for leaf in leaves])
        starts = np.cumsum([0, *map(len, leaves)])
        indices[:, 0] += np.repeat(starts[:-1], [len(leaf.values) for leaf in leaves])
        shape = (starts[-1], *np.max([leaf.shape for leaf in leaves], axis=0)[1:])
        return Sparse(indices, np.concatenate([leaf.values for leaf in leaves]), shape)
    kinds = {(isinstance(leaf, Ragged | Sparse), np.shape(leaf)[1:]) for leaf in leaves}
    if len(kinds) > 1:
        shapes = " and ".join(sorted(str(shape) for _, shape in kinds))
        raise ArgumentError(f"Cannot join {path!r}: its rows have the shapes {shapes}.")
    if all(isinstance(leaf, Strings) for leaf in leaves):
        return Strings.concatenate(leaves)
    # An empty list becomes a float array, which must not decide the dtype.
    filled = [np.asarray(leaf) for leaf in leaves if len(leaf)] or leaves
    if len(dtypes := {leaf.dtype.name for leaf in filled if leaf.dtype.kind not in "SU"}) > 1:
        raise ArgumentError(
            f"Cannot join {path!r}: it has the dtypes {' and '.join(sorted(dtypes))}."
        )
    return np.concatenate(filled)


def _lists_sequences(leaf: Any) -> bool:
    """Whether a user's function has given a leaf as a list of sequences, as tokenizers do."""
    return isinstance(leaf, list) and bool(leaf) and isinstance(leaf[0], list | np.ndarray)


def spread(batch: Any, mask: Array) -> Any:
    """Returns a batch with the rows of `batch` where `mask` is true, and zero rows elsewhere.

    A zero row is 0 in a numeric array, b"" among strings, and empty in any other leaf.
    """
    return nest.map_leaves(lambda leaf: _spread_leaf(leaf, mask), batch)


def _spread_leaf(leaf: Any, mask: Array) -> Any:
    if _lists_sequences(leaf):
        leaf = stack_leaf("", leaf)
    if isinstance(leaf, Ragged):
        return Ragged.from_row_lengths(leaf.values, _spread_leaf(leaf.row_lengths(), mask))
    if isinstance(leaf, Sparse):
        indices = leaf.indices.copy()
        indices[:, 0] = np.flatnonzero(mask)[indices[:, 0]]
        return Sparse(indices, leaf.values, (len(mask), *leaf.shape[1:]))
    if isinstance(leaf, Strings):
        sizes = _spread_leaf(np.diff(leaf.offsets).reshape(leaf.shape), mask)
        offsets = np.cumsum(np.concatenate([leaf.offsets[:1], sizes.ravel()]))
        return Strings.unchecked(leaf.data, offsets, sizes.shape)
    array = np.asarray(leaf)
    result = np.zeros((len(mask), *array.shape[1:]), array.dtype)
    if array.dtype == object:
        result.fill(_zero_like(array.flat[0] if array.size else b""))
    result[mask] = array
    return result


def _zero_like(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        # An image keeps its channels, so that code which reads them still works.
        kept = item.shape[-1:] if item.ndim > 1 else ()
        return np.zeros((0,) * (item.ndim - len(kept)) + kept, item.dtype)
    return "" if isinstance(item, str) else b""


def full(shape: Sequence[int], value: Any, dtype: np.dtype[Any]) -> Array:
    """Returns an array filled with `value`, which must fit the dtype. For strings, 0 means b""."""
    value = value.encode() if isinstance(value, str) else value
    if dtype.kind == "O" and not isinstance(value, bytes) and np.array_equal(value, 0):
        value = b""
    given = np.asarray(value)
    fits = (given.dtype.kind in "OS") == (dtype.kind in "OS")
    if fits and dtype.kind in "biu":
        with np.errstate(invalid="ignore"):
            fits = np.array_equal(given.astype(dtype), given)
    if not fits:
        raise ArgumentError(f"The value {given.tolist()!r} does not fit the dtype {dtype}.")
    return np.full(shape, np.array(value, dtype), dtype)
