"""Runs a function over many items, in processes if there is enough to do."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline import core, pipeline
from feedline.wavenet_input.lightcurves._segment import RowCounts

_T = TypeVar("_T")

# About what it takes to start a process, and twice the memory that it then holds.
_SECONDS_PER_WORKER, _BYTES_PER_WORKER = 0.5, 256 << 20


def in_order(
    function: Callable[[Any], tuple[_T, RowCounts]],
    items: Sequence[Any],
    seconds: float,
    workers: int | None,
    counts: RowCounts,
) -> Generator[_T, None, None]:
    """Yields each item's result in order, after issuing its warnings and adding its `counts`.

    `seconds` is about how long all would take on one core. It decides if `workers` is None.
    """
    if workers is None:
        fitting = (core.free_memory() or math.inf) / core.ranks_on_host() / _BYTES_PER_WORKER
        workers = int(min(core.usable_cpus(), seconds / _SECONDS_PER_WORKER, fitting, len(items)))
        workers *= workers > 1
    outcomes = pipeline.in_workers(functools.partial(_outcome, function), items, workers)
    with contextlib.closing(outcomes):
        for result, messages in outcomes:
            for message in messages:
                warnings.warn(message, stacklevel=1)
            if isinstance(result, core.FeedlineError):
                raise result
            counts.add(result[1])
            yield result[0]


def _outcome(function: Callable[[Any], Any], item: Any) -> tuple[Any, list[Warning | str]]:
    """Returns the result or the error, and the warnings that came before it."""
    # Values that overflow or are missing are checked for where they matter.
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always", UserWarning)
        try:
            result = function(item)
        except core.FeedlineError as error:
            result = error
    return result, [each.message for each in caught]
