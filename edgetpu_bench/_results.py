"""The results of measurements. They keep the raw samples, and compute statistics from them."""

import dataclasses
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from feedline import measure
from feedline.edgetpu_bench.runner._system import Machine

Verdict: TypeAlias = Literal["regression", "improvement", "unchanged", "inconclusive"]
"""The outcome of a comparison. `"inconclusive"` means that the measurements are too noisy to tell."""

CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Trial:
    """What one worker process measured for one model. Times are in milliseconds.

    Attributes:
        load_ms: The time to create the interpreter and allocate its tensors.
        first_ms: The time of the first inference, including its input copy.
        samples_ms: The time of each `invoke()` after the warm-up, in the order of measurement.
        with_copy_ms: The times of copying the inputs and then calling `invoke()`.
        block: The number of consecutive samples in each block of `samples_ms`. Other work, such as
            timing the other model of a comparison, happens between blocks.
        yardstick_ms: For each block, the times of two fixed workloads that ran after it. They show
            how fast the machine was at that moment.
        peak_memory_mb: The peak memory of the process, including Python and the runtime.
        model_memory_mb: The part of that memory that was taken after the runtime had been loaded.
        open_ms: The time to open the Edge TPU, before loading the model. `None` on the CPU.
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
        """Returns the median time of each block of `samples_ms`."""
        medians: np.ndarray = np.median(np.reshape(self.samples_ms, (-1, self.block)), axis=1)
        return medians


@dataclasses.dataclass(frozen=True)
class Latency:
    """Statistics of the time of one inference, in milliseconds.

    Each value is computed over all samples. Its 95% confidence interval, from `low` to `high`, is
    computed from the variation between worker processes.

    Attributes:
        mean: The mean.
        p50: The median.
        p90: The 90th percentile.
        p99: The 99th percentile.
        per_second: Inferences per second, computed from the mean.
    """

    mean: measure.Interval
    p50: measure.Interval
    p90: measure.Interval
    p99: measure.Interval
    per_second: float

    @classmethod
    def of(cls, processes: list[tuple[float, ...]]) -> "Latency | None":
        """Computes the statistics from one tuple of samples for each process, or `None` without samples."""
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
    """The measurements of one model, or the reason that there are none.

    Attributes:
        name: The name by which it is matched with a baseline, which is usually its file's name.
        paths: The model's file, or the files of several models that ran in turn.
        sha256: The hash of each of those files.
        placement: Where its ops run: `"cpu"`, `"edgetpu"`, `"edgetpu+cpu"` or `"delegate"`.
        setup: The runtime, the versions, the device, the thread count and the input shapes.
        trials: The raw measurements of each worker process.
        top_class: The index of the largest value in the first output.
        switch_cost_ms: For models that ran in turn, how much longer one round of all of them takes
            than the sum of their times alone.
        speedup: For several devices at once, their total throughput divided by that of one device.
        warnings: Anything that may make the measurements misleading.
        error: If the model could not be measured, the cause and what to do about it.
        fault: With an error, `"input"` if a file or an argument caused it, and otherwise
            `"runtime"`.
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
        """The latency of `invoke()` alone, or `None` if nothing was measured."""
        return Latency.of([trial.samples_ms for trial in self.trials])

    @property
    def latency_with_copy(self) -> Latency | None:
        """The latency of copying the inputs and calling `invoke()`, or `None` if it was not measured."""
        return Latency.of([trial.with_copy_ms for trial in self.trials])

    @property
    def open_ms(self) -> measure.Interval | None:
        """The time to open the Edge TPU, or `None` on the CPU."""
        return _spread([trial.open_ms for trial in self.trials if trial.open_ms])

    @property
    def load_ms(self) -> measure.Interval | None:
        """The time to create the interpreter and allocate its tensors."""
        return _spread([trial.load_ms for trial in self.trials])

    @property
    def first_ms(self) -> measure.Interval | None:
        """The time of the first inference in a process."""
        return _spread([trial.first_ms for trial in self.trials])

    @property
    def peak_memory_mb(self) -> float | None:
        """The highest peak memory of any of the worker processes."""
        return max(filter(None, (trial.peak_memory_mb for trial in self.trials)), default=None)


def _spread(times: list[float]) -> measure.Interval | None:
    return measure.spread_interval(times, CONFIDENCE) if times else None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's accuracy on some data.

    Each metric has a `value`, and a 95% confidence interval from `low` to `high`. The metrics that
    do not apply to the task are `None`.

    Attributes:
        name: The name of the model's file.
        sha256: The hash of that file.
        placement: Where its ops ran, as in `ModelResult`.
        setup: The runtime, the versions, the device and the thread count.
        examples: The number of examples that were scored.
        top1: For a classifier, the fraction of examples whose label has the highest score.
        top5: The fraction whose label is among the five highest scores. In a tie, the class with
            the lower number ranks higher.
        mae: For a regression model, the mean absolute error.
        rmse: For a regression model, the root mean squared error.
        warnings: Signs that the data does not suit the model, such as clipped inputs.
        predictions: Each example's top class, in the model's numbering. For a regression model,
            each example's output if that is a single number; otherwise it is empty.
        map: For a detector, COCO's mean average precision, over IoU thresholds from 0.5 to 0.95.
        map50: The same at the threshold 0.5.
        miou: For a segmenter, the mean IoU of the classes that occur in the labels or the predictions.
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
    map: measure.Interval | None = None
    map50: measure.Interval | None = None
    miou: measure.Interval | None = None


