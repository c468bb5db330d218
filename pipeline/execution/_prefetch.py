"""Threads that make batches ahead of the consumer, and deliver them in order.

The unit of work is a run: one or more consecutive steps.
"""

import atexit
import collections
import os
import sys
import time
import weakref
from collections.abc import Callable

import numpy as np

from feedline import core
from feedline.pipeline.execution._sizing import GilProbe, ThreadTuner, bytes_ahead
from feedline.pipeline.execution._steps import Run

SHARE_AHEAD = 1 / 8
"""Reading ahead is wasted if the loop ends early, so it is limited to this fraction of the steps so far."""

# Waking a thread costs as much as reading a few hundred small records, so a thread takes a run of
# steps that lasts about this long. The length of a run affects speed only.
_SECONDS_PER_RUN = 0.002
_LONGEST_RUN = 128

# A run that outgrows a core's own cache is slower than several shorter ones.
_BYTES_PER_RUN = 4 << 20
# Steps that are read one by one do not share the cache, so their runs can be longer.
_BYTES_PER_RUN_OF_SINGLE_STEPS = 9 << 20
# malloc keeps only so much of the memory of `bytes` objects, and the system must clear the rest again.
_OBJECT_BYTES_PER_RUN = 2 << 20
_LARGEST_NOTED_BLOCK = 31 << 20  # By glibc's malloc.

# Each source of a mixture adds a fixed cost to a run, so the limits above grow with their number.
_SOURCES_PER_RUN = 4
_MOST_SCALE = 64

# A run that is one call holds the GIL for about 0.3 ms, whatever its length, and it may take 5 ms to get
# the GIL from a busy loop. So such runs are this many times as long, until the pass nears its end.
_SCALE_OF_ONE_CALL = 5
_SCALE_IF_CONTENDED = 4
# A worker is idle for about 0.5 ms between two runs.
_SCALE_IN_WORKER = 20

# Until the first batch is done, the memory per batch is unknown. So further batches are started one at a
# time, after waits that grow by this factor.
_RAMP_SECONDS, _RAMP_GROWTH = 0.25, 1.5

# After a large batch, the expected size decays by this factor with each run of smaller ones.
_FORGETTING = 0.9

# A shorter pass is not worth a thread that samples the GIL.
_SECONDS_UNPROBED = 0.05

# A thread cannot be interrupted inside a read, so nobody waits for it for longer than this.
_PATIENCE_SECONDS = 0.5
_PATIENCE_AT_EXIT_SECONDS = 10.0


class Maker:
    """Makes runs of steps. This is all that a `Prefetcher` needs to know of the work.

    Attributes:
        single: Whether each step has a read of its own.
        rows_wanted: How many rows of notice the source last asked for. It is 0 if its data is in memory.
        timed_on_processor: Whether the length of a run is measured in CPU time.
        sources: How many sources one read is spread over.
        most_threads: If not None, the number of threads follows what helps, up to this.
        is_local: Whether the work is done in this process. If not, its runs tell of the GIL.
    """

    single = timed_on_processor = False
    rows_wanted, sources, is_local = 0, 1, True
    most_threads: int | None = None

    def prepare(self) -> None:
        """Is called once for each thread, before any run."""

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        """Makes the batches of these steps, stopping early at a step that is not `wanted`."""
        raise NotImplementedError

    def check(self, batch: core.Batch) -> None:
        """Is called with the first batch before it is delivered, and may raise."""

    def release(self, *, finished: bool) -> None:
        """Frees its resources. `finished` is true if all the steps were made and consumed."""


