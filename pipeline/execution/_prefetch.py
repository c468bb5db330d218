"""Threads that make batches ahead of the consumer, and deliver them in order.

The unit of work is a run: one or more consecutive steps.
"""

import atexit
import collections
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline import core
from feedline.pipeline.execution._lookahead import SHARE_AHEAD, Lookahead
from feedline.pipeline.execution._steps import Run, Steps

# Waking a thread costs as much as reading a few hundred small records, so a thread takes a run of
# steps that lasts about this long. The length of a run affects speed only.
_SECONDS_PER_RUN = 0.002
_LONGEST_RUN = 128

# A run that outgrows a core's own cache is slower than several shorter ones.
_BYTES_PER_RUN = 4 << 20
# Steps that are read one by one do not share the cache, so their runs can be longer.
_BYTES_PER_RUN_OF_SINGLE_STEPS = 9 << 20

# Each source of a mixture adds a fixed cost to a run, so the limits above grow with their number.
_SOURCES_PER_RUN = 4
_MOST_SCALE = 64

# Until the first batch is done, the memory per batch is unknown. So further batches are started one at a
# time, after waits that grow by this factor.
_RAMP_SECONDS, _RAMP_GROWTH = 0.25, 1.5

# After a large batch, the expected size decays by this factor with each run of smaller ones.
_FORGETTING = 0.9

# A thread cannot be interrupted inside a read, so nobody waits for it for longer than this.
_PATIENCE_SECONDS = 0.5
_PATIENCE_AT_EXIT_SECONDS = 10.0


class Maker:
    """Makes runs of the steps from `start` up to `stop`, on the thread that calls it."""

    _lookahead: Lookahead | None = None
    single = False  # Whether each step has a read of its own.

    def __init__(self, steps: Steps, start: int, stop: int | None) -> None:
        self._steps, self.single = steps, not steps.joinable
        hinted = steps.source.prefetch_rows is not None
        self._lookahead = Lookahead(steps, start, stop) if hinted else None
        # A run that is a single read is measured in CPU time, so that waiting for the GIL does not
        # shorten the runs just when long ones help most. Other runs may be waiting for I/O.
        self.timed_on_processor = steps.joinable and steps.transform is None

    @property
    def cold(self) -> bool:
        """Whether the source has said that its rows come from a disk or a server."""
        return bool(self._lookahead and self._lookahead.rows_wanted)

    def prepare(self) -> None:
        """Is called on the maker's thread before its first run."""

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        """Makes the batches of these steps, stopping early at a step that is not `wanted`."""
        if self._lookahead:
            self._lookahead.before(steps)
        return self._steps.make(steps, wanted)

    def release(self, *, finished: bool) -> None:
        """Frees its resources. `finished` is true if all the steps were made and consumed."""


class Limits(NamedTuple):
    """The limits on batches that are ready or in progress. `batches=None` allows two runs per thread."""

    batches: int | None
    bytes: int


class _Ticket:
    def __init__(self, steps: range) -> None:
        self.steps = steps
        self.begun = False
        self.result: queue.SimpleQueue[Run] = queue.SimpleQueue()


