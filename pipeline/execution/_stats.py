"""Measures where a Loader's time goes, and suggests a remedy."""

import dataclasses

from feedline import core
from feedline.pipeline.execution._sizing import GIL_FULL, SMALL_SHARE

# Threads that wait for a lock keep about one processor busy, however many they are.
_LEAST_BUSY_WITH_LOCK, _MOST_BUSY_WITH_LOCK = 0.7, 1.25


@dataclasses.dataclass(frozen=True)
class LoaderStats:
    """The totals that `Loader.stats()` returns, over all passes so far. `print` shows them as a table.

    Attributes:
        batches: The number of batches that were delivered.
        rows: The number of rows in those batches, not counting padding.
        bytes: The size of those batches in memory.
        seconds: The elapsed time from the first `next()` of a pass to its latest batch, summed over passes.
        wait_seconds: The part of `seconds` that your loop spent waiting for a batch.
        read_seconds: The time spent reading the source, summed over all threads or workers.
        transform_seconds: The time spent in the transform, summed over all threads or workers.
        advice: One line that names the likely bottleneck and what to try.
    """

    batches: int
    rows: int
    bytes: int
    seconds: float
    wait_seconds: float
    read_seconds: float
    transform_seconds: float
    advice: str

    @property
    def wait_share(self) -> float:
        """The fraction of the time that your loop spent waiting for a batch, from 0 to 1."""
        return min(1.0, self.wait_seconds / (self.seconds or 1))

    @property
    def rows_per_second(self) -> float:
        """The number of rows delivered per second."""
        return self.rows / (self.seconds or 1)

    @property
    def bytes_per_second(self) -> float:
        """The number of bytes delivered per second."""
        return self.bytes / (self.seconds or 1)

    def __str__(self) -> str:
        return (
            f"Batches    {self.batches:,} in {self.seconds:.2f} s\n"
            f"Speed      {self.rows_per_second:,.0f} rows/s, {self.bytes_per_second / 1e6:,.1f} MB/s\n"
            f"Waited     {self.wait_share:.0%} of the time\n"
            f"Reading    {self.read_seconds:.2f} s, summed over threads or workers\n"
            f"Transform  {self.transform_seconds:.2f} s, summed over threads or workers\n"
            f"Advice     {self.advice}"
        )


@dataclasses.dataclass
class LoaderTotals:
    """The running totals, to which a Loader's iterators add."""

    batches: int = 0
    rows: int = 0
    bytes: int = 0
    seconds: float = 0
    wait_seconds: float = 0
    read_seconds: float = 0
    transform_seconds: float = 0
    cpu_seconds: float = 0
    loop_cpu_seconds: float = 0
    # These describe the latest pass.
    threads: int = 0
    workers: int = 0
    gil_share: float = 0
    short_of_memory: bool = False

    def stats(self) -> LoaderStats:
        """Returns the totals as they are now."""
        names = [field.name for field in dataclasses.fields(LoaderStats)]
        return LoaderStats(**{name: getattr(self, name) for name in names})

    @property
    def advice(self) -> str:
        """The likely bottleneck, and what to try."""
        if not self.batches:
            return "No batch has been delivered yet."
        stage = "The transform" if self.transform_seconds > self.read_seconds else "Reading"
        processors, busy = core.usable_cpus(), self.cpu_seconds / self.seconds
        waited, looped = self.wait_seconds / self.seconds, self.loop_cpu_seconds / self.seconds
        if self.threads and not self.workers and self.gil_share > GIL_FULL:
            if waited > 1 / 2:
                return f"{stage} seems to hold the GIL. Try workers={processors}."
            # What the loop neither computes nor waits in next(), it spends asking for the GIL back.
            if waited + min(1 - waited - looped, busy) > SMALL_SHARE:
                return (
                    "Your loop and the Loader's threads wait for the GIL, which they share. "
                    f"Try workers=1, threads={self.threads}."
                )
        if waited <= SMALL_SHARE:
            return "The Loader keeps up with your loop, so tuning it would not help."
        option = "workers" if self.workers else "threads"
        if not self.threads:
            return "With threads=0, no batch is prepared in advance. Remove that argument."
        if self.short_of_memory:
            return f"The memory limit keeps some {option} idle. Increase prefetch_bytes."
        crowded = min(self.threads, processors) > max(1, self.workers)
        if (
            busy < _LEAST_BUSY_WITH_LOCK
            and self.cpu_seconds < (self.read_seconds + self.transform_seconds) / 2
        ):
            return f"{stage} mostly waits, probably for a disk or a network. Use more {option}."
        if crowded and busy < _MOST_BUSY_WITH_LOCK * max(1, self.workers):
            return f"{stage} seems to hold a lock that the threads share. Try workers={processors}."
        if self.threads < processors:
            return f"{stage} takes the most time, and some processors are idle. Use more {option}."
        return f"{stage} takes the most time, and all processors are in use. Reduce its work."
