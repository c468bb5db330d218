"""The leaves of a batch that are not plain arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from feedline.core._errors import ArgumentError, OutOfRangeError
from feedline.core._runs import places_of, splits_of
from feedline.core._strings import Strings

Array: TypeAlias = npt.NDArray[Any]
"""A NumPy array of any dtype."""

# Longer rows are copied as slices, since an index for each value would take more time and memory.
_LONG_ROW = 256


def object_array(items: Sequence[Any]) -> Array:
    """Returns a flat object array of the items. Unlike `np.array`, it never stacks items that are arrays."""
    return np.fromiter(items, object, len(items))


def _as_array(values: Any) -> Array:
    """Like `np.asarray`, except that strings stay objects, and so keep their trailing NULs."""
    array = np.asarray(values)
    if array.dtype.kind in "SU" and not isinstance(values, np.ndarray):
        return np.array(values, object)
    return array


class Ragged:
    """Rows of varying length: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    Indexing with an integer returns one row. A slice, an array of indices or a boolean mask returns
    a `Ragged`.

    Args:
        values: All rows, concatenated along their first axis.
        row_splits: The offset in `values` at which each row starts, followed by `len(values)`.

    Attributes:
        values: An array, a `Strings`, or another `Ragged` if a further axis varies too.
        row_splits: A non-decreasing int64 array that runs from 0 to `len(values)`.

    Examples:
        >>> rows = Ragged([1, 2, 3], [0, 2, 2, 3])
        >>> rows.to_list()
        [[1, 2], [], [3]]
        >>> rows.to_dense().tolist()
        [[1, 2], [0, 0], [3, 0]]
    """

    __slots__ = ("row_splits", "values")

    values: Any
    row_splits: npt.NDArray[np.int64]

    def __init__(self, values: npt.ArrayLike | Ragged, row_splits: npt.ArrayLike) -> None:
        self.values = values if isinstance(values, Ragged | Strings) else _as_array(values)
        splits = np.asarray(row_splits)
        if not (
            self.values.ndim
            and splits.ndim == 1
            and splits.dtype.kind in "iu"
            and splits.size
            and splits[0] == 0
            and splits[-1] == len(self.values)
            and (splits[:-1] <= splits[1:]).all()
        ):
            raise ArgumentError(
                "row_splits must be non-decreasing integers that run from 0 to the number of "
                f"values. They are {splits}, and the values have shape {self.values.shape}."
            )
        self.row_splits = splits.astype(np.int64, copy=False)

    @classmethod
    def unchecked(
        cls, values: Array | Ragged | Strings, row_splits: npt.NDArray[np.int64]
    ) -> Ragged:
        """Builds a `Ragged` without validating or converting the arguments, which takes constant time."""
        ragged = cls.__new__(cls)
        ragged.values = values
        ragged.row_splits = row_splits
        return ragged

    @classmethod
    def from_row_lengths(cls, values: npt.ArrayLike | Ragged, lengths: npt.ArrayLike) -> Ragged:
        """Builds a `Ragged` by splitting `values` into consecutive rows of the given lengths."""
        return cls(values, splits_of(lengths))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the innermost values."""
        dtype: np.dtype[Any] = self.values.dtype
        return dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape, with None for each axis that varies."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return int(self.values.ndim) + 1

    def row_lengths(self) -> npt.NDArray[np.int64]:
        """Returns the length of each row."""
        return self.row_splits[1:] - self.row_splits[:-1]

    def astype(self, dtype: npt.DTypeLike) -> Ragged:
        """Returns the same rows, with the values cast to `dtype`."""
        return Ragged.unchecked(self.values.astype(dtype), self.row_splits)

    def to_list(self) -> list[Any]:
        """Returns the rows as nested lists."""
        flat = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [flat[start:end] for start, end in itertools.pairwise(self.row_splits.tolist())]

    def to_dense(self, fill: Any = None) -> Array:
        """Returns an array in which every row is padded at its end to the length of the longest.

        Args:
            fill: The padding value. The default is 0 for numbers and `b""` for strings.
        """
        values = self.values.to_dense(fill) if isinstance(self.values, Ragged) else self.values
        lengths = self.row_lengths()
        width = int(lengths.max(initial=0))
        if fill is None:
            fill = b"" if values.dtype.kind in "OSU" else 0
        dense = np.empty((len(self), width, *values.shape[1:]), values.dtype)
        dense.fill(fill)
        dense[np.arange(width) < lengths[:, None]] = values
        return dense

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __iter__(self) -> Iterator[Any]:
        bounds = itertools.pairwise(self.row_splits.tolist())
        return (self.values[start:end] for start, end in bounds)

    def __getitem__(self, key: Any) -> Any:
        """Returns one row for an integer, and a Ragged for a slice, indices or a mask."""
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop, _ = key.indices(len(self))
            splits = self.row_splits[start : max(start, stop) + 1]
            return Ragged.unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])
        if isinstance(key, int | np.integer):
            row = row_number(key, len(self))
            return self.values[self.row_splits[row] : self.row_splits[row + 1]]
        starts = self.row_splits[:-1][key]
        lengths = self.row_splits[1:][key] - starts
        splits = splits_of(lengths)
        if splits[-1] > _LONG_ROW * len(lengths) and type(self.values) is np.ndarray:
            bounds = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
            rows = [self.values[start:end] for start, end in bounds]
            return Ragged.unchecked(np.concatenate(rows, dtype=self.dtype), splits)
        return Ragged.unchecked(self.values[places_of(starts, lengths, splits)], splits)

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, row_splits={self.row_splits!r})"


