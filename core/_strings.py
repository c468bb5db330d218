"""A leaf of strings that needs no Python object for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from feedline.core._errors import ArgumentError, ArgumentTypeError
from feedline.core._extras import require
from feedline.core._runs import places_of, splits_of


class Strings:
    """An array of strings stored in one buffer: string `i` is `data[offsets[i]:offsets[i + 1]]`.

    It replaces an object array of `bytes`, and is much faster to build because it needs no Python
    object per string. `np.asarray` converts it to such an array. Hashing and lookups read it in
    place, and `pyarrow.array` accepts it without a copy.

    Args:
        data: The bytes of all strings, as any object that supports the buffer protocol.
        offsets: The position in `data` at which each string starts, followed by the end of the
            last.

    Attributes:
        data: A flat uint8 array.
        offsets: A non-decreasing int64 array. In a slice, it need not start at 0.
        shape: The shape of the array. The strings are stored in row-major order.
        dtype: Always `object`, as for an array of `bytes`.

    Examples:
        >>> cities = Strings.of(["Oslo", "", "Lima"])
        >>> cities.offsets.tolist(), cities[2], cities[:2].tolist()
        ([0, 4, 4, 8], b'Lima', [b'Oslo', b''])
    """

    __slots__ = ("data", "offsets", "shape")

    dtype = np.dtype(object)

    data: npt.NDArray[np.uint8]
    offsets: npt.NDArray[np.int64]
    shape: tuple[int, ...]

    def __init__(self, data: Any, offsets: npt.ArrayLike) -> None:
        self.data, bounds = np.frombuffer(data, np.uint8), np.asarray(offsets)
        if not (
            bounds.ndim == 1
            and bounds.dtype.kind in "iu"
            and bounds.size
            and 0 <= bounds[0] <= bounds[-1] <= len(self.data)
            and (bounds[:-1] <= bounds[1:]).all()
        ):
            raise ArgumentError(
                f"offsets must be non-decreasing integers from 0 to {len(self.data)}, the size of the "
                f"data. They are {bounds}."
            )
        self.offsets, self.shape = np.ascontiguousarray(bounds, np.int64), (len(bounds) - 1,)

    @classmethod
    def unchecked(cls, data: Any, offsets: Any, shape: tuple[int, ...] | None = None) -> Strings:
        """Builds a `Strings` without validating or converting the arguments, which takes constant time."""
        strings = cls.__new__(cls)
        strings.data, strings.offsets = data, offsets
        strings.shape = shape or (len(offsets) - 1,)
        return strings

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> Strings:
        """Builds a one-dimensional `Strings` from `bytes` or `str` values. A `str` is encoded as UTF-8."""
        try:
            encoded = [text.encode() if isinstance(text, str) else text for text in texts]
            data = np.frombuffer(b"".join(encoded), np.uint8)
        except (TypeError, UnicodeEncodeError) as error:
            raise ArgumentTypeError(
                f"Strings.of takes bytes, or text that can be encoded as UTF-8: {error}."
            ) from None
        return cls.unchecked(data, splits_of([*map(len, encoded)]))

    @classmethod
    def concatenate(cls, parts: Sequence[Strings]) -> Strings:
        """Joins one or more `Strings` along the first axis, in a new buffer. Their other axes must match."""
        offsets = splits_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        data = np.concatenate([part.data[part.offsets[0] : part.offsets[-1]] for part in parts])
        return cls.unchecked(data, offsets, (sum(map(len, parts)), *parts[0].shape[1:]))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of strings."""
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        """The number of bytes that the strings and their offsets occupy."""
        return int(self.offsets[-1] - self.offsets[0]) + self.offsets.nbytes

    def reshape(self, *shape: Any) -> Strings:
        """Returns a view of the same strings in another shape, which must have at least one axis."""
        if not (sizes := self.offsets[1:].reshape(*shape).shape):
            raise ArgumentError(
                "Strings must have at least one axis. To get its only string, use [0]."
            )
        return Strings.unchecked(self.data, self.offsets, sizes)

    def ravel(self) -> Strings:
        """Returns a one-dimensional view of the same strings."""
        return self.reshape(-1)

    def copy(self) -> Strings:
        """Returns a copy that has its own buffer."""
        return Strings.concatenate([self])

    def astype(self, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """Returns the strings as a NumPy array of `dtype`."""
        return np.asarray(self, dtype)

    def tolist(self) -> Any:
        """Returns nested lists of `bytes`."""
        return np.asarray(self).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            raise ArgumentError("Strings cannot become an array of objects without a copy.")
        data = self.data[self.offsets[0] : self.offsets[-1]].tobytes()
        bounds = itertools.pairwise((self.offsets - self.offsets[0]).tolist())
        objects = np.fromiter([data[start:end] for start, end in bounds], object, self.size)
        return objects.reshape(self.shape).astype(dtype or object, copy=False)

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        """Exports the strings as Arrow's `large_binary`, in a fixed-size list for each further axis."""
        arrow = require("pyarrow", "Handing strings to Arrow")
        buffers = [None, arrow.py_buffer(self.offsets), arrow.py_buffer(self.data)]
        array = arrow.Array.from_buffers(arrow.large_binary(), self.size, buffers)
        for axis in range(self.ndim - 1, 0, -1):
            lists = arrow.list_(array.type, self.shape[axis])
            rows = math.prod(self.shape[:axis])
            array = arrow.Array.from_buffers(lists, rows, [None], children=[array])
        return array.__arrow_c_array__(requested_schema)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        """Indexes like an array. A slice of rows shares the buffer, and an integer gives `bytes` objects."""
        width = math.prod(self.shape[1:])
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop, _ = key.indices(self.shape[0])
            rows = max(stop - start, 0)
            offsets = self.offsets[start * width : (start + rows) * width + 1]
            return Strings.unchecked(self.data, offsets, (rows, *self.shape[1:]))
        starts = self.offsets[:-1].reshape(self.shape)[key]
        ends = self.offsets[1:].reshape(self.shape)[key]
        if not np.ndim(starts):
            return self.data[starts:ends].tobytes()
        sizes = np.ravel(ends - starts)
        offsets = splits_of(sizes)
        places = places_of(np.ravel(starts), sizes, offsets)
        taken = Strings.unchecked(self.data[places], offsets, starts.shape)
        return np.asarray(taken) if isinstance(key, int | np.integer) else taken

    def __contains__(self, item: object) -> bool:
        return item in np.asarray(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the part of the buffer that these strings use."""
        first, last = self.offsets[[0, -1]]
        return Strings.unchecked, (self.data[first:last], self.offsets - first, self.shape)

    def __repr__(self) -> str:
        return f"Strings({np.array2string(np.asarray(self), separator=', ')})"
