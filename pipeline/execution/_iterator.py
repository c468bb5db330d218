"""The iterator over one pass of a Loader, which starts its threads or workers."""

import collections
import dataclasses
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from feedline import core
from feedline.pipeline.execution._local_maker import LocalMaker
from feedline.pipeline.execution._prefetch import Maker, Prefetcher
from feedline.pipeline.execution._reused_arrays import ReuseCheck
from feedline.pipeline.execution._stats import LoaderTotals
from feedline.pipeline.execution._steps import Made, Run, Steps, slice_rows


class Cursor:
    """A loader's position. A seek makes a new one, which older iterators cannot move."""

    def __init__(self, step: int) -> None:
        self.start = step  # Where the next iter() starts.
        self.step = step
        self.restarted = False  # Whether batches have been repeated since the last complete pass.


@dataclasses.dataclass
class History:
    """What a Loader's passes leave for the next. A pickled copy is empty.

    Attributes:
        step_bytes: The memory that a step took in the latest pass.
        threads: The number of threads that the latest pass came to, if the user has not chosen one.
        idle: The worker processes that have finished a pass and are waiting for the next.
        varying: The leaves in which workers are known to differ for a good reason, such as being random.
    """

    totals: LoaderTotals = dataclasses.field(default_factory=LoaderTotals)
    step_bytes: int | None = None
    threads: int | None = None
    idle: list[Any] = dataclasses.field(default_factory=list)
    varying: set[str] = dataclasses.field(default_factory=set)

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()


class _Loader(Protocol):
    """What an iterator needs of its `Loader`."""

    _steps: Steps
    _cursor: Cursor
    _history: History
    _limits: tuple[int | None, int | None]
    _threads: int | None
    skipped: int

    @property
    def threads(self) -> int: ...

    @property
    def workers(self) -> int: ...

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
        self._loader, self._cursor, self._totals = loader, loader._cursor, loader._history.totals
        self.step = self._fetched = start
        self.stop = loader._steps.schedule.end_of_pass(start)
        self._workers = loader.workers if workers is None else workers
        self._before_step = before_step
        self._lock = core.ForkSafeLock()
        self._ready: collections.deque[Made] = collections.deque()
        self._rest: core.Batch = None
        self._error: BaseException | None = None
        self._prefetcher: Prefetcher | None = None
        self._maker: Maker | None = None
        self._close_prefetcher: Any = None
        self._counted_until: float | None = None
        self._refills, self._loop_clock = 0, (0, 0.0)

    def __next__(self) -> core.Batch:
        with self._lock.held:
            try:
                batch = self.fetch()
                self.advance()
            except BaseException:  # Ctrl-C may come after a batch has left the queue.
                self.close()
                raise
            return batch

    def fetch(self) -> core.Batch:
        """Returns the next batch, without counting it as delivered."""
        if not self._ready:
            self._refill()
        batch, rows, size, skipped = self._ready.popleft()
        if type(batch) is int:
            batch = slice_rows(self._rest, batch, batch + rows)
        self._fetched += 1
        self._loader.skipped += skipped
        totals, now = self._totals, time.perf_counter()
        totals.batches += 1
        totals.rows += rows
        totals.bytes += size
        totals.seconds += now - (self._counted_until or now)
        self._counted_until = now
        return batch

    @property
    def may_overwrite(self) -> bool:
        """Whether the next `fetch()` may write into the last batch, as `threads=0` allows."""
        return self._prefetcher is None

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
        self._rest = None
        self._error = self._prefetcher = self._maker = self._counted_until = None
        if self._close_prefetcher:
            self._close_prefetcher()

    def _refill(self) -> None:
        if self._fetched == self.stop:
            raise StopIteration
        self._refills += 1
        if self._refills.bit_count() == 1:  # Ever more rarely, so that it costs nothing.
            self._loader._check_process()
        started, totals = time.perf_counter(), self._totals
        thread, before = self._loop_clock
        if thread == threading.get_ident() and self._counted_until:
            totals.loop_cpu_seconds += time.thread_time() - before
        self._counted_until = self._counted_until or started
        try:
            if self._error is None:
                run = self._next_run()
                self._ready.extend(run.made)
                self._error, self._rest = run.error, run.rest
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
        self._loop_clock = threading.get_ident(), time.thread_time()

    def _next_run(self) -> Run:
        if self._maker is None or (self._prefetcher and self._prefetcher.owner != os.getpid()):
            self._maker = self._start(self._fetched, self.stop)
        if self._prefetcher is None:
            return self._maker.make(range(self._fetched, self._fetched + 1))
        prefetcher, history, totals = self._prefetcher, self._loader._history, self._totals
        threads, run = prefetcher.threads, prefetcher.take()
        history.step_bytes, totals.short_of_memory = (
            prefetcher.step_bytes,
            prefetcher.short_of_memory,
        )
        if prefetcher.threads != threads:
            totals.threads = prefetcher.threads
            history.threads = history.threads if self._workers else totals.threads
        if prefetcher.gil.samples:
            totals.gil_share = prefetcher.gil.taken / prefetcher.gil.samples
        return run

    def _start(self, start: int, stop: int | None) -> Maker:
        """Returns the maker of these steps, and starts to prefetch them unless there are no threads."""
        steps, history, threads = self._loader._steps, self._loader._history, self._loader.threads
        chosen = self._loader._threads
        maker: Maker
        if self._workers:
            from feedline.pipeline.execution._workers import WorkerGroup  # Slow to import.

            each, alone = 1 if self._before_step or chosen == 0 else chosen, self._workers == 1
            job = _InWorker(steps, start, stop, self._before_step, alone, threaded=(each or 1) > 1)
            sample = functools.partial(steps.batch_at, start)
            maker = WorkerGroup(self._workers, job, sample, history.idle, history.varying, each)
            threads = maker.threads
        else:
            maker = LocalMaker(steps, start, stop, ahead=threads > 0)
            maker.most_threads = core.usable_cpus() if chosen is None else None
        self._totals.threads, self._totals.workers = threads, self._workers
        if stop is not None and not self._workers:
            threads = min(threads, stop - start)
        if threads:
            maker.sources = steps.order.sources if steps.joinable else 1
            limits = *self._loader._limits, history.step_bytes
            self._prefetcher = Prefetcher(maker, threads, start, stop, *limits)
            self._close_prefetcher = weakref.finalize(self, self._prefetcher.close)
            self._close_prefetcher.atexit = False  # At exit, _close_all closes them together.
        return maker


@dataclasses.dataclass
class _InWorker:
    """Makes a worker's runs, on any of its threads."""

    steps: Steps
    start: int
    stop: int | None
    before_step: Callable[[int], object] | None
    alone: bool  # Several workers that looked ahead would each fetch the rows of all.
    threaded: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._check = ReuseCheck()
        self._maker = LocalMaker(self.steps, self.start, self.stop, ahead=False)

    def __call__(self, run: range) -> Run:
        if self.alone:
            self._maker.announce(run)
        # A reply is a copy, so on one thread only the batches of one run can overwrite each other.
        check = self._check if self.threaded or len(run) > 1 else None
        return self.steps.make(run, self._wanted, check)

    def _wanted(self, step: int) -> bool:
        if self.before_step:
            self.before_step(step)
        return True
