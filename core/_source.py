"""What a source of examples is."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import numpy.typing as npt

from feedline.core import batches
from feedline.core._errors import ArgumentTypeError
from feedline.core._leaves import row_number

Batch: TypeAlias = Any
"""A nest of dicts and tuples, whose leaves are arrays, `Ragged`, `Sparse` or `Strings`."""

Indices: TypeAlias = Sequence[int] | npt.NDArray[np.integer[Any]]

_ROWS_PER_READ = 64


@runtime_checkable
class Source(Protocol):
    """The least that a source is: examples that can be read in any order. It pickles.

    It may also have any of the further members of `IndexableSource`.
    """

    def __len__(self) -> int:
        """Returns the number of examples."""

    def read(self, indices: Indices) -> Batch:
        """Returns exactly these rows, or none for `[]`. It is pure and thread-safe."""


class IndexableSource(abc.ABC):
    """The base of all sources. Its members are the whole contract.

    A subclass implements `__len__` and `read`, and gets `source[i]`, which Grain and PyTorch's
    `DataLoader` ask for. It may override the rest with attributes, properties or methods. None
    means that the source does not offer it.

    Attributes:
        fingerprint: A string that identifies the data, wherever it lies.
        recipe: Whatever else decides what `read` gives, such as options, as any nest of values. A
            scan's result is reused only if this and the fingerprint are the same.
        shard_sizes: The number of examples in each of its files, in order.
        lengths: `lengths(indices)` returns the length of each of these examples.
        prefetch: `prefetch(indices)` is a hint that these will be read soon. A source with
            `shard_sizes` gets one index in each shard that is about to be read from start to end.
        prefetch_rows: `prefetch_rows(indices)` is a hint that exactly these rows come next. It returns
            how many rows ahead the source wants to be told, or 0 while hints are of no use to it.
        read_step: `read_step(info)` is what a Loader calls in place of `read(info.indices)`, for
            rows that depend on their seeds or on the rest of the global batch.
        read_leaves: `read_leaves(indices, names)` is a cheaper `read`, in which only the leaves with these
            paths need to be right. `statistics` uses it, and only on a subclass of this base.
        rowwise: Whether `read` gives the same row whichever others are read with it. A Loader
            then reads several small batches in one call, unless there is a `read_step`.
        own_order: `own_order(key, order_of)` returns the endless order in which a Loader reads
            the source, as for a Mixture. `order_of(part, key)` gives the usual order of a part.
    """

    # Typed as Any, so that a property or a method may override each.
    fingerprint: Any = None
    recipe: Any = None
    shard_sizes: Any = None
    lengths: Any = None
    prefetch: Any = None
    prefetch_rows: Any = None
    read_step: Any = None
    read_leaves: Any = None
    rowwise: Any = False
    own_order: Any = None

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of examples."""

    @abc.abstractmethod
    def read(self, indices: Indices) -> Batch:
        """Returns exactly these rows, as a batch."""

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int | np.integer):
            raise ArgumentTypeError(
                f"A source takes one integer in brackets, not {index!r}. "
                "For several examples, use source.read(indices)."
            )
        return self.__getitems__([row_number(index, len(self))])[0]

    def __getitems__(self, indices: Indices) -> list[Any]:
        return batches.unstack(self.read(indices), len(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_PER_READ):
            yield from self.__getitems__(range(start, min(start + _ROWS_PER_READ, len(self))))


def as_source(source: Any) -> IndexableSource:
    """Returns a source with every member of the contract, so that no caller has to look for one."""
    # With __getattr__ a subclass means to supply members, which the base's defaults would hide.
    if isinstance(source, IndexableSource) and not hasattr(type(source), "__getattr__"):
        return source
    if not isinstance(source, Source):
        raise ArgumentTypeError(
            f"A source has __len__() and read(indices), and {type(source).__name__} does not. "
            "For arrays, data frames and other libraries' datasets, use "
            "feedline.adapters.adapt(data, batch_size=...). Its `loader` is the Loader."
        )
    return _DuckTyped(source)


def unwrapped(source: IndexableSource) -> Any:
    """Returns the object that `as_source` was given."""
    return source.source if isinstance(source, _DuckTyped) else source


@dataclasses.dataclass(frozen=True)
class Counted:
    """A `lengths` that is only counted from the rows. Any other implies that arrays vary in width too."""

    lengths: Callable[[Indices], Any]

    def __call__(self, indices: Indices) -> Any:
        """Returns the lengths of these rows."""
        return self.lengths(indices)


def lengths_by_reading(source: IndexableSource) -> Any:
    """Returns `lengths` for a source that must read its rows to know them, or None if no leaf is Ragged."""
    has_sequence = batches.lengths(source.read([])) is not None
    return Counted(functools.partial(_read_lengths, source)) if has_sequence else None


def _read_lengths(source: IndexableSource, indices: Indices) -> Any:
    return batches.lengths(source.read(indices))


def _forwarded(name: str) -> Any:
    return property(lambda self: _member(self.source, name))


def _member(source: Any, name: str) -> Any:
    """Returns what `source` has under this name, or None.

    An error in a property is raised, unless the property only passes on this member from something
    that lacks it.
    """
    classes = [kind for kind in type(source).__mro__ if kind is not IndexableSource]
    declared = name in getattr(source, "__dict__", ()) or any(name in vars(k) for k in classes)
    if not (declared or hasattr(type(source), "__getattr__")):
        return None
    try:
        return getattr(source, name) if declared else source.__getattr__(name)
    except AttributeError as error:
        passed_on = error.name == name and error.obj is not source and error.obj is not None
        if passed_on or (not declared and error.name in (name, None)):
            return None
        raise


class _DuckTyped(IndexableSource):
    """A source that does not derive from the base."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Indices) -> Batch:
        return self.source.read(indices)

    fingerprint = _forwarded("fingerprint")
    recipe = _forwarded("recipe")
    shard_sizes = _forwarded("shard_sizes")
    lengths = _forwarded("lengths")
    prefetch = _forwarded("prefetch")
    prefetch_rows = _forwarded("prefetch_rows")
    read_step = _forwarded("read_step")
    rowwise = property(lambda self: bool(_member(self.source, "rowwise")))

    @property
    def own_order(self) -> Any:
        # A wrapper may also pass on a Mixture's order by passing on its `mixture`.
        mixture = _member(self.source, "mixture")
        return _member(self.source if mixture is None else mixture, "own_order")

    def __repr__(self) -> str:
        return repr(self.source)
