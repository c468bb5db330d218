"""Where a scan's parts are made: on threads, in worker processes, or on a Ray cluster."""

import contextlib
import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypedDict, TypeVar

from feedline import core
from feedline.pipeline.execution._in_workers import in_workers
from feedline.pipeline.execution._ray import OnRay
from feedline.pipeline.execution._sizing import thread_count
from feedline.pipeline.scans._parts import Parts
from feedline.pipeline.scans._reading import ScanJob

_T = TypeVar("_T")


class ScanOptions(TypedDict, total=False):
    """The keyword arguments that every scan accepts.

    Only `batch_size` and `skip_damaged` can change the result.

    Attributes:
        threads: The number of threads. The default is one for each processor, up to 16, and fewer for
            episodes of video. With 0, the calling thread does all the work.
        workers: The number of worker processes to use instead of threads, for a function that holds
            the GIL.
        engine: `"local"`, or `"ray"` to run on the Ray cluster that the program is connected to.
        batch_size: The number of rows that the function gets at a time. The default is up to 1,024
            rows, or about 16 MiB.
        skip_damaged: If true, damaged rows are left out with a warning, instead of raising an error.
    """

    threads: int | None
    workers: int
    engine: Literal["local", "ray"]
    batch_size: int | None
    skip_damaged: bool


class _StoppedError(Exception):
    """Another thread has failed, or the user has pressed Ctrl-C."""


class Engine:
    """Runs a scan's work as its options say."""

    def __init__(self, options: ScanOptions, source: core.Source) -> None:
        core.check_choice("engine", engine := options.get("engine", "local"), ["local", "ray"])
        self._on_ray, self._chosen_threads = engine == "ray", options.get("threads")
        threads = thread_count(self._chosen_threads)
        self._threads = threads if self._chosen_threads else core.rows_at_once(source, threads)
        self._workers = core.as_integer("workers", options.get("workers", 0), 0)

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls a function where the parts are made, since it may load what only works there."""
        bound = functools.partial(function, *arguments)
        result: _T
        (result,) = (
            [OnRay(bound)()] if self._on_ray else in_workers(operator.call, [bound], self._workers)
        )
        return result

    def make(self, job: ScanJob, parts: Parts, advance: core.Advance) -> None:
        """Makes the missing parts, with any other process that runs this scan. `advance` takes rows."""
        # The rows of each unfinished part that `advance` has not been told of.
        left = {part: len(parts.rows(part)) for part in parts.missing()}
        advance(parts.cuts[-1] - sum(left.values()))
        threads, stopped = self._threads, threading.Event()
        if remote := OnRay(job.results) if self._on_ray and left else None:
            threads = self._chosen_threads or remote.tasks
        elif self._workers:
            missing, work = [*left], functools.partial(_make_part, job, parts)
            made = in_workers(work, missing, self._workers, ahead=len(left), check=job.spread_batch)
            with contextlib.closing(made):
                for part in itertools.compress(missing, made):
                    advance(left.pop(part))

        def make(wait: bool, part: int) -> None:
            def count(rows: int) -> None:
                if stopped.is_set():
                    raise _StoppedError
                left[part] -= rows
                advance(rows)

            def results(rows: range) -> Iterator[Any]:
                for result in remote.stream(rows) if remote else job.results(rows, count):
                    count(0)
                    yield result

            try:
                if parts.make(part, results(parts.rows(part)), wait=wait):
                    advance(left.pop(part))
            except _StoppedError:
                pass
            except BaseException:
                stopped.set()
                raise

        try:
            # The first round skips parts that other processes have claimed. The second waits for
            # those, and makes them if their process has died.
            for wait in (False, True):
                core.in_threads(functools.partial(make, wait), [*left], threads)
        finally:
            stopped.set()


def _make_part(job: ScanJob, parts: Parts, part: int) -> bool:
    return parts.make(part, job.results(parts.rows(part)), wait=False)
