"""Grain's pipelines, each in the main process and in worker processes."""

import contextlib
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from feedline import core, measure

# Smaller arrays go through the workers' queue, which is faster than a new block of shared memory.
_LEAST_SHARED_BYTES = 1 << 20


def sequential(dataset: Any) -> Any:
    """Returns a MapDataset as an IterDataset without threads, which would only contend for the GIL."""
    options = importlib.import_module("grain").ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return dataset.to_iter_dataset(options)


def contenders(
    stack: contextlib.ExitStack,
    name: str,
    endless: Any,
    batches: int,
    count: Callable[[Any], int] = lambda _: 1,
    *,
    target: float | None = None,
) -> Iterator[measure.Contender]:
    """Yields a contender that runs a pipeline in this process, and one with a worker for each core.

    Each keeps one iterator for all its turns, so that starting the workers is not timed.

    Args:
        stack: Stops the workers when it is closed.
        name: The start of the contenders' names.
        endless: An IterDataset of batches that never ends.
        batches: How many to take in a turn.
        count: Returns the number of items in a batch.
        target: As for `measure.Contender`.
    """
    grain, workers = importlib.import_module("grain"), core.usable_cpus()
    in_workers = grain.experimental.WithOptionsIterDataset(
        endless, grain.experimental.DatasetOptions(min_shm_size=_LEAST_SHARED_BYTES)
    ).mp_prefetch(grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=4))

    def run(iterator: Iterator[Any]) -> int:
        return sum(map(count, itertools.islice(iterator, batches)))

    for suffix, dataset in (("", endless), (f", {workers} workers", in_workers)):
        iterator = stack.enter_context(contextlib.closing(iter(dataset)))
        yield measure.Contender(name + suffix, functools.partial(run, iterator), target=target)
