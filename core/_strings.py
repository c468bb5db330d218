"""A leaf of strings that needs no Python object for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from feedline.core._errors import ArgumentError, BadArgumentError
from feedline.core._extras import require


class Strings:
    """Strings in one buffer: string `i` is `data[offsets[i]:offsets[i + 1]]`.

    It stands for an array of `bytes` objects, which `np.asarray` makes of it. Hashing and lookups read it
    in place, and `pyarrow.array` takes it with no copy.

    >>> cities = Strings.of(["Oslo", "", "Lima"])
    >>> cities.offsets.tolist(), cities[2], cities[:2].tolist()
    ([0, 4, 4, 8], b'Lima', [b'Oslo', b''])

    Attributes:
        data: A flat array of uint8.
        offsets: int64, rising, and one more than there are strings. In a slice they need not start at 0.
        shape: That of the array which it stands for. The strings lie in row-major order.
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
                f"offsets must be integers that rise within the {len(self.data)} bytes of the "
                f"data. They are {bounds}."
            )
        self.offsets, self.shape = np.ascontiguousarray(bounds, np.int64), (len(bounds) - 1,)

    @classmethod
    def unchecked(cls, data: Any, offsets: Any, shape: tuple[int, ...] | None = None) -> Strings:
        """Returns the Strings of parts that are known to be valid, at no cost for each string."""
        strings = cls.__new__(cls)
        strings.data, strings.offsets = data, offsets
        strings.shape = shape or (len(offsets) - 1,)
        return strings

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> Strings:
        """Returns a flat sequence of strings in one buffer. Text is stored as UTF-8."""
        try:
            encoded = [text.encode() if isinstance(text, str) else text for text in texts]
            data = np.frombuffer(b"".join(encoded), np.uint8)
        except (TypeError, UnicodeEncodeError) as error:
            raise BadArgumentError(f"Strings holds bytes, and text as UTF-8: {error}.") from None
        return cls.unchecked(data, np.cumsum([0, *map(len, encoded)], dtype=np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Strings]) -> Strings:
        """Returns the rows of one or more, whose rows have one shape, in a new buffer."""
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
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
        """The memory of the strings and their offsets."""
        return int(self.offsets[-1] - self.offsets[0]) + self.offsets.nbytes

    def reshape(self, *shape: Any) -> Strings:
        """Returns the same strings in another shape, which has at least one axis."""
        if not (sizes := self.offsets[1:].reshape(*shape).shape):
            raise ArgumentError("Strings needs an axis. For the one string, use [0].")
        return Strings.unchecked(self.data, self.offsets, sizes)

    def ravel(self) -> Strings:
        """Returns the same strings along one axis."""
        return self.reshape(-1)

    def copy(self) -> Strings:
        """Returns these strings in a buffer of their own."""
        return Strings.concatenate([self])

    def astype(self, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """Returns an array of another dtype."""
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
        """Offers Arrow's `large_binary`, within a list of fixed size for each further axis."""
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
        """Takes what an array would. A slice of rows shares the buffer, and one row is made of `bytes`."""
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
        offsets = np.cumsum(np.concatenate([[0], sizes]))
        places = np.repeat(np.ravel(starts) - offsets[:-1], sizes)
        places += np.arange(len(places))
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
        """A slice does not carry the rest of its buffer along."""
        first, last = self.offsets[[0, -1]]
        return Strings.unchecked, (self.data[first:last], self.offsets - first, self.shape)

    def __repr__(self) -> str:
        return f"Strings({np.array2string(np.asarray(self), separator=', ')})"
