"""Worker threads that make batches ahead of the consumer, and hand them over in order."""

import atexit
import collections
import os
import queue
import threading
import time
import weakref

from feedline.core import batches
from feedline.pipeline.execution._steps import Made, Steps

# Waking a thread costs as much as reading a few hundred small records, so a worker takes a run of
# steps that lasts about this long. The length of a run affects speed only.
_SECONDS_PER_RUN = 0.002
_LONGEST_RUN = 128

# A run that outgrows a core's own cache is slower than several shorter ones.
_BYTES_PER_RUN = 1 << 20

# A worker cannot be interrupted inside a read, so nobody waits for it for longer than this.
_PATIENCE_SECONDS = 1.0
_PATIENCE_AT_EXIT_SECONDS = 10.0


class Run:
    """Consecutive steps that one worker makes.

    Attributes:
        made: Their batches, up to the first that failed.
        error: Why that one failed.
    """

    def __init__(self, steps: range) -> None:
        self.steps = steps
        self.made: list[Made] = []
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.unfinished = threading.Lock()
        self.unfinished.acquire()


class Prefetcher:
    """Makes the steps from `start` up to `stop`, or for ever. One thread consumes them.

    Args:
        steps: What makes a batch.
        start: The first step.
        stop: The step after the last.
        threads: The number of workers.
        prefetch: The most batches to hold, made or in the making. If None, two runs a worker.
    """

    def __init__(
        self, steps: Steps, start: int, stop: int | None, threads: int, prefetch: int | None
    ) -> None:
        self.owner = os.getpid()
        self._steps = steps
        self._start = self._next = start
        self._stop = stop
        self._depth = min(2 * threads, prefetch or 2 * threads)
        self._longest_run = _LONGEST_RUN if getattr(steps.source, "rowwise", False) else 1
        if prefetch is not None:
            # The consumer holds the rest of one more run.
            self._longest_run = max(1, min(self._longest_run, prefetch // (self._depth + 1)))
            self._depth = prefetch if self._longest_run == 1 else self._depth
        self._run_length = 1
        self._pending: collections.deque[Run] = collections.deque()
        self._todo: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        self._closed = False
        self._threads = threads
        self._workers: list[threading.Thread] = []
        _ALIVE.add(self)

    def take(self) -> Run:
        """Waits for the next run."""
        self._submit()
        run = self._pending.popleft()
        run.unfinished.acquire()
        if run.error is None:
            if run.steps.start == self._start and self._longest_run > 1:
                fitting = _BYTES_PER_RUN // max(batches.size_in_bytes(run.made[0][0]), 1)
                self._longest_run = min(self._longest_run, fitting)
            affordable = int(_SECONDS_PER_RUN * len(run.steps) / max(run.seconds, 1e-6))
            self._run_length = max(1, min(affordable, 4 * len(run.steps), self._longest_run))
            self._submit()
        return run

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Ends the workers. It is safe in a finalizer, on any thread."""
        if self.owner != os.getpid():
            return  # A forked child has none of them.
        self._closed = True
        for _ in self._workers:
            self._todo.put(None)
        if threading.current_thread() not in self._workers:
            deadline = time.monotonic() + patience
            for worker in self._workers:
                worker.join(max(0, deadline - time.monotonic()))

    def _submit(self) -> None:
        while len(self._pending) < self._depth and self._next != self._stop:
            end = self._next + self._run_length
            run = Run(range(self._next, end if self._stop is None else min(end, self._stop)))
            self._next = run.steps.stop
            self._pending.append(run)
            self._todo.put(run)
            if len(self._workers) < self._threads:
                worker = threading.Thread(target=self._work, name="feedline-loader", daemon=True)
                worker.start()
                self._workers.append(worker)

    def _work(self) -> None:
        # A transform may wait on anything. A read alone is timed on the processor, so that waiting
        # for the GIL does not shorten the runs just when long ones help most.
        clock = time.perf_counter if self._steps.transform else time.thread_time
        while (run := self._todo.get()) and not self._closed:
            started = clock()
            try:
                for made in self._steps.make(run.steps):
                    run.made.append(made)
                    if self._closed:
                        break
            except BaseException as error:
                run.error = error
            run.seconds = clock() - started
            run.unfinished.release()


_ALIVE: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Lets workers leave native code before the interpreter is torn down around them."""
    for prefetcher in list(_ALIVE):
        prefetcher.close(_PATIENCE_AT_EXIT_SECONDS)
