"""The description of a hash or a lookup that the native code takes, and the checks of its arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline import core

# The same numbers as `Algorithm` in kernels/block.h.
FINGERPRINT, MURMUR, SIP = range(3)

MOST_BUCKETS = 2**63 - 1

Fields: TypeAlias = tuple[Any, ...]
"""A Recipe, or its first eight fields as a plain tuple, which is faster to make for a small batch."""


class Recipe(NamedTuple):
    """How to hash or look up values. The native code reads the fields in this order.

    Attributes:
        buckets: The divisor, or 0 for the hash itself.
        threads: The most threads to use, or 0 for one on each processor.
        mask: The text of a value that gives 0. If it is set, the buckets start at 1.
        strings: Whether strings may be given. A numeric mask rules them out.
        integers: Whether numbers hash as their text.
        table: A string in this table gives its number there, plus the number of buckets.
        numbers: If given, it is called with each flat array of numbers or bools, in place of the hash.
        result: The dtype of the results, if it is not the default that `dtype` gives.
    """

    algorithm: int
    buckets: int = 0
    key_low: int = 0
    key_high: int = 0
    threads: int = 0
    mask: bytes | None = None
    strings: bool = True
    integers: bool = True
    table: object = None
    numbers: Callable[[core.Array], core.Array] | None = None
    result: Any = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the results."""
        return np.dtype(self.result or (np.int64 if self.buckets else np.uint64))


class ElementError(Exception):
    """One value cannot be used. Each enclosing container adds its index to the position."""

    def __init__(self, position: tuple[int, ...], problem: str) -> None:
        super().__init__(position, problem)
        self.position = position
        self.problem = problem

    def moved(self, *leading: int) -> "ElementError":
        """Returns the error with these indices in place of its first index."""
        return ElementError((*map(int, leading), *self.position[1:]), self.problem)

    def in_rows(self, row_splits: core.Array) -> "ElementError":
        """Returns the error with its flat index converted to a row and a position in that row."""
        row = np.searchsorted(row_splits, self.position[0], side="right") - 1
        return self.moved(int(row), self.position[0] - row_splits[row])

    def in_shape(self, shape: tuple[int, ...]) -> "ElementError":
        """Returns the error with its flat index converted to an index into `shape`."""
        return self.moved(*map(int, np.unravel_index(self.position[0], shape)))

    def public(self, name: str, verb: str) -> core.FeedlineError:
        """Returns the error to show to the user, which refers to the values as `name`."""
        where = f"{name}[{', '.join(map(str, self.position))}]" if self.position else name
        return core.ArgumentError(f"Cannot {verb} {where}: it {self.problem}.")


def null_error(index: int, shown: str = "null") -> ElementError:
    """Returns the error for a missing value."""
    return ElementError((int(index),), f"is {shown}. Fill in the missing values, or leave them out")


def check_buckets(name: str, count: Any, least: int = 1) -> int:
    """Checks a number of buckets, and returns it as an int."""
    if type(count) is int and least <= count <= MOST_BUCKETS:
        return count
    return core.as_integer(name, count, least, MOST_BUCKETS)


def check_key(name: str, key: Any) -> int:
    """Returns a 64-bit key, which may be given signed or unsigned."""
    if type(key) is int and -(2**63) <= key < 2**64:
        return key
    return core.as_integer(name, key, -(2**63), 2**64 - 1)


def check_key_pair(name: str, key: Any) -> tuple[int, int]:
    """Returns the two halves of a SipHash key."""
    if not isinstance(key, list | tuple | np.ndarray) or len(key) != 2:
        raise core.ArgumentError(f"{name} must be two integers, not {key!r}.")
    return check_key(name, key[0]), check_key(name, key[1])


def check_salt(salt: Any) -> list[int] | None:
    """Returns a layer's salt, which is None, an integer or two, as both halves of a key."""
    if salt is None:
        return None
    several = isinstance(salt, list | tuple) or np.ndim(salt) > 0
    return list(check_key_pair("salt", salt)) if several else [check_key("salt", salt)] * 2


def check_threads(threads: Any) -> int:
    """Returns the `threads` of a recipe."""
    return 0 if threads is None else core.as_integer("threads", threads, 1)