class Prefetcher:
    """Makes the steps from `start` up to `stop`, or for ever. One thread consumes them at a time.

    Args:
        makers: One for each thread.
        start: The first step.
        stop: The step after the last.
        limits: How far to go ahead. One batch is always allowed.
        step_bytes: The memory that a step took before, if that is known.
        sources: How many sources one read is spread over.
        check: Is called with the first batch, before it is delivered.

    Attributes:
        step_bytes: The memory that a step is expected to take: what is read, and the batch.
        short_of_memory: Whether the limit in bytes keeps some threads idle.
        longest_seconds: The longest that a run has taken, if any has finished.
        interrupted: Whether Ctrl-C has been pressed.
    """

    def __init__(
        self,
        makers: Sequence[Maker],
        start: int,
        stop: int | None,
        limits: Limits,
        step_bytes: int | None,
        sources: int = 1,
        check: Callable[[core.Batch], None] | None = None,
    ) -> None:
        self.owner = os.getpid()
        self.step_bytes, self._check = step_bytes, check
        self.longest_seconds: float | None = None
        self.short_of_memory = self.interrupted = False
        self._makers, self._next, self._stop, self._most_bytes = makers, start, stop, limits.bytes
        self._depth = min(2 * len(makers), limits.batches or 2 * len(makers))
        self._scale = min(max(1, sources // _SOURCES_PER_RUN), _MOST_SCALE)
        self._longest_run = _LONGEST_RUN * self._scale
        if limits.batches is not None:
            # The consumer holds the rest of one more run.
            self._longest_run = max(1, min(self._longest_run, limits.batches // (self._depth + 1)))
            self._depth = limits.batches if self._longest_run == 1 else self._depth
        self._run_length, self._taken = 1, 0
        self._pending: collections.deque[_Ticket] = collections.deque()
        self._todo: queue.SimpleQueue[_Ticket | None] = queue.SimpleQueue()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, args=[maker], name="feedline-loader", daemon=True)
            for maker in makers
        ]
        _ALIVE.add(self)
        for thread in self._threads:
            thread.start()

    def take(self) -> Run:
        """Waits for the next run."""
        self._submit()
        if self._closed:
            return _abandoned()
        ticket, wait, waited = self._pending[0], _RAMP_SECONDS, 0.0
        while True:
            try:
                run = ticket.result.get(timeout=core.WAKE_SECONDS)
                break
            except queue.Empty:
                waited += core.WAKE_SECONDS * ticket.begun
                if waited >= wait and not self.step_bytes:
                    self._submit(len(self._pending) + 1)
                    wait, waited = wait * _RAMP_GROWTH, waited - wait
        if self._closed:
            return _abandoned()
        count = len(self._pending.popleft().steps)
        self.longest_seconds = max(run.seconds, self.longest_seconds or 0)
        if run.error is None:
            size = (run.read_bytes + sum(made[2] for made in run.made)) // count
            self.step_bytes = max(size, int(_FORGETTING * (self.step_bytes or 0)), 1)
            most = _BYTES_PER_RUN_OF_SINGLE_STEPS if self._makers[0].single else _BYTES_PER_RUN
            fitting = min(most * self._scale, self._most_bytes // (self._depth + 1))
            seconds = run.cpu_seconds if self._makers[0].timed_on_processor else run.seconds
            affordable = int(_SECONDS_PER_RUN * self._scale * count / max(seconds, 1e-6))
            self._taken += count
            if self._makers[0].cold:
                affordable = min(affordable, int(SHARE_AHEAD * self._taken / self._depth))
            self._run_length = max(
                1, min(affordable, fitting // self.step_bytes, 4 * count, self._longest_run)
            )
            self._submit()
        if self._check and run.made:
            check, self._check = self._check, None
            check(run.made[0][0])
        return run

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Ends the threads. It is safe in a finalizer, on any thread."""
        if self.owner != os.getpid():
            return  # A forked child has none of them.
        if not self._closed:
            self._closed = True
            for maker in self._makers:
                self._todo.put(None)
                maker.release(finished=self._next == self._stop and not self._pending)
            for ticket in list(self._pending):
                ticket.result.put(_abandoned())
        if threading.current_thread() not in self._threads:
            deadline = time.monotonic() + patience
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join(max(0, deadline - time.monotonic()))

    def _submit(self, most_runs: int = 1) -> None:
        """Queues runs up to the limits, or up to `most_runs` while their size is unknown."""
        if self.step_bytes:
            most_runs = max(1, self._most_bytes // (self.step_bytes * self._run_length))
            self.short_of_memory = most_runs < min(len(self._threads), self._depth)
        while len(self._pending) < min(most_runs, self._depth) and self._next != self._stop:
            end = self._next + self._run_length
            ticket = _Ticket(range(self._next, end if self._stop is None else min(end, self._stop)))
            self._next = ticket.steps.stop
            self._pending.append(ticket)
            self._todo.put(ticket)

    def _wanted(self, _: int) -> bool:
        return not self._closed

    def _work(self, maker: Maker) -> None:
        maker.prepare()
        while (ticket := self._todo.get()) and not self._closed:
            ticket.begun = True
            try:
                ticket.result.put(core.parked_at_shutdown(maker.make, ticket.steps, self._wanted))
            except BaseException as error:
                ticket.result.put(Run(error=error))
            del ticket  # Or an idle thread would keep its last batches alive.


def _abandoned() -> Run:
    return Run(error=core.ArgumentError("Another thread closed this iterator during next()."))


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
