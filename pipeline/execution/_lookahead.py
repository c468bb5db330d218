"""Tells a source which rows will be read next, for as long as the source asks for such hints."""

import threading
import time

from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._schedule import positions_of

# A source whose data is in memory is asked again only this often.
_SECONDS_BETWEEN_OFFERS = 0.05

# Reading ahead is wasted if the loop ends early, so it is limited to this fraction of the steps so far.
SHARE_AHEAD = 1 / 8


class Lookahead:
    """Calls a source's `prefetch_rows` during one pass, from step `start` up to `stop`. Thread-safe.

    Attributes:
        rows_wanted: How many rows of notice the source last asked for. It is 0 if its data is in memory.
    """

    def __init__(self, steps: Steps, start: int, stop: int | None) -> None:
        self._steps, self._start, self._stop = steps, start, stop
        self._lock = threading.Lock()
        self._told = start  # The first step whose rows the source has not been given.
        self.rows_wanted = 0
        self._next_offer = 0.0

    def before(self, run: range) -> None:
        """Announces the rows of these steps, if that has not been done, and those of some later steps."""
        if not self.rows_wanted and time.monotonic() < self._next_offer:
            return
        # A thread must wait until its own rows have been announced, or they would be fetched twice.
        if not self._lock.acquire(blocking=self._told < run.stop):
            return
        try:
            self._tell(run)
        except Exception:  # The error is raised again when the rows are read.
            self.rows_wanted = 0
        finally:
            self._next_offer = time.monotonic() + _SECONDS_BETWEEN_OFFERS
            self._lock.release()

    def _tell(self, run: range) -> None:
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
                if len(positions) and (hint := self._steps.source.prefetch_rows):
                    indices = self._steps.order.indices(positions)
                    self.rows_wanted = hint(indices) or 0
            finally:
                self._told = stop
