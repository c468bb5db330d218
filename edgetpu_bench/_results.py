"""What a run measured. The raw samples are kept, and every statistic follows from them."""

import dataclasses
from typing import Literal, TypeAlias

import numpy as np

from feedline import measure
from feedline.edgetpu_bench.runner._system import Machine

Verdict: TypeAlias = Literal["regression", "improvement", "unchanged", "inconclusive"]

CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Trial:
    """What one worker process measured of one model.

    Attributes:
        load_ms: Making the interpreter and allocating its tensors.
        first_ms: The first inference, with its input copy.
        samples_ms: `invoke()` in the steady state, in the order of measurement.
        with_copy_ms: Copying the inputs in, and then `invoke()`.
        block: How many of `samples_ms` were taken in a row.
        yardstick_ms: Two kinds of fixed work, timed after each block. They show the machine's speed.
        peak_memory_mb: The process's, with Python and the runtime.
        model_memory_mb: How much of that came after the runtime was loaded.
    """

    load_ms: float
    first_ms: float
    samples_ms: tuple[float, ...]
    with_copy_ms: tuple[float, ...]
    block: int
    yardstick_ms: tuple[tuple[float, ...], ...]
    peak_memory_mb: float | None
    model_memory_mb: float | None

    def block_medians(self) -> np.ndarray:
        """Returns the median of each block."""
        medians: np.ndarray = np.median(np.reshape(self.samples_ms, (-1, self.block)), axis=1)
        return medians


@dataclasses.dataclass(frozen=True)
class Latency:
    """Milliseconds over all samples, with 95% intervals from the spread between processes."""

    mean: measure.Interval
    p50: measure.Interval
    p90: measure.Interval
    p99: measure.Interval
    per_second: float

    @classmethod
    def of(cls, processes: list[tuple[float, ...]]) -> "Latency | None":
        """Returns the statistics of each process's samples, if there are any."""
        if not (processes and all(processes)):
            return None
        arrays = [np.concatenate(processes), *map(np.array, processes)]
        pooled, *each = ([np.mean(x), *np.percentile(x, [50, 90, 99])] for x in arrays)
        mean, p50, p90, p99 = (
            measure.spread_interval(repeats, CONFIDENCE, float(value))
            for value, *repeats in zip(pooled, *each, strict=True)
        )
        return cls(mean, p50, p90, p99, 1000 / mean.value)


@dataclasses.dataclass(frozen=True)
class ModelResult:
    """A model's measurements, or why there are none.

    Attributes:
        name: What a gate matches it by.
        paths: Its file, or those of the models that ran in turn.
        sha256: Of each of them.
        placement: "cpu", "edgetpu" or "edgetpu+cpu", as read from the graph.
        setup: The runtime, the versions, the device, the threads and the inputs' shapes.
        top_class: The place of the largest value in the first output.
        switch_cost_ms: For models in turn, how much longer a turn takes than they do alone.
        speedup: For several devices at once, their throughput over that of one alone.
        error: The cause and the remedy, if it could not be measured.
        fault: "input" if the file or an argument is to blame, and "runtime" if not.
    """

    name: str
    paths: tuple[str, ...]
    sha256: tuple[str, ...] = ()
    placement: str | None = None
    setup: dict[str, str] = dataclasses.field(default_factory=dict)
    trials: tuple[Trial, ...] = ()
    top_class: int | None = None
    switch_cost_ms: float | None = None
    speedup: float | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    fault: Literal["input", "runtime"] | None = None

    @property
    def latency(self) -> Latency | None:
        """Of `invoke()` alone."""
        return Latency.of([trial.samples_ms for trial in self.trials])

    @property
    def latency_with_copy(self) -> Latency | None:
        """Of copying the inputs in, and then `invoke()`."""
        return Latency.of([trial.with_copy_ms for trial in self.trials])

    @property
    def load_ms(self) -> measure.Interval | None:
        """The time to load it."""
        return (
            measure.spread_interval([t.load_ms for t in self.trials], CONFIDENCE)
            if self.trials
            else None
        )

    @property
    def first_ms(self) -> measure.Interval | None:
        """The time of its first inference."""
        return (
            measure.spread_interval([t.first_ms for t in self.trials], CONFIDENCE)
            if self.trials
            else None
        )

    @property
    def peak_memory_mb(self) -> float | None:
        """The most that any of the processes held."""
        return max(filter(None, (trial.peak_memory_mb for trial in self.trials)), default=None)


@dataclasses.dataclass(frozen=True)
class OutputDifference:
    """How one output of two models differs on the same input, in real values."""

    name: str
    largest: float
    mean: float
    same_top_class: bool


@dataclasses.dataclass(frozen=True)
class Judgement:
    """The gate's verdict on one model.

    Attributes:
        ratio: The candidate's latency over the baseline's, with its bounds. None if one is missing.
        drift: The same ratio for the machine's own speed, between two stored runs.
        failed: Whether it fails the gate.
    """

    name: str
    verdict: Verdict
    ratio: float | None
    reason: str
    failed: bool
    low: float | None = None
    high: float | None = None
    drift: float | None = None
    outputs: tuple[OutputDifference, ...] = ()

    def doubted(self, reason: str | None) -> "Judgement":
        """Returns it as inconclusive, if there is a reason to doubt its ratio."""
        if reason is None or self.ratio is None:
            return self
        return dataclasses.replace(self, verdict="inconclusive", failed=False, reason=reason)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The gate's verdicts.

    Attributes:
        measured: The two models' measurements, if they were made for this comparison.
    """

    models: tuple[Judgement, ...]
    tolerance: float
    warnings: tuple[str, ...] = ()
    measured: "Run | None" = None

    @property
    def verdict(self) -> Verdict:
        """The gravest of the models' verdicts."""
        found = {model.verdict for model in self.models} or {"inconclusive"}
        order: tuple[Verdict, ...] = ("regression", "inconclusive", "improvement", "unchanged")
        return next(verdict for verdict in order if verdict in found)

    @property
    def failed(self) -> bool:
        """Whether any model fails the gate."""
        return any(model.failed for model in self.models)


@dataclasses.dataclass(frozen=True)
class Run:
    """The measurements of some models.

    Attributes:
        created: The local time, in ISO 8601.
        reference: The file that it was held against, if any.
        comparison: With that file.
    """

    created: str
    machine: Machine
    models: tuple[ModelResult, ...]
    warnings: tuple[str, ...] = ()
    reference: str | None = None
    comparison: Comparison | None = None


def parts_of(result: Run | Comparison) -> tuple[Run | None, Comparison | None]:
    """Returns the measurements and the verdicts that either holds."""
    return (result, result.comparison) if isinstance(result, Run) else (result.measured, result)
