"""Starts the threads or workers for a pass, and keeps what the next pass can reuse."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from feedline import core
from feedline.pipeline.execution._prefetch import Limits, LocalMaker, Maker, Prefetcher
from feedline.pipeline.execution._reused_arrays import ReuseCheck
from feedline.pipeline.execution._stats import LoaderTotals
from feedline.pipeline.execution._steps import Run, Steps

# More threads than this only queue for the GIL, and each holds batches in memory.
_MOST_DEFAULT_THREADS = 16


def default_threads() -> int:
    """Returns the number of threads for a Loader or a scan whose caller did not choose one."""
    return min(core.usable_cpus(), _MOST_DEFAULT_THREADS)


@dataclasses.dataclass
class Executor:
    """The options that affect speed but never a batch's content. Pickling drops the other fields.

    Attributes:
        step_bytes: The memory that a step took in the latest pass.
        idle: The worker processes that have finished a pass and are waiting for the next.
        varying: The leaves in which workers are known to differ for a good reason, such as being random.
    """

    steps: Steps
    chosen_threads: int | None
    workers: int
    limits: Limits
    totals: LoaderTotals = dataclasses.field(default_factory=LoaderTotals)
    step_bytes: int | None = None
    idle: list[Any] = dataclasses.field(default_factory=list)
    varying: set[str] = dataclasses.field(default_factory=set)

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, (self.steps, self.chosen_threads, self.workers, self.limits)

    @property
    def threads(self) -> int:
        """The number of threads, where there are no workers."""
        return default_threads() if self.chosen_threads is None else self.chosen_threads

    def start(
        self,
        start: int,
        stop: int | None,
        workers: int,
        before_step: Callable[[int], object] | None,
    ) -> Prefetcher | Maker:
        """Starts prefetching these steps. With no threads, returns a Maker to run on the caller's thread."""
        self.totals.threads, self.totals.workers = self.threads, workers
        steps, check = self.steps, None
        maker: Maker
        if workers:
            from feedline.pipeline.execution import _workers  # Slow to import.

            make = functools.partial(_in_worker, steps, before_step, ReuseCheck())
            sample = functools.partial(steps.batch_at, start)
            maker = group = _workers.WorkerGroup(workers, make, sample, self.idle, self.varying)
            threads, check = workers, group.check
        else:
            maker = LocalMaker(steps, start, stop, ahead=self.threads > 0)
            threads = self.threads if stop is None else min(self.threads, stop - start)
        if not threads:
            return maker
        maker.sources = steps.order.sources if steps.joinable else 1
        return Prefetcher(maker, threads, start, stop, self.limits, self.step_bytes, check)


def _in_worker(
    steps: Steps, before_step: Callable[[int], object] | None, check: ReuseCheck, run: range
) -> Run:
    def wanted(step: int) -> bool:
        if before_step:
            before_step(step)
        return True

    # A reply is a copy, so only the batches of one run can overwrite each other.
    return steps.make(run, wanted, check if len(run) > 1 else None)
