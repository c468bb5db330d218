"""Reads FlatBuffers and FlexBuffers with every offset checked, which their own library does not do."""

import struct
from typing import Any

import numpy as np

from feedline import core


class MalformedError(core.DataError):
    """An offset or a length leads outside the data."""


def _unpack(code: str, data: memoryview, at: int) -> Any:
    return struct.unpack("<" + code, _span(data, at, struct.calcsize(code)))[0]


def _span(data: memoryview, start: int, size: int) -> memoryview:
    if start < 0 or start + size > len(data):
        raise MalformedError(
            f"it refers to bytes {start:,} to {start + size:,}, but has only {len(data):,}"
        )
    return data[start : start + size]


class Table:
    """A FlatBuffers table, whose fields are addressed by their number in the schema.

    Tables may share their parts, so a small malicious file could take unbounded time to read.
    `budget` counts down the items that may still be read from the whole file.
    """

    def __init__(self, data: memoryview, at: int, budget: list[int]) -> None:
        self._data, self._at, self._budget = data, at, budget
        self._fields = at - _unpack("i", data, at)
        self._fields_size = _unpack("H", data, self._fields)

    @classmethod
    def root(cls, data: memoryview, budget: list[int] | None = None) -> "Table":
        """Returns the root of a buffer."""
        return cls(data, _unpack("I", data, 0), budget or [2 * len(data) + 1000])

    def nested(self, data: memoryview) -> "Table":
        """Returns the root of a buffer within this one."""
        return Table.root(data, self._budget)

    def scalar(self, field: int, code: str) -> Any:
        """Returns a number in the `struct` format `code`, or 0 if the field is absent."""
        at = self._place(field)
        return _unpack(code, self._data, at) if at else 0

    def table(self, field: int) -> "Table | None":
        """Returns a table, if it is there."""
        at = self._place(field)
        return Table(self._data, self._follow(at), self._budget) if at else None

    def blob(self, field: int, itemsize: int = 1) -> memoryview:
        """Returns the bytes of a vector or a string."""
        at = self._place(field)
        return self._vector(self._follow(at), itemsize) if at else self._data[:0]

    def text(self, field: int) -> str:
        """Returns a string."""
        blob = self.blob(field)
        self._spend(len(blob))
        return str(blob, errors="replace")

    def numbers(self, field: int, dtype: str) -> list[Any]:
        """Returns a vector of numbers."""
        array = np.frombuffer(self.blob(field, np.dtype(dtype).itemsize), dtype)
        self._spend(len(array))
        return list(array.tolist())

    def tables(self, field: int) -> list["Table"]:
        """Returns a vector of tables."""
        return [Table(self._data, at, self._budget) for at in self._targets(field)]

    def blobs(self, field: int) -> list[memoryview]:
        """Returns a vector of strings, as bytes."""
        return [self._vector(at, 1) for at in self._targets(field)]

    def _targets(self, field: int) -> list[int]:
        offsets = self.numbers(field, "<u4")
        start = self._follow(self._place(field)) + 4 if offsets else 0
        return [start + 4 * number + offset for number, offset in enumerate(offsets)]

    def _place(self, field: int) -> int:
        entry = 4 + 2 * field
        offset = _unpack("H", self._data, self._fields + entry) if entry < self._fields_size else 0
        return self._at + offset if offset else 0

    def _follow(self, at: int) -> int:
        return at + int(_unpack("I", self._data, at))

    def _vector(self, at: int, itemsize: int) -> memoryview:
        return _span(self._data, at + 4, itemsize * _unpack("I", self._data, at))

    def _spend(self, items: int) -> None:
        self._budget[0] -= items
        if self._budget[0] < 0:
            raise MalformedError("its parts refer to one another far more often than a model's do")


_FLEX_MAP, _FLEX_STRING, _FLEX_BLOB = 9, 5, 25
_MOST_FLEX_KEYS = 100


def flex_bytes(data: memoryview, key: bytes) -> memoryview | None:
    """Returns the string under `key` in a FlexBuffer that is a map, if it has one."""

    def integer(at: int, width: int) -> int:
        return int.from_bytes(_span(data, at, width), "little")

    def target(at: int, width: int) -> int:
        return at - integer(at, width)

    kind, root_width = integer(len(data) - 2, 1), integer(len(data) - 1, 1)
    if kind >> 2 != _FLEX_MAP:
        return None
    values, width = target(len(data) - 2 - root_width, root_width), 1 << (kind & 3)
    count, keys = integer(values - width, width), target(values - 3 * width, width)
    key_width = min(integer(values - 2 * width, width), 8)
    for number in range(min(count, _MOST_FLEX_KEYS)):
        name = target(keys + number * key_width, key_width)
        kind = integer(values + count * width + number, 1)
        named = name >= 0 and data[name : name + len(key) + 1] == key + b"\0"
        if named and kind >> 2 in (_FLEX_STRING, _FLEX_BLOB):
            start, size_width = target(values + number * width, width), 1 << (kind & 3)
            return _span(data, start, integer(start - size_width, size_width))
    return None
