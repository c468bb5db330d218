"""Makes batches in this process, and tells the source which rows will be read next."""

import contextlib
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
        self._telling: dict[range, threading.Event] = {}  # The hints in progress.
        self._paused_until = 0.0

    def make(self, steps: range, wanted: Callable[[int], bool] = lambda _: True) -> Run:
        self.announce(steps)
        return self._steps.make(steps, wanted, self._check)

    def announce(self, steps: range) -> None:
        """Tells the source of these steps, which are about to be made, if it wants to know."""
        if not self._hint or time.monotonic() < self._paused_until:
            return
        with self._lock:
            others = [
                done
                for told, done in self._telling.items()
                if steps.start < told.stop and told.start < steps.stop
            ]
            if claimed := self._claim(steps):
                self._telling[claimed] = threading.Event()
        # Asking a disk for pages takes longer than reading them, so the threads do it side by side.
        if claimed:
            wanted = 0
            try:
                with contextlib.suppress(Exception):  # It is raised again when the rows are read.
                    positions = positions_of(self._steps.schedule.spans(claimed))
                    indices = self._steps.order.indices(positions)
                    wanted = (self._hint(indices) or 0) if len(indices) else self.rows_wanted
            finally:
                with self._lock:
                    self.rows_wanted = wanted
                    self._paused_until = 0 if wanted else time.monotonic() + _SECONDS_BETWEEN_OFFERS
                    self._telling.pop(claimed).set()
        for done in others:  # Otherwise its rows would be fetched twice.
            done.wait()

    def _claim(self, run: range) -> range:
        """Returns those of these steps that the source has not been told of, and some later ones."""
        most = self.rows_wanted // self._steps.schedule.batch_size
        ahead = min(most, int(SHARE_AHEAD * (run.start - self._start)))
        stop = run.stop + ahead if self._stop is None else min(run.stop + ahead, self._stop)
        # Each hint has a fixed cost, so several steps are announced together.
        if self._told >= run.stop and stop - self._told <= ahead // 4:
            return range(0)
        # Threads arrive out of order, so earlier steps are skipped only if hints were paused.
        first = max(self._told, run.start) if self._paused_until else self._told
        self._told = stop
        return range(first, stop)
