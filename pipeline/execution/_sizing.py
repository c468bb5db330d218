"""How many threads make batches, and how much memory those may take."""

import contextlib
import math
import resource
import threading
import time

from feedline import core

# A pass starts with at most this many threads, and a scan has no more.
_FIRST_THREADS = 16

_LEAST_BYTES_AHEAD, _BYTES_PER_CPU, _SHARE_OF_MEMORY = 1 << 30, 256 << 20, 1 / 4

SMALL_SHARE = 0.05
"""A loop that loses less than this share of its time is not worth tuning."""

GIL_FULL = 0.85
"""If the GIL is taken for this share of the time, the threads queue for it."""

_GIL_HAS_ROOM = 0.6
_SECONDS_BETWEEN_PROBES, _PROBES_PER_DECISION, _GROWTH = 0.02, 16, 1.5


def thread_count(chosen: int | None) -> int:
    """Returns the number of threads with which a Loader or a scan starts, given its `threads`."""
    if chosen is None:
        return min(core.usable_cpus(), _FIRST_THREADS)
    return core.as_integer("threads", chosen, 0)


def bytes_ahead() -> int:
    """Returns the default limit on the memory of the results that are made ahead."""
    wanted = max(_LEAST_BYTES_AHEAD, core.usable_cpus() * _BYTES_PER_CPU)
    return min(wanted, int(_SHARE_OF_MEMORY * core.free_memory() / core.ranks_on_host()) or wanted)


class GilProbe:
    """Samples whether the GIL is taken, on a thread that does nothing else.

    A thread that sleeps gives up its processor once. If it then finds the GIL taken, it does so again,
    and Linux counts those times apart from the times that it was preempted.

    Attributes:
        samples: How many samples it has taken.
        taken: In how many of those another thread had the GIL.
    """

    def __init__(self) -> None:
        self.samples = self.taken = 0
        self._task: core.Task[None] | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def start(self) -> None:
        """Calls `run` on a new thread, unless it has done so before."""
        self._task = self._task or core.ThreadPool(1, "feedline-gil").submit(self.run)

    def run(self) -> None:
        """Samples until `stop` is called."""
        with contextlib.suppress(AttributeError):  # Only Linux counts by thread.
            while True:
                before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
                if self._running.acquire(timeout=_SECONDS_BETWEEN_PROBES):
                    return
                self.taken += resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before + 1
                self.samples += 1

    def stop(self) -> None:
        """Makes `run` return."""
        with contextlib.suppress(RuntimeError):
            self._running.release()


class ThreadTuner:
    """While the loop waits, adds threads if the GIL has room for them, and drops those that only queue.

    Attributes:
        threads: The number of threads to use now.
    """

    def __init__(self, threads: int, most: int, probe: GilProbe) -> None:
        self.threads, self._most, self._probe = threads, most, probe
        self._begin()

    def _begin(self) -> None:
        self._samples, self._taken = self._probe.samples, self._probe.taken
        self._started, self._waited, self._worked = time.perf_counter(), 0.0, 0.0

    def add(self, waited: float, worked: float) -> None:
        """Takes the seconds for which the loop waited for a run, and the run's CPU time."""
        self._waited += waited
        self._worked += worked
        if (samples := self._probe.samples - self._samples) < _PROBES_PER_DECISION:
            return
        gil, seconds = (
            (self._probe.taken - self._taken) / samples,
            time.perf_counter() - self._started,
        )
        if gil < _GIL_HAS_ROOM and self._waited > SMALL_SHARE * seconds:
            self.threads = min(math.ceil(_GROWTH * self.threads), self._most)
        elif gil > GIL_FULL and self._waited > seconds / 2:  # So it is not the loop that has it.
            self.threads = min(math.ceil(_GROWTH * self._worked / seconds) + 1, self.threads)
        self._begin()
