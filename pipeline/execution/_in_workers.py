"""Runs a function over items in worker processes."""

import functools
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.execution._prefetch import Prefetcher
from feedline.pipeline.execution._steps import Run

_T = TypeVar("_T")


def in_workers(
    function: Callable[[Any], _T],
    items: Sequence[Any],
    workers: int,
    *,
    ahead: int | None = None,
    check: Callable[[], core.Batch] | None = None,
) -> Generator[_T, None, None]:
    """Yields `function(item)` for each item in order, computed in the kind of worker that a Loader has.

    An error is raised at its item's turn. The workers end with the generator, or when it is closed.

    Args:
        function: Any function, even a lambda. It is sent with the globals that it reads.
        items: Its arguments. They and the results must be picklable.
        workers: The number of processes. With 0, the calls are made in this one.
        ahead: The most results to make ahead of their use. The default is a few for each worker.
        check: A function that must return the same batch in a worker as in this process. If it does
            not, a `WorkerError` is raised before any call.
    """
    if not (count := min(core.as_integer("workers", workers, 0), len(items))):
        yield from map(function, items)
        return
    from feedline.pipeline.execution._workers import WorkerGroup  # Slow to import.

    group = WorkerGroup(count, functools.partial(_calls, function, items), check, [], set(), 1)
    group.check_now()
    left = len(items)
    prefetcher = Prefetcher(group, count, 0, left, ahead, None, step_bytes=1)
    try:
        while left:
            run = prefetcher.take()
            yield from (made[0] for made in run.made)
            if run.error is not None:
                raise run.error
            left -= len(run.made)
    finally:
        prefetcher.close()


def _calls(function: Callable[[Any], Any], items: Sequence[Any], numbers: range) -> Run:
    run, started = Run(), time.perf_counter()
    try:
        for number in numbers:
            result = function(items[number])
            run.made.append((result, 1, _native.size_of(result), 0))
    except BaseException as error:
        run.error = error
    run.seconds = time.perf_counter() - started
    return run
