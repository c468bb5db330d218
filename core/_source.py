"""The Source contract, and the adapter that gives a duck-typed source all of its members."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import numpy.typing as npt

from feedline.core import batches, nest, specs
from feedline.core._errors import ArgumentTypeError
from feedline.core._leaves import Array, row_number
from feedline.core._spec import Spec

Batch: TypeAlias = Any
"""A nest of dicts and tuples, whose leaves are arrays, `Ragged`, `Sparse` or `Strings`."""

Indices: TypeAlias = Sequence[int] | npt.NDArray[np.integer[Any]]
"""A flat sequence or array of row indices."""

_ROWS_PER_READ = 64
_BYTES_PER_READ, _BYTES_AT_ONCE = 16 << 20, 1 << 30

if not TYPE_CHECKING:

    def _optional(default: Callable[[None], Any]) -> Any:
        """Makes a member a plain class attribute, whose value is what the function returns."""
        return default(None)

else:
    # The one kind of member that mypy lets an attribute, a property or a method override.
    from functools import cached_property as _optional


@runtime_checkable
class Source(Protocol):
    """The minimal interface of a source: a collection of examples that can be read in any order.

    Any object with `__len__` and `read` is a source. It must be picklable, so that it can be sent
    to worker processes. It may also define the optional members that `IndexableSource` lists.
    """

    def __len__(self) -> int:
        """Returns the number of examples."""

    def read(self, indices: Indices) -> Batch:
        """Returns the examples at `indices` as a batch, in that order.

        An empty list gives a batch with no rows. The method must be thread-safe, and must return
        the same values every time it is given the same indices.
        """


class IndexableSource(abc.ABC):
    """The base class of feedline's sources, which you can subclass to write your own.

    A subclass implements `__len__` and `read`. It inherits iteration and `source[i]`, which Grain
    and PyTorch's `DataLoader` need.

    The other members are optional. A subclass may override each with an attribute, a property or a
    method. None means "not supported".
    """

    _row_bytes = 0  # The size of the largest row, if rows may be too large to read several at once.

    @_optional
    def fingerprint(self) -> str | None:
        """A string that identifies the data, regardless of where it is stored.

        A `Loader` refuses a saved state that has another fingerprint. Without one, it compares some rows.
        """
        return None

    @_optional
    def content_digests(self) -> Callable[[], Mapping[str, str | None]] | None:
        """`content_digests()` returns, by name, digests of data that the fingerprint does not cover.

        A `Loader` refuses a saved state in which one of them has another value. A name that only one
        side has is ignored, so older states still load.
        """
        return None

    @_optional
    def recipe(self) -> object:
        """Anything else that affects what `read` returns, such as options, as any nest of values.

        A scan's result is reused only if both the recipe and the fingerprint are unchanged.
        """
        return None

    @_optional
    def shard_sizes(self) -> Sequence[int] | None:
        """The number of examples in each of the source's files, in order."""
        return None

    @_optional
    def lengths(self) -> Callable[[Array], Array] | None:
        """`lengths(indices)` returns the length of each of these examples."""
        return None

    @_optional
    def prefetch(self) -> Callable[[Array], object] | None:
        """`prefetch(indices)` is a hint that these examples will be read soon.

        A source with `shard_sizes` receives one index from each shard that is about to be read in
        full. Any other receives the indices of the next rows.
        """
        return None

    @_optional
    def prefetch_rows(self) -> Callable[[Array], int] | None:
        """`prefetch_rows(indices)` is a hint that exactly these rows will be read next.

        It returns how many rows ahead the source wants such hints, or 0 if it does not need them at
        the moment. Like `read`, it is called from several threads.
        """
        return None

    @_optional
    def read_step(self) -> Callable[[Any], Batch] | None:
        """If defined, a `Loader` calls `read_step(info)` with a `BatchInfo`, not `read(info.indices)`.

        Use it for rows that depend on their seeds or on the rest of the global batch.
        """
        return None

    @_optional
    def read_leaves(self) -> Callable[[Array, Collection[str]], Batch] | None:
        """`read_leaves(indices, names)` is a cheaper `read`, in which only these paths must be correct.

        `statistics` uses it, but only on subclasses of this class.
        """
        return None

    @_optional
    def rowwise(self) -> bool:
        """Whether a row's values are independent of the other rows in the same `read`.

        If so, and there is no `read_step`, a `Loader` reads several small batches in one call.
        """
        return False

    @_optional
    def own_order(self) -> Callable[[int, Callable[["IndexableSource", int], Any]], Any] | None:
        """`own_order(key, order_of)` returns the endless `Order` in which a `Loader` reads the source.

        `Mixture` has one. `order_of(part, key)` gives the default order of one part.
        """
        return None

    @functools.cached_property
    def spec(self) -> Any:
        """A nest like a batch, with a `Spec` for each leaf.

        By default it is found by reading the first few rows, and has no meanings.
        """
        return self._spec_by_reading

    @functools.cached_property
    def _spec_by_reading(self) -> Any:
        return specs.of_batch(specs.sample(self.read, rows_per_read(self, len(self))))

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of examples."""

    @abc.abstractmethod
    def read(self, indices: Indices) -> Batch:
        """Returns the examples at `indices` as a batch, in that order.

        An empty list gives a batch with no rows. The method must be thread-safe, and must return
        the same values every time it is given the same indices.
        """

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int | np.integer):
            raise ArgumentTypeError(
                f"source[...] takes one integer, not {index!r}. To read several examples, use "
                "source.read(indices)."
            )
        return self.__getitems__([row_number(index, len(self))])[0]

    def __getitems__(self, indices: Indices) -> list[Any]:
        if self.own_order is not None:
            raise ArgumentTypeError(
                f"{self!r} cannot be indexed or iterated over, because only a Loader applies a "
                "Mixture's weights. Use Loader(mixture, ..., epochs=None), or for a PyTorch trainer "
                "adapt(mixture, batch_size=...).get_torch_dataloader(). To look at rows, use "
                "read(indices)."
            )
        return batches.unstack(self.read(indices), len(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), size := rows_per_read(self, _ROWS_PER_READ)):
            yield from self.__getitems__(range(start, min(start + size, len(self))))


def rows_per_read(source: Source, most: int, size: int = 0) -> int:
    """Returns `most`, or fewer if the rows are known to be too large for one read, or for `size` bytes."""
    row_bytes = source._row_bytes if isinstance(source, IndexableSource) else 0
    return min(most, max((size or _BYTES_PER_READ) // row_bytes, 1)) if row_bytes else most


def rows_at_once(source: Source, most: int) -> int:
    """Like `rows_per_read`, for the rows that all threads together hold in memory."""
    return rows_per_read(source, most, _BYTES_AT_ONCE)


def as_source(source: Any) -> IndexableSource:
    """Returns `source` as an `IndexableSource`, wrapping it if necessary.

    The result has every optional member, so callers need no `hasattr` checks.

    Args:
        source: Any object with `__len__()` and `read(indices)`.

    Raises:
        ArgumentTypeError: The object lacks one of those methods.
    """
    # A subclass with __getattr__ is wrapped too, because the base class's defaults would hide the
    # members that it supplies dynamically.
    if isinstance(source, IndexableSource) and not hasattr(type(source), "__getattr__"):
        return source
    if not isinstance(source, Source):
        raise ArgumentTypeError(
            f"A source must have __len__() and read(indices), and {type(source).__name__} does "
            "not. For arrays, data frames and other libraries' datasets, use feedline.load(data). "
            "For a stream, use feedline.adapters.adapt(data)."
        )
    return _DuckTyped(source)


def declares_spec(source: Any) -> bool:
    """Whether a source has a `spec` of its own, which was written for its `read`.

    One that is inherited, or forwarded by `__getattr__`, may describe the batches of another `read`.
    """
    kind = type(source := unwrapped(source))
    owner: Any = next((each for each in kind.__mro__ if "spec" in vars(each)), IndexableSource)
    if owner is IndexableSource:
        return "spec" in getattr(source, "__dict__", ())
    described = getattr(owner, "read", IndexableSource.read)
    return described is IndexableSource.read or described is kind.read


def spec_of(source: Any) -> Any:
    """Returns a source's `spec`, or finds it by reading if that name is missing or has another use.

    Of a spec that was written for another `read`, only the orientation of the files is kept.
    """
    is_own, spec = declares_spec(source), None
    with contextlib.suppress(*() if is_own else (Exception,)):
        spec = _member(unwrapped(source), "spec")
    if spec is None or not all(isinstance(leaf, Spec | None) for leaf in nest.leaves(spec)):
        return as_source(source)._spec_by_reading
    return spec if is_own else specs.oriented_as(as_source(source)._spec_by_reading, [spec])


def unwrapped(source: IndexableSource) -> Any:
    """Returns the object that `as_source` was given."""
    return source.source if isinstance(source, _DuckTyped) else source


@dataclasses.dataclass(frozen=True)
class Counted:
    """Marks a `lengths` function that only measures the Ragged leaves of the rows.

    Any other `lengths` implies that the source's dense arrays vary in width too.
    """

    lengths: Callable[[Indices], Any]

    def __call__(self, indices: Indices) -> Any:
        """Returns the lengths of these rows."""
        return self.lengths(indices)


def lengths_by_reading(source: IndexableSource) -> Any:
    """Returns a `lengths` function that reads and measures the rows, or None if no leaf is Ragged."""
    has_sequence = batches.lengths(source.read([])) is not None
    return Counted(functools.partial(_read_lengths, source)) if has_sequence else None


def _read_lengths(source: IndexableSource, indices: Indices) -> Any:
    return batches.lengths(source.read(indices))


def _forwarded(name: str) -> Any:
    return property(lambda self: _member(self.source, name))


def _member(source: Any, name: str) -> Any:
    """Returns the attribute `name` of `source`, or None if it has none.

    An AttributeError from inside a property is raised, unless the property only forwards this
    member from another object that lacks it.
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

    @functools.cached_property
    def spec(self) -> Any:
        return spec_of(self)

    fingerprint = _forwarded("fingerprint")
    content_digests = _forwarded("content_digests")
    recipe = _forwarded("recipe")
    shard_sizes = _forwarded("shard_sizes")
    lengths = _forwarded("lengths")
    prefetch = _forwarded("prefetch")
    prefetch_rows = _forwarded("prefetch_rows")
    read_step = _forwarded("read_step")
    rowwise = property(lambda self: bool(_member(self.source, "rowwise")))
    own_order = _forwarded("own_order")

    def __repr__(self) -> str:
        return repr(self.source)