class Box(NamedTuple):
    """The edges of an object, in pixels."""

    ymin: float
    xmin: float
    ymax: float
    xmax: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A class or an object that a model has found.

    Attributes:
        id: The class.
        score: Its dequantised score.
        name: The name of the class, if the labels have one.
        box: Where the object is, for a detector.
    """

    id: int
    score: float
    name: str | None = None
    box: Box | None = None


@dataclasses.dataclass(frozen=True)
class Picture:
    """What `predict` has found in one file.

    Attributes:
        file: The image.
        task: `"classification"`, `"detection"` or `"segmentation"`.
        predictions: The classes or the objects, best first.
        drawn: The file that shows them, if one was written.
    """

    file: str
    task: str
    predictions: tuple[Prediction, ...]
    drawn: str | None = None


@dataclasses.dataclass(frozen=True)
class ChangedExample:
    """An example for which two models give different predictions.

    Attributes:
        index: The example's position in the data, from 0.
        id: Its `file_name` or `tfds_id`, if the batches have one.
        label: Its class, in the models' numbering. `None` except for a classifier.
        baseline: The baseline's top class. For other tasks, its RMSE, recall or mean IoU on this example.
        candidate: The same for the candidate.
        picture: Its image as a small JPEG file, for the first 100 of a dataset. It is not in the JSON.
    """

    index: int
    id: str | None
    label: int | None
    baseline: float
    candidate: float
    picture: bytes | None = dataclasses.field(default=None, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class AccuracyChange:
    """The difference between two models' accuracy on the same examples.

    Attributes:
        verdict: The verdict on accuracy alone.
        reason: The verdict's explanation, in words.
        metric: The metric that is compared: `"top1"`, `"rmse"`, `"map"` or `"miou"`.
        difference: The candidate's metric minus the baseline's, with a 95% confidence interval that
            is paired by example.
        tolerance: The `accuracy_tolerance` that was applied.
        agreement: The fraction of examples for which the two predictions are equal. Without labels,
            a detector's mAP or a segmenter's mean IoU against the baseline.
        changed: All examples whose top class changed, or for other tasks the 100 that lost
            most. Those that got worse come first.
        baseline: The baseline's own metrics.
        candidate: The candidate's own metrics.
        labelled: Whether the data has labels. If not, the baseline's predictions stand for them.
        class_names: The name of each class, if they are known.
    """

    verdict: Verdict
    reason: str
    metric: Literal["top1", "rmse", "map", "miou"]
    difference: measure.Interval
    tolerance: float
    agreement: float
    changed: tuple[ChangedExample, ...]
    baseline: Evaluation
    candidate: Evaluation
    labelled: bool = True
    class_names: dict[int, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class OutputDifference:
    """How one output differs between two models that were given the same input.

    Attributes:
        name: The name of the candidate's output.
        largest: The largest absolute difference between the dequantised values.
        mean: The mean absolute difference.
        same_top_class: Whether both outputs have their largest value at the same index.
    """

    name: str
    largest: float
    mean: float
    same_top_class: bool


@dataclasses.dataclass(frozen=True)
class Judgement:
    """The verdict on one model.

    Attributes:
        name: The model's name.
        verdict: The verdict. It covers the outputs and the accuracy too, if they were checked.
        ratio: The candidate's latency divided by the baseline's, or `None` if either is missing.
        reason: The verdict's explanation, in words.
        failed: Whether the model fails the gate. A regression does. Against a CSV file, so does an
            improvement of more than 30%.
        low: The lower end of the ratio's confidence interval.
        high: The upper end of the ratio's confidence interval.
        drift: For two stored runs, the same ratio for a fixed workload. It shows how much the
            machine's own speed changed between them.
        outputs: How each output differs, if outputs were compared.
        accuracy: How the accuracy differs, if the models were given data.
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

    def failing(self, reason: str) -> "Judgement":
        """Returns a copy that is a regression for this reason, whatever its ratio."""
        both = f"{reason}; and {self.reason}" if self.failed else reason
        return dataclasses.replace(self, verdict="regression", failed=True, reason=both)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The verdicts of a comparison with a baseline.

    Attributes:
        models: The verdict on each model.
        tolerance: The relative change in latency that was accepted.
        warnings: Anything that may make the comparison misleading.
        measured: The two models' measurements, if they were made for this comparison.
        stored: The baseline's run and the candidate's run, if they were measured separately. They
            are not written to the JSON.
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
        """The worst of the models' verdicts: regression, then inconclusive, improvement and unchanged."""
        found = {model.verdict for model in self.models} or {"inconclusive"}
        order: tuple[Verdict, ...] = ("regression", "inconclusive", "improvement", "unchanged")
        return next(verdict for verdict in order if verdict in found)

    @property
    def failed(self) -> bool:
        """Whether any model fails the gate. An inconclusive verdict does not count as a failure."""
        return any(model.failed for model in self.models)


@dataclasses.dataclass(frozen=True)
class Run:
    """The result of `run`: the measurements of some models on one machine.

    Attributes:
        created: The local time at which it started, in ISO 8601.
        machine: The machine and its state.
        models: The measurements of each model.
        warnings: Conditions on the machine that may distort the measurements.
        reference: The baseline file that it was compared with, if any.
        comparison: The result of that comparison.
        encoding: That file's encoding, if one was given.
    """

    created: str
    machine: Machine
    models: tuple[ModelResult, ...]
    warnings: tuple[str, ...] = ()
    reference: str | None = None
    comparison: Comparison | None = None
    encoding: str | None = None


def warnings_of(run: Run) -> list[str]:
    """Returns a run's own warnings, and those of its models."""
    of_models = (f"{model.name}: {warning}" for model in run.models for warning in model.warnings)
    return [*run.warnings, *of_models]


def parts_of(result: Run | Comparison) -> tuple[Run | None, Comparison | None]:
    """Returns the measurements and the verdicts that either holds."""
    return (result, result.comparison) if isinstance(result, Run) else (result.measured, result)
