"""Maps a function over items on threads or on a Ray cluster, for results that are not stored."""

import collections
import contextlib
from collections.abc import Callable, Generator, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from feedline import core
from feedline.pipeline.execution._ray import OnRay

_T = TypeVar("_T")

Engine: TypeAlias = Literal["local", "ray"]

_MOST_THREADS = 64


def map_in_order(
    function: Callable[[Any], _T], items: Iterable[Any], engine: Engine = "local", threads: int = 0
) -> Generator[_T, None, None]:
    """Yields `function(item)` for each item. It works ahead on `threads`, or on all processors."""
    threads = min(threads or core.usable_cpus(), _MOST_THREADS)
    if engine == "ray":
        function = remote = OnRay(function)
        threads = remote.tasks
    tasks: collections.deque[core.Task[_T]] = collections.deque()
    with contextlib.closing(core.ThreadPool(threads, keep_idle=True)) as pool:
        for item in items:
            tasks.append(pool.submit(function, item))
            if len(tasks) > threads:
                yield tasks.popleft().result()
        while tasks:
            yield tasks.popleft().result()
