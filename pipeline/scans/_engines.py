"""Where a scan's parts are made: on threads, in worker processes, or on a Ray cluster."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from feedline import core
from feedline.pipeline.execution._in_workers import in_workers
from feedline.pipeline.execution._prefetch import thread_count
from feedline.pipeline.scans._parts import Parts
from feedline.pipeline.scans._reading import FIRST_ROWS, ScanJob

_T = TypeVar("_T")
_Results: TypeAlias = Callable[[range, Callable[[int], object]], Iterator[Any]]

_MOST_RAY_TASKS = 512


class _StoppedError(Exception):
    """Another thread has failed, or the user has pressed Ctrl-C."""


class PartMaker:
    """Makes the missing parts, together with any other process that is running the same scan.

    Args:
        job: The work to do.
        parts: Stores the results.
        advance: Is called with the number of rows each time some are done.
    """

    def __init__(self, job: ScanJob, parts: Parts, advance: core.Advance) -> None:
        self._job, self._parts, self._advance = job, parts, advance
        self._counted: dict[int, int] = {}
        self._stopped = threading.Event()

    def run(self, engine: str, threads: int | None, workers: int) -> None:
        """Returns when every part is there."""
        missing = self._parts.missing()
        self._advance(self._parts.cuts[-1] - sum(len(self._rows(part)) for part in missing))
        results: _Results = self._job.results
        if engine == "ray" and missing:
            results, tasks = _on_ray(self._job)
            threads = threads or tasks
        elif workers and missing:
            self._in_workers(missing, workers)
        if threads is None:
            threads = thread_count(None)
        try:
            # The first round skips parts that other processes have claimed. The second waits for
            # those, and makes them if their process has died.
            for wait in (False, True):
                core.in_threads(functools.partial(self._make, results, wait), missing, threads)
                missing = [part for part in missing if part in self._counted]
        finally:
            self._stopped.set()

    def _rows(self, part: int) -> range:
        return range(*self._parts.cuts[part : part + 2])

    def _make(self, results: _Results, wait: bool, part: int) -> None:
        self._counted.setdefault(part, 0)

        def count(rows: int) -> None:
            if self._stopped.is_set():
                raise _StoppedError
            self._counted[part] += rows
            self._advance(rows)

        try:
            if self._parts.make(part, results(self._rows(part), count), wait=wait):
                self._advance(len(self._rows(part)) - self._counted.pop(part))
        except _StoppedError:
            pass
        except BaseException:
            self._stopped.set()
            raise

    def _in_workers(self, missing: list[int], workers: int) -> None:
        make = functools.partial(_make_part, self._job, self._parts)
        check = functools.partial(_spread_batch, self._job)
        made = in_workers(make, missing, workers, ahead=len(missing), check=check)
        with contextlib.closing(made):
            for part, done in zip(missing, made, strict=True):
                if done:
                    self._counted[part] = len(self._rows(part))
                    self._advance(self._counted[part])


def call_on(engine: str, workers: int, function: Callable[[], _T]) -> _T:
    """Returns `function()`, called where the parts are made, since it may load what only works there."""
    result: _T
    if engine == "ray":
        ray = core.require("ray", 'engine="ray"')
        result = ray.get(ray.remote(lambda call: call()).remote(_sendable(ray, function)))
    else:
        (result,) = in_workers(operator.call, [function], workers)
    return result


def _make_part(job: ScanJob, parts: Parts, part: int) -> bool:
    return parts.make(part, job.results(range(*parts.cuts[part : part + 2])), wait=False)


def _spread_batch(job: ScanJob) -> Any:
    size = len(job.source)
    rows = np.linspace(0, size - 1, min(size, job.batch_size or FIRST_ROWS), dtype=np.int64)
    return job.fn(job.read(rows), rows)


def _sendable(ray: Any, value: Any) -> Any:
    """Ray's pickler alone would leave behind what the program has set in its own modules."""
    from feedline.pipeline.execution._pickling import with_module_values  # Slow to import.

    return with_module_values(value, ray.cloudpickle.list_registry_pickle_by_value())


def _on_ray(job: ScanJob) -> tuple[_Results, int]:
    """Returns a replacement for `job.results`, and the number of tasks that the cluster can run at once.

    The batches come back through Ray's object store, so the cluster needs no access to the folder.
    """
    ray = core.require("ray", 'engine="ray"')
    shared = ray.put(_sendable(ray, job))

    def task(job: ScanJob, rows: range) -> Iterator[Any]:
        # Ray sends values into this generator, which `yield from` would pass on.
        for result in job.results(rows):  # noqa: UP028
            yield result

    remote = ray.remote(task)

    def results(rows: range, count: Callable[[int], object]) -> Iterator[Any]:
        stream = remote.remote(shared, rows)
        try:
            for reference in stream:
                count(0)
                yield ray.get(reference)
        except BaseException:
            ray.cancel(stream)
            raise

    return results, int(np.clip(ray.cluster_resources().get("CPU", 1), 2, _MOST_RAY_TASKS))
