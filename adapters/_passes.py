"""One pass over an adapter's data, and the iterators that deliver its batches."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from feedline import core, pipeline
from feedline.core import nest
from feedline.core.batches import copy_leaf

Convert = Callable[[Any], Any]


def unchanged(batch: Any) -> Any:
    """The conversion that does nothing."""
    return batch


def not_resumable() -> core.ArgumentTypeError:
    """Returns the error to raise when a stream is asked to save or load a state."""
    return core.ArgumentTypeError(
        "This data is read as a stream, so it cannot be resumed. Resuming needs random access: a "
        "Loader, a Source, arrays or an indexable dataset."
    )


class StreamPass:
    """A pass over an iterator, with the methods of `pipeline.LoaderIterator`.

    Fetching a batch and counting it as delivered are separate calls. That lets an iterator read ahead
    without moving the saved position.
    """

    may_overwrite = False  # The adapter copies a stream's batches.

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def fetch(self) -> Any:
        """Returns the next batch."""
        return next(self._batches)

    def advance(self) -> None:
        """Counts one more batch as delivered."""

    def state_dict(self) -> dict[str, Any]:
        """Raises, since a stream has no state."""
        raise not_resumable()

    def close(self) -> None:
        """Does nothing, since the iterator may belong to the user."""


Pass = StreamPass | pipeline.LoaderIterator


class BatchIterator(Iterator[Any]):
    """An iterator over one pass, which `get_numpy_iterator` and `get_jax_iterator` return.

    You do not construct one yourself. If you leave a pass early, call `close` or use the iterator
    in a `with` block to stop its threads at once.
    """

    def __init__(self, opener: Callable[[], Pass], convert: Convert, lazily: bool = False) -> None:
        self._opener, self._convert = opener, convert
        self._pass = None if lazily else opener()
        self._lock = core.ForkSafeLock()

    def _opened(self) -> Pass:
        if self._pass is None:
            self._pass = self._opener()
        return self._pass

    def __next__(self) -> Any:
        with self._lock.held:
            batches = self._pass or self._opened()
            try:
                batch = self._convert(batches.fetch())
                batches.advance()
            except BaseException:
                self.close()
                raise
            return batch

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the batches that this iterator has delivered.

        Batches that were only read ahead do not count. Give the result to the adapter's
        `load_state_dict`.

        Raises:
            ArgumentTypeError: The data is a stream, which cannot be resumed.
        """
        return self._opened().state_dict()

    def close(self) -> None:
        """Stops the Loader's threads for this pass."""
        with self._lock.unless_stuck():
            if self._pass is not None:
                self._pass.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AheadIterator(BatchIterator):
    """Converts `ahead` batches early, so that their copies to a device overlap the user's work.

    Args:
        opener: Starts the pass.
        start: Starts a batch's copy.
        ahead: The number of batches to keep in flight.
        finish: Applied to a batch as it is delivered.
        lazily: Whether the pass starts only when it is first used.
    """

    def __init__(
        self,
        opener: Callable[[], Pass],
        start: Convert,
        ahead: int,
        finish: Convert = unchanged,
        lazily: bool = False,
    ) -> None:
        self._ahead, self._finish = core.as_integer("prefetch", ahead, 0), finish
        self._started: collections.deque[Any] = collections.deque()
        self._end: Exception | None = None
        super().__init__(opener, start, lazily)

    def __next__(self) -> Any:
        with self._lock:
            try:
                batch = self._finish(self._oldest())
                self._opened().advance()
            except BaseException:
                self.close()
                raise
            return batch

    def _oldest(self) -> Any:
        try:
            while self._end is None and len(self._started) <= self._ahead:
                raw = self._opened().fetch()
                if self._opened().may_overwrite:
                    raw = nest.map_leaves(_kept, raw)
                self._started.append(self._convert(raw))
        except Exception as error:  # Raised after the earlier batches, StopIteration included.
            self._end = error
        if self._end and not self._started:
            raise self._end
        return self._started.popleft()

    def close(self) -> None:
        """Stops the Loader's threads, and drops the batches that are in flight."""
        with self._lock.unless_stuck() as free:
            if free:
                self._started.clear()
                self._end = None
            if self._pass is not None:
                self._pass.close()


def _kept(leaf: Any) -> Any:
    return copy_leaf(leaf) if isinstance(leaf, np.ndarray | core.Ragged) else leaf


Opener = Callable[[], BatchIterator]
"""Starts a pass each time that it is called."""