class Prefetcher:
    """Makes the steps from `start` up to `stop`, or for ever. One thread consumes them at a time.

    Args:
        maker: Does the work.
        threads: How many runs it makes at a time.
        start: The first step.
        stop: The step after the last.
        most_batches: The limit on the batches that are ready or in progress. None allows two runs
            for each thread.
        most_bytes: The limit on their memory, or None for the default. One batch is always allowed.
        step_bytes: The memory that a step took before, if that is known.

    Attributes:
        threads: How many runs it makes at a time now.
        gil: The samples of the GIL. They begin once the pass has lasted for a while.
        step_bytes: The memory that a step is expected to take: what is read, and the batch.
        short_of_memory: Whether the limit in bytes keeps some threads idle.
        longest_seconds: The longest that a run has taken, if any has finished.
        interrupted: Whether Ctrl-C has been pressed.
    """

    def __init__(
        self,
        maker: Maker,
        threads: int,
        start: int,
        stop: int | None,
        most_batches: int | None,
        most_bytes: int | None,
        step_bytes: int | None,
    ) -> None:
        self.owner, self.step_bytes = os.getpid(), step_bytes
        self.longest_seconds: float | None = None
        self.short_of_memory = self.interrupted = False
        self._maker, self._next, self._stop = maker, start, stop
        self._most_batches = most_batches
        self._most_bytes = most_bytes or bytes_ahead()
        self._stretch = _SCALE_OF_ONE_CALL if maker.timed_on_processor else 1
        self._spread = min(max(1, maker.sources // _SOURCES_PER_RUN), _MOST_SCALE)
        self._scale = max(self._stretch, self._spread)
        self._stretch = self._stretch if maker.is_local else _SCALE_IN_WORKER
        self._seconds = _SECONDS_PER_RUN * max(self._stretch, self._spread)
        self.gil, self._probing_from = GilProbe(), time.perf_counter() + _SECONDS_UNPROBED
        self._tuner = maker.most_threads and ThreadTuner(threads, maker.most_threads, self.gil)
        self._run_length, self._taken = 1, 0
        self._pending: collections.deque[tuple[core.Task[Run], int]] = collections.deque()
        self._begun = self._closed = False
        self._pool = core.ThreadPool(threads, "feedline-loader", keep_idle=True)
        self._use(threads)
        _ALIVE.add(self)
        for _ in range(threads):
            self._pool.submit(maker.prepare)

    def _use(self, threads: int) -> None:
        self.threads, self._pool.threads = threads, max(threads, self._pool.threads)
        self._depth = min(2 * threads, self._most_batches or 2 * threads)
        self._longest_run = _LONGEST_RUN * self._scale
        if most := self._most_batches:
            # The consumer holds the rest of one more run.
            self._longest_run = max(1, min(self._longest_run, most // (self._depth + 1)))
            self._depth = most if self._longest_run == 1 else self._depth

    def take(self) -> Run:
        """Waits for the next run."""
        if (started := time.perf_counter()) > self._probing_from and self._maker.is_local:
            self.gil.start()
        self._submit()
        (task, count), wait, waited = self._pending[0], _RAMP_SECONDS, 0.0
        while not (self._closed or task.wait(core.WAKE_SECONDS)):
            waited += core.WAKE_SECONDS * self._begun
            if waited >= wait and not self.step_bytes:
                self._submit(len(self._pending) + 1)
                wait, waited = wait * _RAMP_GROWTH, waited - wait
        if self._closed:
            return Run(
                error=core.ArgumentError("Another thread closed this iterator during next().")
            )
        run = task.result()
        self._pending.popleft()
        if not self._maker.is_local:
            self.gil.samples += run.gil[0]
            self.gil.taken += run.gil[1]
        if self._tuner:
            self._tuner.add(time.perf_counter() - started, run.cpu_seconds)
            if self._tuner.threads != self.threads:
                self._use(self._tuner.threads)
        is_first = self.longest_seconds is None
        self.longest_seconds = max(run.seconds, self.longest_seconds or 0)
        if run.error is None:
            size = (run.read_bytes + sum(made[2] for made in run.made)) // count
            self.step_bytes = max(size, int(_FORGETTING * (self.step_bytes or 0)), 1)
            most = _BYTES_PER_RUN_OF_SINGLE_STEPS if self._maker.single else _BYTES_PER_RUN
            fitting = min(most * self._scale, self._most_bytes // (self._depth + 1))
            seconds = run.seconds
            if self._maker.timed_on_processor:
                # If it had to wait for the GIL, it also interrupted the loop. Longer runs do so less often.
                seconds = run.cpu_seconds / (
                    _SCALE_IF_CONTENDED if seconds > 2 * run.cpu_seconds else 1
                )
            affordable = int(self._seconds * count / max(seconds, 1e-6))
            affordable = min(
                affordable, _OBJECT_BYTES_PER_RUN * self._spread // (run.object_bytes or 1)
            )
            self._taken += count
            if self._maker.rows_wanted:
                affordable = min(affordable, int(SHARE_AHEAD * self._taken / self._depth))
            self._run_length = max(
                1, min(affordable, fitting // self.step_bytes, 4 * count, self._longest_run)
            )
            self._submit()
        if is_first and run.made:
            if run.object_bytes:
                _keep_freed_memory(4 * max(run.object_bytes, _OBJECT_BYTES_PER_RUN * self._spread))
            self._maker.check(run.made[0][0])
        return run

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Ends the threads. It is safe in a finalizer, on any thread."""
        if self.owner != os.getpid():
            return  # A forked child has none of them.
        if not self._closed:
            self._closed = True
            self.gil.stop()
            self._maker.release(finished=self._next == self._stop and not self._pending)
        self._pool.close(patience)

    def _submit(self, most_runs: int = 1) -> None:
        """Queues runs up to the limits, or up to `most_runs` while their size is unknown."""
        if self.step_bytes:
            most_runs = max(1, self._most_bytes // (self.step_bytes * self._run_length))
            self.short_of_memory = most_runs < min(self.threads, self._depth)
        while len(self._pending) < min(most_runs, self._depth) and self._next != self._stop:
            count = self._run_length
            if self._stop is not None:
                # The last runs are shorter, so that the threads end together.
                left = self._stop - self._next
                count = min(count, left, max(left // self._depth, count // self._stretch, 1))
            steps = range(self._next, self._next + count)
            self._next = steps.stop
            self._pending.append((self._pool.submit(self._make, steps), len(steps)))

    def _make(self, steps: range) -> Run:
        self._begun = True
        return self._maker.make(steps, lambda _: not self._closed)


def _keep_freed_memory(size: int) -> None:
    """Makes malloc keep twice this much for reuse, as glibc's does once it has freed a block of this size.

    Otherwise the pages of each batch's `bytes` objects are cleared anew, which can double its cost.
    """
    np.empty(min(size, _LARGEST_NOTED_BLOCK), np.uint8)


_ALIVE: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Lets threads leave native code before the interpreter is torn down around them."""
    alive = list(_ALIVE)
    for prefetcher in alive:
        prefetcher.close(0)
    uncaught = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    # A step that takes far longer than any before it has probably hung.
    usual = max((each.longest_seconds or _PATIENCE_AT_EXIT_SECONDS for each in alive), default=0)
    hurried = uncaught or any(prefetcher.interrupted for prefetcher in alive)
    patience = 0 if hurried else min(3 * usual, _PATIENCE_AT_EXIT_SECONDS)
    deadline = time.monotonic() + max(patience, _PATIENCE_SECONDS)
    for prefetcher in alive:
        prefetcher.close(deadline - time.monotonic())
