"""One pass over an adapter's data, and the iterators that deliver its batches."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from feedline import core

Convert = Callable[[Any], Any]


class Pass(Protocol):
    """A pass in which fetching a batch and counting it as delivered are separate calls.

    That lets an iterator read ahead without moving the saved position. `pipeline.LoaderIterator`
    has this interface.
    """

    def fetch(self) -> Any:
        """Returns the next batch, or raises StopIteration."""

    def advance(self) -> None:
        """Counts one more batch as delivered."""

    def state_dict(self) -> dict[str, Any]:
        """Returns the state after the batches that were delivered."""

    def close(self) -> None:
        """Stops the threads, and frees what was read ahead."""


def not_resumable() -> core.ArgumentTypeError:
    """Returns the error to raise when a stream is asked to save or load a state."""
    return core.ArgumentTypeError(
        "This data is read as a stream, so it cannot be resumed. Resuming needs random access: a "
        "Loader, a Source, arrays or an indexable dataset."
    )


class StreamPass:
    """A pass over an iterator."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def fetch(self) -> Any:
        """Returns the next batch."""
        return next(self._batches)

    def advance(self) -> None:
        """Does nothing."""

    def state_dict(self) -> dict[str, Any]:
        """Raises, since a stream has no state."""
        raise not_resumable()

    def close(self) -> None:
        """Does nothing, since the iterator may belong to the user."""


class LazyPass:
    """A pass that is opened when it is first used."""

    def __init__(self, opener: Callable[[], Pass]) -> None:
        self._opener = opener
        self._opened: Pass | None = None

    @property
    def _pass(self) -> Pass:
        if self._opened is None:
            self._opened = self._opener()
        return self._opened

    def fetch(self) -> Any:
        """Returns the next batch."""
        return self._pass.fetch()

    def advance(self) -> None:
        """Counts one more batch as delivered."""
        self._pass.advance()

    def state_dict(self) -> dict[str, Any]:
        """Returns the state after the batches that were delivered."""
        return self._pass.state_dict()

    def close(self) -> None:
        """Closes the pass, if it was opened."""
        if self._opened is not None:
            self._opened.close()


class BatchIterator(Iterator[Any]):
    """An iterator over one pass, which `get_numpy_iterator` and `get_jax_iterator` return.

    You do not construct one yourself. If you leave a pass early, call `close` or use the iterator
    in a `with` block to stop its threads at once.
    """

    def __init__(self, batches: Pass, convert: Convert) -> None:
        self._pass, self._convert = batches, convert
        self._fetch, self._advance = batches.fetch, batches.advance
        self._lock = core.ForkSafeLock()

    def __next__(self) -> Any:
        with self._lock.held:
            batch = self._fetch()
            try:
                batch = self._convert(batch)
            except BaseException:
                self.close()
                raise
            self._advance()
            return batch

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the batches that this iterator has delivered.

        Batches that were only read ahead do not count. Give the result to the adapter's
        `load_state_dict`.

        Raises:
            ArgumentTypeError: The data is a stream, which cannot be resumed.
        """
        return self._pass.state_dict()

    def close(self) -> None:
        """Stops the Loader's threads for this pass."""
        with self._lock.unless_stuck():
            self._pass.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AheadIterator(BatchIterator):
    """Converts `ahead` batches early, so that their copies to a device overlap the user's work.

    Args:
        batches: The pass.
        convert: Starts a batch's copy.
        ahead: The number of batches to keep in flight.
        finish: Applied to a batch as it is delivered.
    """

    def __init__(
        self, batches: Pass, convert: Convert, ahead: int, finish: Convert | None = None
    ) -> None:
        super().__init__(batches, convert)
        self._ahead, self._finish = core.as_integer("prefetch", ahead, 0), finish
        self._started: collections.deque[Any] = collections.deque()
        self._end: Exception | None = None

    def __next__(self) -> Any:
        with self._lock:
            return self._next()

    def _next(self) -> Any:
        try:
            while self._end is None and len(self._started) <= self._ahead:
                self._started.append(self._convert(self._fetch()))
        except Exception as error:  # Raised after the earlier batches, StopIteration included.
            self._end = error
        except BaseException:
            self.close()
            raise
        if self._end and not self._started:
            end = self._end
            self.close()
            raise end
        batch = self._started.popleft()
        try:
            batch = self._finish(batch) if self._finish else batch
        except BaseException:
            self.close()
            raise
        self._advance()
        return batch

    def close(self) -> None:
        """Stops the Loader's threads, and drops the batches that are in flight."""
        with self._lock.unless_stuck() as free:
            if free:
                self._started.clear()
                self._end = None
            self._pass.close()


Opener = Callable[[], BatchIterator]
"""Starts a pass each time that it is called."""
