"""Times several ways of doing one piece of work, in turns."""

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
    """Two contenders give different results, so their speeds say nothing."""


@dataclasses.dataclass(frozen=True)
class Contender:
    """One way of doing the work.

    Attributes:
        name: For the table.
        run: Does the work, or a fair part of it, and returns the number of items done.
        output: Returns a nest of arrays that must equal the first contender's. None if it does
            other work, such as a bound that the others are held against.
        target: How many times as fast as this one the first contender should be.
        prepare: Runs before each turn, untimed.
    """

    name: str
    run: Callable[[], int]
    output: Callable[[], Any] | None = None
    target: float | None = None
    prepare: Callable[[], object] | None = None


@dataclasses.dataclass(frozen=True)
class Timing:
    """A contender's results.

    Attributes:
        rates: Items a second, in each round.
        ratios: The first contender's rate over this one's, in each round. Taken within a round,
            they cancel the machine's drift.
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
    """The timings of one piece of work, whose items are `unit`."""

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
    """Checks that the contenders agree, and then gives each a turn in each of `rounds` rounds.

    One more round comes first, to warm up, and is not counted.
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
