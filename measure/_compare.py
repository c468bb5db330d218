"""Times several ways of doing the same work, taking them in turns."""

import dataclasses
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest


class DisagreementError(core.FeedlineError, AssertionError):
    """Two contenders give different results, so their speeds cannot be compared."""


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way of doing the work.

    Attributes:
        name: The name that reports show.
        run: Does the work, or a representative part of it, and returns the number of items done.
        output: Returns a nest of arrays that must equal the first contender's. Leave it out for a
            contender that computes something else, such as a lower bound on the time.
        target: How many times as fast as this contender the first one should be.
        prepare: Is called before each turn, and is not timed.
        finish: Is called after each turn, and is not timed.
        close: Is called after the last round, as to stop worker processes.
    """

    name: str
    run: Callable[[], int]
    output: Callable[[], Any] | None = None
    target: float | None = None
    prepare: Callable[[], object] | None = None
    finish: Callable[[], object] | None = None
    close: Callable[[], object] | None = None


@dataclasses.dataclass(frozen=True)
class Timing:
    """A contender's results.

    Attributes:
        name: The contender's name.
        rates: The items a second in each round.
        ratios: The first contender's rate divided by this one's, in each round. Both rates come from
            the same round, so slow changes in the machine's speed cancel out.
        target: The contender's target, if it has one.
    """

    name: str
    rates: tuple[float, ...]
    ratios: tuple[float, ...]
    target: float | None

    @property
    def rate(self) -> float:
        """The median rate."""
        return statistics.median(self.rates)

    @property
    def ratio(self) -> float:
        """The median ratio."""
        return statistics.median(self.ratios)

    @property
    def spread(self) -> float:
        """Half the range of the rates, as a share of their median."""
        return (max(self.rates) - min(self.rates)) / 2 / self.rate


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The results of `compare`.

    Attributes:
        title: What work was done.
        unit: What the rates count, such as "images".
        timings: One for each contender, in the order in which they were given.
    """

    title: str
    unit: str
    timings: tuple[Timing, ...]


def compare(
    title: str,
    contenders: Sequence[Contender],
    *,
    unit: str = "examples",
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> Comparison:
    """Checks that the contenders give equal results, and then times each of them once in every round.

    Args:
        title: What work is done.
        contenders: The ways of doing it. The first is compared with each of the others.
        unit: What the contenders' `run` functions count.
        rounds: The number of timed rounds. One untimed round comes first, as a warm-up.
        clock: Returns the time in seconds.

    Returns:
        Each contender's rates and ratios.

    Raises:
        DisagreementError: A contender's `output` differs from the first one's.
    """
    _require_agreement(title, [each for each in contenders if each.output])
    rates = np.empty((core.as_integer("rounds", rounds, 1) + 1, len(contenders)))
    for round_, row in enumerate(rates):
        # A different one starts each round, so that none always follows the same neighbour.
        for turn in np.roll(np.arange(len(contenders)), -round_).tolist():
            contender = contenders[turn]
            if contender.prepare:
                contender.prepare()
            gc.collect()
            started = clock()
            items = contender.run()
            row[turn] = items / (clock() - started)
            if contender.finish:
                contender.finish()
    for contender in contenders:
        if contender.close:
            contender.close()
    columns = rates[1:].T
    timings = (
        Timing(each.name, tuple(own.tolist()), tuple((columns[0] / own).tolist()), each.target)
        for each, own in zip(contenders, columns, strict=True)
    )
    return Comparison(title, unit, tuple(timings))


def _require_agreement(title: str, contenders: Sequence[Contender]) -> None:
    outputs = (dict(nest.flatten(each.output())) for each in contenders if each.output)
    expected = next(outputs, {})
    for contender, found in zip(contenders[1:], outputs, strict=True):
        for path in expected.keys() | found.keys():
            if not (path in found and path in expected and _same(expected[path], found[path])):
                raise DisagreementError(
                    f"{title}: {contender.name} and {contenders[0].name} give different results"
                    + (f" for {path!r}." if path else ".")
                )


def _same(first: Any, second: Any) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return first.dtype == second.dtype and np.array_equal(first, second, first.dtype.kind == "f")
