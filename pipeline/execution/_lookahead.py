"""Tells a source which rows come next, while it says that this helps."""

import threading
import time

from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._schedule import positions_of

# A source whose data is in memory is asked again only this often.
_SECONDS_BETWEEN_OFFERS = 0.05

# What is read ahead is wasted if the loop ends early, so it is at most this share of what has been read.
SHARE_AHEAD = 1 / 8


class Lookahead:
    """The hints of one pass, from step `start` up to `stop`. Thread-safe.

    Attributes:
        rows_wanted: How far ahead the source last asked to be told. It is 0 if its data is in memory.
    """

    def __init__(self, steps: Steps, start: int, stop: int | None) -> None:
        self._steps, self._start, self._stop = steps, start, stop
        self._lock = threading.Lock()
        self._told = start  # The first step whose rows the source has not been given.
        self.rows_wanted = 0
        self._next_offer = 0.0

    def before(self, run: range) -> None:
        """Gives the source the rows of these steps, unless it has them, and those of some more."""
        if not self.rows_wanted and time.monotonic() < self._next_offer:
            return
        # A thread whose own rows are still being hinted at must wait, or they would be fetched twice.
        if not self._lock.acquire(blocking=self._told < run.stop):
            return
        try:
            self._tell(run)
        except Exception:  # It comes up again when the rows are read.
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
        # Hints come in portions, since each has a cost of its own.
        if self._told < run.stop or stop - self._told > ahead // 4:
            # Threads arrive out of turn, so steps are passed over only after a pause in the hints.
            paused = not self.rows_wanted and self._told > self._start
            first = max(self._told, run.start) if paused else self._told
            positions = positions_of(schedule.spans(range(first, stop)))
            try:
                if len(positions):
                    indices = self._steps.order.indices(positions)
                    self.rows_wanted = self._steps.source.prefetch_rows(indices) or 0
            finally:
                self._told = stop
