"""Runs models on labelled data, and scores what they predict."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import Evaluation
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.gate import _accuracy
from feedline.edgetpu_bench.gate._accuracy import Scores
from feedline.edgetpu_bench.model import _batches, _inputs, _labels
from feedline.edgetpu_bench.model._batches import Batch
from feedline.edgetpu_bench.model._model import ModelInfo
from feedline.edgetpu_bench.runner import _measuring
from feedline.edgetpu_bench.runner._measuring import Subject

# Calibration leaves a few values beyond an input's range. More suggest the wrong preprocessing.
_MOST_CLIPPED = 0.05


def evaluate(
    model: Path, batches: Iterable[Any], settings: Settings | None = None, **overrides: Any
) -> Evaluation:
    """Measures a classifier's top-1 and top-5 accuracy, or a regression model's error.

    Args:
        model: A `.tflite` file.
        batches: A `Loader`, or any other finite iterable of dicts, `(inputs, labels)` or `(inputs,
            labels, weights)`. It is read once. Give unquantised values: each input is quantised
            with the model's own scale and zero point. Rows that `_mask` marks as padding, and rows
            whose weight is 0, are left out.
        settings: How the model is run, which keys of the batches to use, and which output to score.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The metrics with their confidence intervals, and each example's prediction.

    Raises:
        DataError: If the data is empty, or its shapes or labels do not fit the model.
        DeviceError: If the runtime or the device fails.
    """
    ((result, _),) = scored([os.fspath(model)], batches, Settings.of(settings, overrides))
    return result


def scored(
    paths: Sequence[str], batches: Iterable[Any], settings: Settings
) -> list[tuple[Evaluation, Scores]]:
    """Evaluates models in one pass over the data, and also returns each example's scores."""
    if isinstance(batches, str | os.PathLike | dict) or not isinstance(batches, Iterable):
        raise core.ArgumentTypeError(
            f"The data must be batches, such as a Loader or a list, and not {batches!r:.60}."
        )
    models = [_Scorer(path, settings) for path in paths]
    waiting: collections.deque[_labels.BatchLabels] = collections.deque()

    def prepared() -> Iterator[list[list[core.Array]]]:
        start, task = 0, settings.task
        for batch in map(Batch, batches):
            truth = _labels.read(batch, start, task, settings)
            start += len(truth.kept)
            if truth.kept.any():
                task = truth.task
                waiting.append(truth)
                yield [model.inputs(batch, truth.kept) for model in models]

    def take(outputs: list[core.Array]) -> None:
        truth = waiting.popleft()
        for model, output in zip(models, outputs, strict=True):
            model.score(output, truth)

    # Most mistakes show in the first batch, so prepare it before the slow opening of a device.
    inputs = prepared()
    if (first := next(inputs, None)) is None:
        raise core.DataError("There are no examples to evaluate.")
    if len({model.takes_pixels for model in models}) > 1:
        raise core.DataError(
            "One model would read the 8-bit data as already quantised, and the other as real values. "
            "Convert the data to floats with a preprocessing step such as value_range(-1, 1)."
        )
    with _measuring.bench([model.subject for model in models], settings) as bench:
        bench.predict([model.output for model in models], itertools.chain([first], inputs), take)
    return [model.result() for model in models]


