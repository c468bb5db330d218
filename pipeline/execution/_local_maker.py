"""Makes batches in this process, and tells the source which rows will be read next."""

import threading
import time
from collections.abc import Callable

from feedline.pipeline.execution._prefetch import SHARE_AHEAD, Maker
from feedline.pipeline.execution._reused_arrays import ReuseCheck
from feedline.pipeline.execution._steps import Run, Steps
from feedline.pipeline.orders._schedule import positions_of

# A source whose data is in memory is asked again only this often.
_SECONDS_BETWEEN_OFFERS = 0.05


class LocalMaker(Maker):
    """Makes the steps from `start` up to `stop`, on the threads that call it."""

    def __init__(self, steps: Steps, start: int, stop: int | None, *, ahead: bool) -> None:
        self._steps, self._start, self._stop = steps, start, stop
        self._check = ReuseCheck() if ahead else None
        self.single = not steps.joinable
        # A run that is a single read is measured in CPU time, so that waiting for the GIL does not
        # shorten the runs just when long ones help most. Other runs may be waiting for I/O.
        self.timed_on_processor = steps.at_once
        self._hint, self._lock = steps.source.prefetch_rows, threading.Lock()
        self._told = start  # The first step whose rows the source has not been given.
        self._next_offer = 0.0

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        self.announce(steps)
        return self._steps.make(steps, wanted, self._check)

    def announce(self, steps: range) -> None:
        """Tells the source of these steps, which are about to be made, if it wants to know."""
        is_due = self._hint and (self.rows_wanted or time.monotonic() >= self._next_offer)
        # A thread must wait until its own rows have been announced, or they would be fetched twice.
        if is_due and self._lock.acquire(blocking=self._told < steps.stop):
            try:
                self._give_rows(steps)
            except Exception:  # The error is raised again when the rows are read.
                self.rows_wanted = 0
            finally:
                self._next_offer = time.monotonic() + _SECONDS_BETWEEN_OFFERS
                self._lock.release()

    def _give_rows(self, run: range) -> None:
        """Gives `prefetch_rows` the rows of these steps, unless it has them, and of some later ones."""
        schedule = self._steps.schedule
        ahead = min(
            self.rows_wanted // schedule.batch_size, int(SHARE_AHEAD * (run.start - self._start))
        )
        stop = run.stop + ahead if self._stop is None else min(run.stop + ahead, self._stop)
        # Each hint has a fixed cost, so several steps are announced together.
        if self._told < run.stop or stop - self._told > ahead // 4:
            # Threads arrive out of order, so earlier steps are skipped only if hints were paused.
            paused = not self.rows_wanted and self._told > self._start
            first = max(self._told, run.start) if paused else self._told
            positions = positions_of(schedule.spans(range(first, stop)))
            try:
                if len(positions) and self._hint:
                    self.rows_wanted = self._hint(self._steps.order.indices(positions)) or 0
            finally:
                self._told = stop
