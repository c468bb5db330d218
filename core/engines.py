"""Runs the pieces of a long job on this machine's threads, or on a Ray cluster."""

import collections
import contextlib
import operator
from collections.abc import Callable, Generator, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from feedline import core

_T = TypeVar("_T")

Engine: TypeAlias = Literal["local", "ray"]

_MOST_RAY_TASKS = 512


def on_engine(
    engine: Engine, function: Callable[..., _T], threads: int
) -> tuple[Callable[..., _T], int]:
    """Returns a function that makes the call on the engine and waits, and how many threads should call it.

    Locally, those are the arguments. Results come back through Ray's object store.
    """
    core.check_choice("engine", engine, ["local", "ray"])
    if engine == "local":
        return function, threads
    ray = core.require("ray", 'engine="ray"')
    shared, task = ray.put(function), ray.remote(lambda *call: operator.call(*call))

    def call(*arguments: Any) -> _T:
        try:
            result: _T = ray.get(task.remote(shared, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        return result

    return call, max(2, min(int(ray.cluster_resources().get("CPU", 1)), _MOST_RAY_TASKS))


def in_order(
    function: Callable[[Any], _T], items: Iterable[Any], threads: int
) -> Generator[_T, None, None]:
    """Yields `function(item)` for each item, made a little ahead on threads, or with 0 on this one."""
    if not threads:
        yield from map(function, items)
        return
    tasks: collections.deque[core.Task[_T]] = collections.deque()
    with contextlib.closing(core.ThreadPool(threads, keep_idle=True)) as pool:
        for item in items:
            tasks.append(pool.submit(function, item))
            if len(tasks) > threads:
                yield tasks.popleft().result()
        while tasks:
            yield tasks.popleft().result()
