"""Where a Loader's time goes."""

import dataclasses

from feedline import core

# Waiting for less than this share of the time is not worth tuning.
_SMALL_SHARE = 0.05

# Threads that wait for the GIL keep about one processor busy, however many they are.
_LEAST_BUSY_WITH_GIL, _MOST_BUSY_WITH_GIL = 0.7, 1.25


@dataclasses.dataclass(frozen=True)
class LoaderStats:
    """What a Loader has done so far, over all its passes. `print` shows it as a table.

    Attributes:
        batches: How many were handed out.
        rows: The rows in them, less the padding.
        bytes: Their size in memory.
        seconds: The time within passes, from the first `next()` of each to its latest batch.
        wait_seconds: How much of that the consumer spent waiting for a batch.
        read_seconds: The time in the source, added up over all threads or workers.
        transform_seconds: The same for the transform.
        advice: What would help most, in one line.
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
        """The share of the time that the consumer waited, from 0 to 1."""
        return min(1.0, self.wait_seconds / (self.seconds or 1))

    @property
    def rows_per_second(self) -> float:
        """The rate at which rows were handed out."""
        return self.rows / (self.seconds or 1)

    @property
    def bytes_per_second(self) -> float:
        """The same in bytes."""
        return self.bytes / (self.seconds or 1)

    def __str__(self) -> str:
        return (
            f"Batches    {self.batches:,} in {self.seconds:.2f} s\n"
            f"Speed      {self.rows_per_second:,.0f} rows/s, {self.bytes_per_second / 1e6:,.1f} MB/s\n"
            f"Waited     {self.wait_share:.0%} of the time\n"
            f"Reading    {self.read_seconds:.2f} s\n"
            f"Transform  {self.transform_seconds:.2f} s\n"
            f"Advice     {self.advice}"
        )


@dataclasses.dataclass
class Tally:
    """The running totals, to which a Loader's iterators add."""

    batches: int = 0
    rows: int = 0
    bytes: int = 0
    seconds: float = 0
    wait_seconds: float = 0
    read_seconds: float = 0
    transform_seconds: float = 0
    cpu_seconds: float = 0
    # How the latest pass was made.
    threads: int = 0
    workers: int = 0
    short_of_memory: bool = False

    def stats(self) -> LoaderStats:
        """Returns the totals as they are now."""
        names = [field.name for field in dataclasses.fields(LoaderStats)]
        return LoaderStats(**{name: getattr(self, name) for name in names})

    @property
    def advice(self) -> str:
        """What would help most."""
        if not self.batches:
            return "No batch has been handed out yet."
        if self.wait_seconds <= _SMALL_SHARE * self.seconds:
            return "The Loader keeps up, so a faster one would not speed up the loop."
        stage = "The transform" if self.transform_seconds > self.read_seconds else "Reading"
        makers, option = (self.workers, "workers") if self.workers else (self.threads, "threads")
        processors, busy = core.usable_cpus(), self.cpu_seconds / self.seconds
        if not makers:
            return "Each batch is made inside next(). Leave threads= out, to make them ahead."
        if self.short_of_memory:
            return f"The batches are so large that some {option} are idle. Raise prefetch_bytes."
        if (
            self.cpu_seconds < (self.read_seconds + self.transform_seconds) / 2
            and busy < _LEAST_BUSY_WITH_GIL
        ):
            return f"{stage} mostly waits, as for a disk or a network. Raise {option}."
        if not self.workers and min(makers, processors) > 1 and busy < _MOST_BUSY_WITH_GIL:
            return f"{stage} seems to hold the GIL. Try workers={processors}."
        if makers < processors:
            return f"{stage} takes the most time, and processors are free. Raise {option}."
        return f"{stage} takes the most time, and the processors are busy. Make it cheaper."
