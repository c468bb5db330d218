"""One pass over a Loader, and the position that it moves."""

from __future__ import annotations

import collections
import os
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from feedline import core
from feedline.pipeline.execution._prefetch import Prefetcher
from feedline.pipeline.execution._steps import Made

if TYPE_CHECKING:
    from feedline.pipeline._loader import Loader


class Cursor:
    """A loader's position. A seek makes a new one, which older iterators cannot move."""

    def __init__(self, step: int) -> None:
        self.start = step  # Where the next iter() starts.
        self.step = step


class LoaderIterator(Iterator[core.Batch]):
    """One pass, or the rest of one. Its threads end with it, or when it is dropped or closed.

    After an error or Ctrl-C it stays at the step that failed, and `next()` tries that step again.

    `next()` is `fetch()` and then `advance()`. What reads ahead of the user calls them apart, so
    that the loader's state counts only the batches that have reached the user.

    Attributes:
        step: The step after the last one that was handed out.
        stop: The step at which the pass ends, or None.
    """

    def __init__(self, loader: Loader, start: int) -> None:
        self.step = self._fetched = start
        self.stop = loader._steps.schedule.end_of_pass(start)
        self._loader = loader
        self._cursor = loader._cursor
        self._ready: collections.deque[Made] = collections.deque()
        self._error: BaseException | None = None
        self._prefetcher: Prefetcher | None = None
        self._close_prefetcher: Any = None

    def __next__(self) -> core.Batch:
        batch = self.fetch()
        self.advance()
        return batch

    def fetch(self) -> core.Batch:
        """Returns a further batch, and does not count it as handed out yet."""
        if not self._ready:
            self._refill()
        batch, skipped = self._ready.popleft()
        self._loader.skipped += skipped
        self._fetched += 1
        return batch

    def advance(self) -> None:
        """Counts one more batch as handed out."""
        self._cursor.step = self.step = self.step + 1
        if self.step == self.stop:
            self._cursor.start = self.step
            self.close()

    def state_dict(self) -> dict[str, Any]:
        """Returns the loader's state after the batches that this iterator has handed out."""
        return self._loader.state_dict(self.step)

    def close(self) -> None:
        """Ends the threads and drops what was not handed out. `next()` would make it again."""
        self._fetched = self.step
        self._end_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end_threads(self) -> None:
        self._ready.clear()
        self._error = self._prefetcher = None
        if self._close_prefetcher:
            self._close_prefetcher()

    def _refill(self) -> None:
        step, threads = self._fetched, self._loader.threads
        if step == self.stop:
            raise StopIteration
        try:
            if not threads:
                self._ready.extend(self._loader._steps.make(range(step, step + 1)))
            elif self._error is None:
                run = self._running(threads).take()
                self._ready.extend(run.made)
                self._error = run.error
            if self._error is not None and not self._ready:
                raise self._error
        except BaseException:
            self._end_threads()
            raise

    def _running(self, threads: int) -> Prefetcher:
        if self._prefetcher is None or self._prefetcher.owner != os.getpid():
            steps, prefetch = self._loader._steps, self._loader._prefetch
            self._prefetcher = Prefetcher(steps, self._fetched, self.stop, threads, prefetch)
            self._close_prefetcher = weakref.finalize(self, self._prefetcher.close)
        return self._prefetcher
