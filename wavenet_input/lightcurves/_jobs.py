"""Runs a function over many items, in processes if there is enough to do."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline import core, pipeline

_T = TypeVar("_T")

# About twice what it takes to start the processes.
_SECONDS_WORTH_SHARING = 1.0

# A worker gets about this much work at a time, which keeps the cost of communication small.
_SECONDS_PER_BATCH = 0.03


def in_order(
    function: Callable[[Any], _T], items: Sequence[Any], seconds: float, workers: int | None
) -> Generator[_T, None, None]:
    """Yields each item's result in order, after issuing its warnings. Few results are held at a time.

    Args:
        function: The function to apply. It must be picklable.
        items: Its arguments, which must be picklable too.
        seconds: About how long all the items would take on one core.
        workers: The number of processes, or 0 for none. If None, it is chosen from `seconds`.
    """
    if workers is None:
        workers = core.usable_cpus() if seconds > _SECONDS_WORTH_SHARING else 0
        workers *= min(workers, len(items)) > 1
    size = int(_SECONDS_PER_BATCH * len(items) / seconds)
    loader = pipeline.Loader(
        _Jobs(function, items),
        max(1, min(size, len(items) // (4 * workers))) if workers else 1,
        process=pipeline.Process(0, 1),
        threads=None if workers else 0,
        workers=min(workers, len(items)),
    )
    with contextlib.closing(iter(loader)) as batches:
        for outcome in itertools.chain.from_iterable(batches):
            for message in outcome.warnings:
                warnings.warn(message, stacklevel=1)
            if outcome.error:
                raise outcome.error
            yield outcome.result


@dataclasses.dataclass
class _Outcome:
    result: Any = None
    error: core.FeedlineError | None = None
    warnings: Sequence[Warning | str] = ()


@dataclasses.dataclass(frozen=True, repr=False)
class _Jobs:
    """A Source whose rows are the outcomes."""

    function: Callable[[Any], Any]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def read(self, indices: core.Indices) -> core.Array:
        return core.object_array([self._run(self.items[index]) for index in indices])

    def _run(self, item: Any) -> _Outcome:
        outcome = _Outcome()
        # Values that overflow or are missing are checked for where they matter.
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
            warnings.simplefilter("always", UserWarning)
            try:
                outcome.result = self.function(item)
            except core.FeedlineError as error:
                outcome.error = error
        outcome.warnings = [each.message for each in caught]
        return outcome
