"""Maps a function over items on threads or on a Ray cluster, for results that are not stored."""

import collections
import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from feedline import core
from feedline.pipeline.scans._engines import _MOST_RAY_TASKS, _sendable

_T = TypeVar("_T")

Engine: TypeAlias = Literal["local", "ray"]

_MOST_THREADS = 64


def map_in_order(
    function: Callable[[Any], _T], items: Iterable[Any], engine: Engine = "local"
) -> Generator[_T, None, None]:
    """Yields `function(item)` for each item. It works as many items ahead as there are processors."""
    threads = min(core.usable_cpus(), _MOST_THREADS)
    if engine == "ray":
        ray = core.require("ray", 'engine="ray"')
        task = ray.remote(lambda call, item: call(item))
        function = functools.partial(_on_ray, ray, task, ray.put(_sendable(ray, function)))
        threads = max(2, min(int(ray.cluster_resources().get("CPU", 1)), _MOST_RAY_TASKS))
    tasks: collections.deque[core.Task[_T]] = collections.deque()
    with contextlib.closing(core.ThreadPool(threads, keep_idle=True)) as pool:
        for item in items:
            tasks.append(pool.submit(function, item))
            if len(tasks) > threads:
                yield tasks.popleft().result()
        while tasks:
            yield tasks.popleft().result()


def _on_ray(ray: Any, task: Any, *arguments: Any) -> Any:
    try:
        return ray.get(task.remote(*arguments))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
