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
        open_ms: Opening the Edge TPU, which comes before the loading.
    """

    load_ms: float
    first_ms: float
    samples_ms: tuple[float, ...]
    with_copy_ms: tuple[float, ...]
    block: int
    yardstick_ms: tuple[tuple[float, ...], ...]
    peak_memory_mb: float | None
    model_memory_mb: float | None
    open_ms: float | None = None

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
    def open_ms(self) -> measure.Interval | None:
        """The time to open its Edge TPU."""
        return _spread([trial.open_ms for trial in self.trials if trial.open_ms])

    @property
    def load_ms(self) -> measure.Interval | None:
        """The time to load it."""
        return _spread([trial.load_ms for trial in self.trials])

    @property
    def first_ms(self) -> measure.Interval | None:
        """The time of its first inference."""
        return _spread([trial.first_ms for trial in self.trials])

    @property
    def peak_memory_mb(self) -> float | None:
        """The most that any of the processes held."""
        return max(filter(None, (trial.peak_memory_mb for trial in self.trials)), default=None)


def _spread(times: list[float]) -> measure.Interval | None:
    return measure.spread_interval(times, CONFIDENCE) if times else None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """How right a model is on some data, with 95% intervals for more data of that kind.

    Attributes:
        top1: For a classifier, the share of examples whose label has the highest score.
        top5: The share whose label is among the five highest. Of equal scores, the first ranks higher.
        mae: For a regression model, the mean absolute error.
        rmse: Its root mean squared error.
        predictions: Each example's top class as the model numbers them, or its output if that is one
            number. Empty otherwise.
    """

    name: str
    sha256: str
    placement: str
    setup: dict[str, str]
    examples: int
    top1: measure.Interval | None = None
    top5: measure.Interval | None = None
    mae: measure.Interval | None = None
    rmse: measure.Interval | None = None
    warnings: tuple[str, ...] = ()
    predictions: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True)
class ChangedExample:
    """An example on which two models differ.

    Attributes:
        index: Its place in the data.
        id: Its `file_name` or `tfds_id`, if the batches have one.
        label: Its class as the models number them. None for regression.
        baseline: The baseline's top class, or for regression its root mean squared error here.
        candidate: The candidate's.
    """

    index: int
    id: str | None
    label: int | None
    baseline: float
    candidate: float


@dataclasses.dataclass(frozen=True)
class AccuracyChange:
    """How two models' accuracy differs on the same examples.

    Attributes:
        metric: Which of their figures is compared.
        difference: The candidate's minus the baseline's, with its 95% interval, paired by example.
        agreement: The share of examples with equal predictions.
        changed: All examples whose top class changed, or the 100 whose error grew most. Those that got
            worse come first.
    """

    verdict: Verdict
    reason: str
    metric: Literal["top1", "rmse"]
    difference: measure.Interval
    tolerance: float
    agreement: float
    changed: tuple[ChangedExample, ...]
    baseline: Evaluation
    candidate: Evaluation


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
        accuracy: If the models were given data. The verdict then covers it too.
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
    accuracy: AccuracyChange | None = None

    def doubted(self, reason: str | None) -> "Judgement":
        """Returns it as inconclusive, if there is a reason to doubt its ratio."""
        if reason is None or self.ratio is None:
            return self
        return dataclasses.replace(self, verdict="inconclusive", failed=False, reason=reason)

    def failing(self, reason: str) -> "Judgement":
        """Returns it as a regression, whatever its ratio."""
        both = f"{reason}; and {self.reason}" if self.failed else reason
        return dataclasses.replace(self, verdict="regression", failed=True, reason=both)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The gate's verdicts.

    Attributes:
        measured: The two models' measurements, if they were made for this comparison.
        stored: The baseline's run and the candidate's, if they were made apart. Its JSON leaves them out.
    """

    models: tuple[Judgement, ...]
    tolerance: float
    warnings: tuple[str, ...] = ()
    measured: "Run | None" = None
    stored: "tuple[Run | None, Run | None]" = dataclasses.field(
        default=(None, None), repr=False, compare=False
    )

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


def warnings_of(run: Run) -> list[str]:
    """Returns a run's own warnings, and those of its models."""
    of_models = (f"{model.name}: {warning}" for model in run.models for warning in model.warnings)
    return [*run.warnings, *of_models]


def parts_of(result: Run | Comparison) -> tuple[Run | None, Comparison | None]:
    """Returns the measurements and the verdicts that either holds."""
    return (result, result.comparison) if isinstance(result, Run) else (result.measured, result)
