"""The iterator over one pass of a Loader, and the position that it advances."""

import collections
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from feedline import core
from feedline.pipeline.execution._executor import Executor
from feedline.pipeline.execution._prefetch import Maker, Prefetcher
from feedline.pipeline.execution._steps import Made, Run


class Cursor:
    """A loader's position. A seek makes a new one, which older iterators cannot move."""

    def __init__(self, step: int) -> None:
        self.start = step  # Where the next iter() starts.
        self.step = step
        self.restarted = False  # Whether batches have been repeated since the last complete pass.


class _Loader(Protocol):
    """What an iterator needs of its `Loader`."""

    _cursor: Cursor
    _executor: Executor
    skipped: int

    def state_dict(self, step: int | None = None) -> dict[str, Any]: ...

    def _check_process(self) -> None: ...


class LoaderIterator(Iterator[core.Batch]):
    """Iterates over one pass of a Loader, or the rest of one. `iter(loader)` returns it.

    Its threads stop when the pass ends, or when the iterator is closed or garbage-collected. It is also a
    context manager. Several threads may call `next()`, and each batch goes to one of them. After an error
    or Ctrl-C, the next call tries the same step again.

    `next()` is `fetch()` followed by `advance()`. Code that reads ahead of the training loop calls them
    separately, so that the Loader's state counts only the batches that have reached the loop.

    Args:
        loader: The Loader to iterate over.
        start: The first step.
        workers: The number of worker processes. The default is the Loader's.
        before_step: A function that a worker calls with each step before it makes that batch.

    Attributes:
        step: The step after the last batch that was delivered.
        stop: The step at which the pass ends, or None if it never ends.
    """

    def __init__(
        self,
        loader: _Loader,
        start: int,
        workers: int | None = None,
        before_step: Callable[[int], object] | None = None,
    ) -> None:
        self._loader, self._cursor, self._executor = loader, loader._cursor, loader._executor
        self.step = self._fetched = start
        self.stop = self._executor.steps.schedule.end_of_pass(start)
        self._workers = self._executor.workers if workers is None else workers
        self._before_step = before_step
        self._lock = core.ForkSafeLock()
        self._ready: collections.deque[Made] = collections.deque()
        self._error: BaseException | None = None
        self._prefetcher: Prefetcher | None = None
        self._maker: Maker | None = None
        self._close_prefetcher: Any = None
        self._counted_until: float | None = None
        self._refills = 0

    def __next__(self) -> core.Batch:
        with self._lock.held:
            batch = self.fetch()
            self.advance()
            return batch

    def fetch(self) -> core.Batch:
        """Returns the next batch, without counting it as delivered."""
        if not self._ready:
            self._refill()
        batch, rows, size, skipped = self._ready.popleft()
        self._fetched += 1
        self._loader.skipped += skipped
        totals, now = self._executor.totals, time.perf_counter()
        totals.batches += 1
        totals.rows += rows
        totals.bytes += size
        totals.seconds += now - (self._counted_until or now)
        self._counted_until = now
        return batch

    def advance(self) -> None:
        """Counts one more batch as delivered, which advances the Loader's state."""
        self._cursor.step = self.step = self.step + 1
        if self.step == self.stop:
            self._cursor.start, self._cursor.restarted = self.step, False
            self.close()

    def state_dict(self) -> dict[str, Any]:
        """Returns the Loader's state after the batches that this iterator has delivered."""
        return self._loader.state_dict(self.step)

    def close(self) -> None:
        """Stops the threads and discards the undelivered batches. A later `next()` makes them again."""
        with self._lock.unless_stuck() as free:
            if free:
                self._fetched = self.step
                self._end_threads()
            elif self._close_prefetcher:
                self._close_prefetcher()  # The thread that waits in next() gets an error.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end_threads(self) -> None:
        self._ready.clear()
        self._error = self._prefetcher = self._maker = self._counted_until = None
        if self._close_prefetcher:
            self._close_prefetcher()

    def _refill(self) -> None:
        if self._fetched == self.stop:
            raise StopIteration
        self._refills += 1
        if self._refills.bit_count() == 1:  # Ever more rarely, so that it costs nothing.
            self._loader._check_process()
        started, totals = time.perf_counter(), self._executor.totals
        self._counted_until = self._counted_until or started
        try:
            if self._error is None:
                run = self._next_run()
                self._ready.extend(run.made)
                self._error = run.error
                totals.read_seconds += run.read_seconds
                totals.transform_seconds += run.transform_seconds
                totals.cpu_seconds += run.cpu_seconds
            if self._error is not None and not self._ready:
                raise self._error
        except BaseException as error:
            if self._prefetcher and isinstance(error, KeyboardInterrupt):
                self._prefetcher.interrupted = True
            self._end_threads()
            raise
        totals.wait_seconds += time.perf_counter() - started

    def _next_run(self) -> Run:
        executor, step = self._executor, self._fetched
        if self._prefetcher is None or self._prefetcher.owner != os.getpid():
            started = self._maker or executor.start(
                step, self.stop, self._workers, self._before_step
            )
            if isinstance(started, Maker):
                self._maker = started
                return started.make(range(step, step + 1))
            self._prefetcher = started
            self._close_prefetcher = weakref.finalize(self, self._prefetcher.close)
            self._close_prefetcher.atexit = False  # At exit, _close_all closes them together.
        run = self._prefetcher.take()
        executor.step_bytes = self._prefetcher.step_bytes
        executor.totals.short_of_memory = self._prefetcher.short_of_memory
        return run
