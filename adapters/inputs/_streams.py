"""The adapter of data that can only be read in order."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._adapter import DataAdapter
from feedline.core import batches, nest
from feedline.formats import _arrays, _conversion
from feedline.formats._memory import is_filtered
from feedline.pipeline import LONGEST_PEEK


class ExhaustedError(core.ArgumentError, RuntimeError):
    """Raised when another pass is started over a generator or iterator that has already ended.

    For several epochs, give `adapt` a function that returns a new generator.
    """


class _Reading:
    """An open iterator, with the batches that a later pass may have to repeat.

    Attributes:
        once: Whether the data cannot be iterated over again, as with a generator.
        kept: The batches to repeat, by their numbers.
        pulled: How many batches the iterator has yielded.
        delivered: How many batches the latest pass has delivered.
    """

    def __init__(self, iterator: Iterator[Any], once: bool) -> None:
        self.iterator, self.once = iterator, once
        self.kept: dict[int, Any] = {}
        self.pulled = self.delivered = 0
        self.ended = False

    @property
    def spent(self) -> bool:
        """Whether the iterator has ended, and all of its batches have been delivered."""
        return self.ended and self.delivered == self.pulled > 0


class _ReadingPass(_passes.StreamPass):
    """A pass that continues where the previous pass over the same iterator stopped.

    If that pass delivered no more than `LONGEST_PEEK` batches, this one starts from the first batch
    again.
    """

    def __init__(self, adapter: "StreamAdapter", reading: _Reading) -> None:
        self._adapter, self._reading = adapter, reading
        self._spent = reading.spent
        self._fetched = self._step = reading.delivered if reading.delivered > LONGEST_PEEK else 0

    def fetch(self) -> Any:
        adapter, reading, number = self._adapter, self._reading, self._fetched
        if self._spent:
            raise adapter._exhausted()
        again = reading.once and number < LONGEST_PEEK
        if number < reading.pulled:
            batch = adapter._copied(reading.kept[number]) if again else reading.kept[number]
        else:
            batch = adapter._pull(reading)
            if reading.once:
                reading.kept[number] = adapter._copied(batch) if again else batch
        self._fetched += 1
        if self._fetched == adapter._stated and not reading.ended:
            # The caller stops at num_batches, so check here that the data really ends.
            with contextlib.suppress(StopIteration):
                adapter._pull(reading)
        return batch

    def advance(self) -> None:
        self._reading.delivered = self._step = self._step + 1
        if self._step > LONGEST_PEEK:
            for number in [number for number in self._reading.kept if number < self._step]:
                del self._reading.kept[number]


class StreamAdapter(DataAdapter):
    """Gives the batches of an iterable, or of a function that returns one.

    Args:
        data: The iterable or the function.
        group: If given, the elements are examples, and this is the batch size.
        num_batches: The number of batches in a pass, if `data` has no `len()`.
        prefetches: Whether `data` prepares elements ahead of their use.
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
        self._data, self.builtin_prefetch = data, prefetches
        self._group = None if group is None else core.as_integer("batch_size", group, 1)
        self.batch_size = self._group
        self._fresh, self._shared = True, group is None
        self._refills = not isinstance(data, list)
        self._stated = (
            None if num_batches is None else core.as_integer("num_batches", num_batches, 0)
        )
        self._reading: _Reading | None = None
        self._has_yielded = False

    def batches(self) -> Iterator[Any]:
        """Returns a pass."""
        return _passes.BatchIterator(self._open, _passes.unchanged)

    def set_epoch(self, epoch: int) -> None:
        """Calls `set_epoch` on the data, its dataset and its samplers, where they have it."""
        batch_sampler = getattr(self._data, "batch_sampler", None)
        parts = [getattr(self._data, name, None) for name in ("dataset", "sampler")]
        parts += [self._data, batch_sampler, getattr(batch_sampler, "sampler", None)]
        for part in {id(part): part for part in parts if hasattr(part, "set_epoch")}.values():
            part.set_epoch(epoch)  # type: ignore[union-attr]
            if self._reading and not self._reading.once:
                self._reading = None  # It was opened for a sample, in another epoch's order.

    @property
    def num_batches(self) -> int | None:
        """The batches in a pass, if the data has a length or the caller gave one."""
        if self._stated is not None or (size := self._size()) is None:
            return self._stated
        return -(-size // (self._group or 1))

    @property
    def _endless(self) -> bool:
        return self._length() == sys.maxsize  # As Grain gives it for an endless dataset.

    def _length(self) -> int | None:
        try:
            return len(self._data)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return None

    def _size(self) -> int | None:
        unknown = self._endless or isinstance(self._data, Iterator) or is_filtered(self._data)
        return None if unknown else self._length()

    def _rest(self) -> int | None:
        size = self._size()
        return None if size is None or self._group is None else size % self._group

    def _opened(self) -> _Reading:
        """Opens the data, unless an iterator is still open from sampling or is the only one there is."""
        if self._reading is None:
            data = self._data
            elements = iter(data() if callable(data) and not isinstance(data, Iterable) else data)
            # An iterable may return the same stored iterator from every iter() call.
            once = any(elements is each for each in (data, *getattr(data, "__dict__", {}).values()))
            elements = _grouped(elements, self._group) if self._group else elements
            self._reading = _Reading(elements, once)
        return self._reading

    def _open(self) -> _passes.Pass:
        reading = self._opened()
        if not reading.once:
            self._reading = None
        return _ReadingPass(self, reading)

    def _peek(self, count: int) -> Iterator[Any]:
        # The next pass reuses this iterator, since the data may not be able to start again.
        reading = self._opened()
        if reading.spent:
            raise self._exhausted()
        first = min(reading.kept, default=reading.pulled)
        for number in range(first, first + count):
            if number == reading.pulled:
                try:
                    reading.kept[number] = self._copied(self._pull(reading))
                except StopIteration:
                    return
            yield reading.kept[number]

    def _pull(self, reading: _Reading) -> Any:
        try:
            batch = next(reading.iterator)
        except StopIteration:
            reading.ended = True
            if self._has_yielded and not reading.pulled:
                raise self._exhausted() from None
            if self._stated in (None, reading.pulled):
                raise
            raise core.ArgumentError(
                f"num_batches is {self._stated}, but a pass gave {reading.pulled}."
            ) from None
        if reading.pulled == self._stated:
            raise core.ArgumentError(f"num_batches is {self._stated}, but a pass has more.")
        reading.pulled += 1
        self._has_yielded = True
        return self._copied(batch) if self._copy and self._shared else batch

    def _copied(self, raw: Any) -> core.Batch:
        """Copies a batch, which the user may edit and a generator may overwrite."""
        return nest.map_leaves(batches.copy_leaf, self._plain(raw))

    def _exhausted(self) -> ExhaustedError:
        return ExhaustedError(
            f"This {type(self._data).__name__} is exhausted: it has been read to its end, and cannot "
            "start again. For several epochs, give adapt() a function that makes a new one."
        )


def _grouped(examples: Iterator[Any], size: int) -> Iterator[core.Batch]:
    # Copied one by one, because a generator may yield the same array again with new content.
    kept = (
        nest.map_leaves(batches.copy_leaf, _conversion.as_batch(example)) for example in examples
    )
    while group := list(itertools.islice(kept, size)):
        yield _arrays.stacked(group)