class Sparse:
    """A sparse array in coordinate (COO) format, like `tf.SparseTensor`.

    Indexing with an integer returns one row. A slice, an array of indices or a boolean mask returns
    several rows as a `Sparse`.

    Args:
        indices: The coordinates of each stored value.
        values: The stored values. All other elements are zero.
        shape: The shape of the dense array.

    Attributes:
        indices: An int64 array of shape `[len(values), len(shape)]`.
        values: A flat array.
        shape: A tuple of sizes.
    """

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: npt.ArrayLike, values: npt.ArrayLike, shape: Sequence[int]) -> None:
        self.values = _as_array(values)
        self.shape = tuple(map(operator.index, shape))
        found = np.asarray(indices)
        expected = (self.values.size, len(self.shape))
        if not found.size and not self.values.size:
            found = np.zeros(expected, np.int64)
        if self.values.ndim != 1 or found.shape != expected or found.dtype.kind not in "iu":
            raise ArgumentError(
                f"Sparse needs flat values and integer indices of shape {expected}. The values "
                f"have shape {self.values.shape}; the indices are {found.dtype} {found.shape}."
            )
        self.indices: npt.NDArray[np.int64] = found.astype(np.int64, copy=False)
        outside = ((self.indices < 0) | (self.indices >= self.shape)).any(axis=1)
        if outside.any():
            raise ArgumentError(f"Index {found[outside][0]} lies outside the shape {self.shape}.")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def astype(self, dtype: npt.DTypeLike) -> Sparse:
        """Returns the same entries, with the values cast to `dtype`."""
        return Sparse(self.indices, self.values.astype(dtype), self.shape)

    def to_dense(self) -> Array:
        """Returns the dense array, with 0 (or `b""` for strings) where no value is stored."""
        dense = np.full(self.shape, b"" if self.dtype.kind in "OSU" else 0, self.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """Returns one row for an integer, and several for a slice, indices or a mask."""
        if isinstance(key, int | np.integer):
            chosen = self.indices[:, 0] == row_number(key, len(self))
            if self.ndim == 1:
                return Sparse(0 * self.indices[chosen], self.values[chosen], (1,)).to_dense()[0]
            return Sparse(self.indices[chosen, 1:], self.values[chosen], self.shape[1:])
        return SparseRows(self)[key]

    def __repr__(self) -> str:
        return f"Sparse(indices={self.indices!r}, values={self.values!r}, shape={self.shape})"


class SparseRows:
    """Sorts a Sparse by row once, so that taking rows costs time in proportion to their entries."""

    def __init__(self, whole: Sparse) -> None:
        self._whole = whole
        rows = whole.indices[:, 0]
        counts = np.bincount(rows, minlength=len(whole))
        self._entries = Ragged.from_row_lengths(np.argsort(rows, kind="stable"), counts)

    def __getitem__(self, rows: Any) -> Sparse:
        entries, whole = self._entries[rows], self._whole
        indices = whole.indices[entries.values]
        indices[:, 0] = np.repeat(np.arange(len(entries)), entries.row_lengths())
        return Sparse(indices, whole.values[entries.values], (len(entries), *whole.shape[1:]))


def row_number(index: Any, size: int) -> int:
    """Returns `index` in `range(size)`, counting a negative one from the end."""
    number = operator.index(index)
    if not -size <= number < size:
        raise OutOfRangeError(f"Index {number} is out of range for {size} rows.")
    return number % size