class _Scorer:
    """Makes one model's inputs, and gathers its scores."""

    def __init__(self, path: str, settings: Settings) -> None:
        self.subject = Subject(os.path.basename(path), [path], settings, timed=False)
        self._model, self._settings = self.subject.models[0], settings
        self.output = _chosen_output(self._model, settings.output_name)
        self._all_in_range: dict[str, bool] = {}  # For the inputs that take pixels.
        self._with_nan = 0
        self._examples_a_call = 1
        self._clipped: collections.Counter[str] = collections.Counter()
        self._values: collections.Counter[str] = collections.Counter()
        self._scores: list[Scores] = []

    @property
    def takes_pixels(self) -> bool:
        """Whether some input has treated 8-bit data as already quantised."""
        return bool(self._all_in_range)

    def inputs(self, batch: Batch, kept: core.Array) -> list[core.Array]:
        """Returns an array for each input, with a row for each inference."""
        settings, arrays, sizes = self._settings, [], set()
        keys = _batches.keys_for(
            self._model, batch, settings.input_keys, settings.label_key, settings.weight_key
        )
        for tensor, key in zip(self._model.inputs, keys, strict=True):
            values, origin = batch.input(key), f"The data's {key!r}" if key else "The data"
            if len(values) != len(kept):
                raise core.DataError(
                    f"{origin} has {len(values)} rows in a batch with {len(kept)} labels."
                )
            name = tensor.name
            if _batches.takes_as_pixels(tensor, values) and self._all_in_range.get(name, True):
                self._all_in_range[name] = _batches.within_range(tensor, values)
            real = values if kept.all() else values[kept]
            values, clipped = _batches.stored(tensor, real, origin)
            self._clipped[name] += clipped
            self._values[name] += values.size
            values, size = _batches.in_calls(tensor, values, origin)
            arrays.append(values)
            sizes.add(size)
        if len(sizes) != 1:
            raise core.DataError(
                f"The inputs of {self._model.path} must all have the same batch size."
            )
        self._examples_a_call = sizes.pop()
        return arrays

    def score(self, outputs: core.Array, truth: _labels.BatchLabels) -> None:
        """Scores the outputs of a batch's inferences."""
        tensor = self._model.outputs[self.output]
        origin = f"Output {tensor.name!r} of {self._model.path}"
        if outputs.dtype.kind not in "biuf":
            raise core.DataError(f"{origin} is {tensor.dtype}, which cannot be scored.")
        if self._examples_a_call > 1:
            if outputs.shape[1:2] != (self._examples_a_call,):
                raise core.DataError(f"{origin} must have one row for each example of a batch.")
            outputs = np.concatenate(outputs)[: len(truth.labels)]
        _labels.check_fit(truth, outputs.shape[1:], origin, self._settings)
        flat = _inputs.real_values(tensor, outputs).reshape(len(outputs), -1)
        self._with_nan += int(np.isnan(flat).any(1).sum())
        if truth.task == "classification":
            scores = _accuracy.of_classes(flat, truth.labels)
        else:
            targets, weights = truth.labels.reshape(flat.shape), truth.weights.reshape(flat.shape)
            scores = _accuracy.of_values(flat, targets, weights)
        self._scores.append(scores | {"index": truth.indices, "id": truth.ids})

    def result(self) -> tuple[Evaluation, Scores]:
        """Returns the metrics, and the per-example scores that they were computed from."""
        if doubted := [name for name, within in self._all_in_range.items() if within]:
            raise core.DataError(
                f"The 8-bit data for input {doubted[0]!r} could be pixels that are already quantised, "
                "or real values, since all of it is within the input's real range. Give real values, "
                "as floats."
            )
        names = [name for name in self._scores[0] if all(name in each for each in self._scores)]
        scores = {name: np.concatenate([each[name] for each in self._scores]) for name in names}
        warnings = [
            f"{count / self._values[name]:.0%} of the values are outside the range of the quantised "
            f"input {name!r}, and were clipped. Check that the preprocessing is the same as in training."
            for name, count in self._clipped.items()
            if count > _MOST_CLIPPED * self._values[name]
        ]
        if self._with_nan:
            warnings.append(
                f"The output has NaN for {self._with_nan:,} of the examples, and NaN counts as wrong. "
                "Look for NaN in the inputs, and for damaged weights."
            )
        result = Evaluation(
            self.subject.name,
            self._model.sha256,
            self._model.placement,
            self.subject.setup
            | ({"kernels": "reference"} if self._settings.reference_kernels else {}),
            len(scores["index"]),
            warnings=(*self.subject.warnings, *warnings),
            **_accuracy.figures(scores),
        )
        return result, scores


def _chosen_output(model: ModelInfo, name: str | None) -> int:
    names = [tensor.name for tensor in model.outputs]
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        problem = f"{len(names)} outputs" if name is None else f"no output {name!r}"
        raise core.ArgumentError(
            f"{model.path} has {problem}. Name the one to score with --output_name: {', '.join(names)}."
        )
    return names.index(name)
