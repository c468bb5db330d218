"""Adapters of data that can only be read in order."""

import collections
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from feedline import core
from feedline.adapters import _nests, _sources
from feedline.adapters._adapter import DataAdapter
from feedline.core import nest

# Keras looks at two batches before it starts, and one more may be on its way to a device.
_LONGEST_PEEK = 3


class ExhaustedError(core.ArgumentError, RuntimeError):
    """A generator, or another iterator, has been read to its end and cannot start again."""


class _Reading:
    """An open iterator, with the batches that were taken from it early.

    Attributes:
        head: The first batches, for as long as no pass has gone further than a peek.
        ahead: The batches that the next pass gives before any more of the iterator's.
    """

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator
        self.head: list[Any] | None = []
        self.ahead: collections.deque[Any] = collections.deque()
        self.count = 0
        self.ended = False


class StreamAdapter(DataAdapter):
    """An iterable of batches, or a function that returns one.

    Args:
        data: The iterable or the function.
        group: If given, the elements are examples, and so many make a batch.
        num_batches: The batches in a pass, if the caller knows and `data` has no `len()`.
        prefetches: Whether `data` works ahead.
    """

    def __init__(
        self,
        data: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        group: int | None = None,
        num_batches: int | None = None,
        prefetches: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._data, self._prefetches = data, prefetches
        self._group = None if group is None else core.as_integer("batch_size", group, 1)
        self._fresh = group is not None
        self._stated = (
            None if num_batches is None else core.as_integer("num_batches", num_batches, 0)
        )
        self._once = isinstance(data, Iterator)
        self._reading: _Reading | None = None
        self._has_yielded = False

    def batches(self) -> Iterator[Any]:
        """Yields a pass. One over an iterator goes on where the last stopped, unless that only peeked."""
        reading = self._opened()
        if not self._once:
            self._reading, reading.head = None, None
        elif reading.ended:
            raise self._exhausted()
        elif reading.head:
            reading.ahead.extendleft(reversed(reading.head))
            reading.head, reading.count = [], 0
        for batch in itertools.chain(_drained(reading.ahead), reading.iterator):
            reading.count += 1
            self._has_yielded = True
            if reading.head is not None:
                peeking = reading.count <= _LONGEST_PEEK
                reading.head = [*reading.head, self._kept(batch)] if peeking else None
            yield batch
        reading.ended = True
        if self._has_yielded and not reading.count:
            raise self._exhausted()
        if self._stated not in (None, reading.count):
            raise core.ArgumentError(
                f"num_batches is {self._stated}, but a pass gave {reading.count}."
            )

    @property
    def num_batches(self) -> int | None:
        """The batches in a pass, if the data has a length or the caller has said."""
        if self._stated is not None or (size := self._size()) is None:
            return self._stated
        return -(-size // (self._group or 1))

    @property
    def batch_size(self) -> int | None:
        """The examples that make a batch, if this adapter groups them."""
        return self._group

    @property
    def has_partial_batch(self) -> bool | None:
        """Whether a pass ends with a shorter batch, if known."""
        rest = self._rest()
        return None if rest is None else rest > 0

    @property
    def partial_batch_size(self) -> int | None:
        """The rows in that batch, if there is one and it is known."""
        return self._rest() or None

    @property
    def builtin_prefetch(self) -> bool | None:
        """Whether the data works ahead, if known."""
        return self._prefetches

    @property
    def _endless(self) -> bool:
        # Grain gives what repeats for ever this length.
        return (
            isinstance(self._data, Sized) and self._size() is None and self._length() == sys.maxsize
        )

    def _length(self) -> int | None:
        try:
            return len(self._data)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return None

    def _size(self) -> int | None:
        length = self._length()
        return None if length == sys.maxsize or self._once else length

    def _rest(self) -> int | None:
        size = self._size()
        return None if size is None or self._group is None else size % self._group

    def _opened(self) -> _Reading:
        if self._reading is None:
            data = self._data
            elements = iter(data() if callable(data) and not isinstance(data, Iterable) else data)
            self._reading = _Reading(_grouped(elements, self._group) if self._group else elements)
        return self._reading

    def _peek(self, count: int) -> Iterator[Any]:
        # The next pass goes on with this iterator, since an iterable may hide one that cannot restart.
        reading = self._opened()
        if reading.ended:
            raise self._exhausted()
        seen = [*(reading.head or []), *reading.ahead][:count]
        yield from map(self._kept, seen)
        for batch in itertools.islice(reading.iterator, count - len(seen)):
            reading.ahead.append(self._kept(batch))
            yield batch

    def _kept(self, raw: Any) -> core.Batch:
        """Copies a batch, which the user may edit and a generator may overwrite."""
        return nest.map_leaves(_nests.copy_leaf, self._leaves(raw))

    def _exhausted(self) -> ExhaustedError:
        return ExhaustedError(
            f"This {type(self._data).__name__} is exhausted: it has been read to its end, and cannot "
            "start again. For several epochs, give adapt() a function that makes a new one."
        )


def _drained(queue: collections.deque[Any]) -> Iterator[Any]:
    while queue:
        yield queue.popleft()


def _grouped(examples: Iterator[Any], size: int) -> Iterator[core.Batch]:
    # Copied one by one, because a generator may yield the same array again with new content.
    kept = (nest.map_leaves(_nests.copy_leaf, _nests.as_batch(example)) for example in examples)
    while group := list(itertools.islice(kept, size)):
        yield _sources.stacked(group)


class DataLoaderAdapter(StreamAdapter):
    """The batches of a PyTorch `DataLoader`."""

    def __init__(self, loader: Any, **options: Any) -> None:
        super().__init__(loader, prefetches=loader.num_workers > 0, **options)
        data = sys.modules["torch"].utils.data
        self._torch_loader = loader
        self._streams = isinstance(loader.dataset, data.IterableDataset)
        self._tensors = type(loader.dataset) is data.TensorDataset
        self._fresh = loader.collate_fn is data.default_collate and loader.batch_sampler is not None

    @property
    def batch_size(self) -> int | None:
        """The DataLoader's."""
        size: int | None = self._torch_loader.batch_size
        return size

    @property
    def _fixed_shapes(self) -> bool:
        return self._fresh and self._tensors

    def _size(self) -> int | None:
        # Each worker batches its own stream, so their sum is not what len() says.
        return None if self._streams and self._torch_loader.num_workers else super()._size()

    def _rest(self) -> int | None:
        loader = self._torch_loader
        if loader.drop_last:
            return 0
        if self.batch_size is None or self._size() is None:
            return None
        return len(loader.dataset if self._streams else loader.sampler) % self.batch_size

    def _leaves(self, raw: Any) -> core.Batch:
        return _nests.as_batch(raw, collated=True)
