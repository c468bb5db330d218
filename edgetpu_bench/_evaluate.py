"""Runs models on labelled data, and scores what they predict."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.edgetpu_bench._results import Evaluation
from feedline.edgetpu_bench._running import Call, Model
from feedline.edgetpu_bench._settings import Path, Settings
from feedline.edgetpu_bench.gate import _accuracy, _overlap
from feedline.edgetpu_bench.gate._accuracy import Scores
from feedline.edgetpu_bench.model import _batches, _labels
from feedline.edgetpu_bench.model._batches import Batch
from feedline.edgetpu_bench.model._decoding import Objects
from feedline.edgetpu_bench.model._examples import Examples
from feedline.edgetpu_bench.runner import _measuring
from feedline.preprocessing import inference

# Without labels, the baseline's detections with at least this score stand for them.
_CONFIDENT = 0.5


def evaluate(
    model: Path, batches: Iterable[Any], settings: Settings | None = None, **overrides: Any
) -> Evaluation:
    """Measures a classifier's accuracy, a detector's mAP, a segmenter's mean IoU, or a model's error.

    Args:
        model: A `.tflite` file.
        batches: A `Dataset` or another source, a `Loader`, or any finite iterable of dicts, `(inputs,
            labels)` or `(inputs, labels, weights)`. It is read once. Give unquantised values: each
            input is quantised with the model's own scale and zero point. Rows that `_mask` marks as
            padding, and rows whose weight is 0, are left out.
        settings: How the model is run, which keys of the batches to use, and which output to score.
        **overrides: Fields of `Settings`, which override those of `settings`.

    Returns:
        The metrics with their confidence intervals, and each example's prediction.

    Raises:
        DataError: If the data is empty, or its shapes or labels do not fit the model.
        DeviceError: If the runtime or the device fails.
    """
    return scored([(model, Settings.of(settings, overrides))], Examples(batches))[0].evaluation


class Scored(NamedTuple):
    """A model's metrics, the scores that they were computed from, and what read the labels."""

    evaluation: Evaluation
    scores: Scores
    reader: _labels.Reader


def scored(models: Sequence[tuple[Path, Settings]], data: Examples) -> list[Scored]:
    """Evaluates models in one pass. Without labels, two are scored against the first one's predictions."""
    with contextlib.ExitStack() as stack:
        same_steps = models[0][1].preprocess == models[-1][1].preprocess
        options = {"optional": len(models) > 1, "whole": not same_steps}
        scorers = [stack.enter_context(_Scorer(path, x, data, **options)) for path, x in models]
        batches = data.batches([settings for _, settings in models], scorers[0].reader.suggested)
        for forms in itertools.chain(batches, [()]):
            for scorer, form in zip(scorers, forms, strict=False):
                scorer.start(Batch(form))
            if len({(each.reader.rows, len(each.waiting)) for each in scorers}) > 1:
                raise core.DataError("The two models' preprocessing must keep the same examples.")
            if len(tasks := {each.waiting[-1][1].task for each in scorers if each.waiting}) > 1:
                raise core.DataError(f"The models' tasks differ: {sorted(tasks)}. Pass --task.")
            if same_steps and len({bool(each.all_in_range) for each in scorers}) > 1:
                raise core.DataError(
                    "One model would read the 8-bit data as already quantised, and the other as real "
                    "values. Convert the data to floats with a preprocessing step such as value_range(-1, 1)."
                )
            # The worker has the next batch while this one is scored.
            if len(scorers[0].waiting) > bool(forms):
                baseline = scorers[0].finish(None)
                for scorer in scorers[1:]:
                    scorer.finish(baseline)
    results = [scorer.result() for scorer in scorers]
    # A candidate that numbers its classes differently from the baseline is a regression instead.
    _, scores, reader = results[0]
    if reader.is_labelled and "shifts" in scores:
        reader.check_numbering(scores["classes"], scores["shifts"])
    return results


class _Scorer(Model):
    """A model that is given batches with their labels, and gathers its scores.

    The labels may be `optional`. With `whole`, what the steps crop away counts as missed.
    """

    def __init__(
        self, path: Path, settings: Settings, data: Examples, *, optional: bool, whole: bool
    ) -> None:
        super().__init__(path, settings=settings)
        self.reader = _labels.Reader(self.info, settings, data.specs, optional=optional)
        self.waiting = collections.deque[tuple[Call, _labels.BatchLabels, core.Array]]()
        self.all_in_range: dict[str, bool] = {}  # For the inputs that take pixels.
        self._scores: list[Scores] = []
        self._with_nan, self._whole = 0, whole

    def _wait(self, loading: int) -> None:
        """The first batch is prepared while the worker starts. Most mistakes show before a device opens."""

    def start(self, batch: Batch) -> None:
        """Sends a batch to the worker."""
        inputs = self._inputs(batch)
        truth = self.reader.read(batch, count := len(inputs[0][0]))
        if not (kept := truth.kept).any():
            return
        for tensor, (values, origin) in zip(self.info.inputs, inputs, strict=True):
            if len(values) != len(kept):
                raise core.DataError(
                    f"{origin} has {len(values)} rows in a batch with {len(kept)} labels."
                )
            so_far = self.all_in_range.get(tensor.name, True)
            if so_far and _batches.takes_as_pixels(tensor, values):
                self.all_in_range[tensor.name] = _batches.within_range(tensor, values)
        real = inputs if kept.all() else [(values[kept], origin) for values, origin in inputs]
        self._files.reverse()
        call = self._send(real, self._files[0], afresh=True)
        self.waiting.append((call, truth, batch.moves(count)[kept]))

    def finish(self, baseline: Any) -> Any:
        """Scores the oldest batch. Returns its labels, or else its predictions to stand for them."""
        call, truth, moves = self.waiting.popleft()
        outputs = self._outputs(call, np.float64)
        rows = [{name: each[row] for name, each in outputs.items()} for row in range(len(moves))]
        labels = baseline if truth.labels is None else truth.labels
        floats = [x for x in outputs.values() if x.dtype.kind == "f"]
        if truth.task == "detection":
            scores, labels = self._of_objects(rows, labels, moves)
        elif truth.task == "segmentation":
            scores, labels = self._of_masks(rows, labels, moves)
        else:
            chosen, origins = zip(*map(self._output, rows), strict=True)
            floats = [flat := np.reshape(chosen, (len(rows), -1))]
            if truth.labels is not None:
                _labels.check_fit(truth, chosen[0].shape, origins[0], self._settings)
            elif (labels := flat if labels is None else labels).shape != flat.shape:
                raise core.DataError(f"{origins[0]} has another size than the baseline's.")
            if truth.task == "classification":
                classes = labels.argmax(1) if truth.labels is None else labels
                scores = [_accuracy.of_classes(flat, classes)]
            else:
                weights = np.ones(flat.shape) if truth.weights is None else truth.weights
                targets, weights = labels.reshape(flat.shape), weights.reshape(flat.shape)
                scores = [_accuracy.of_values(flat, targets, weights)]
        with_nan = [np.isnan(x).reshape(len(x), -1).any(1) for x in floats]
        self._with_nan += int(np.any(with_nan, 0).sum())
        self._scores.append(_joined(scores) | {"index": truth.indices, "id": truth.ids})
        return labels

    def _of_objects(self, rows: Any, labels: Any, moves: core.Array) -> tuple[list[Scores], Any]:
        found = [
            each._replace(boxes=inference.boxes_before(each.boxes, own))
            for each, own in zip(map(self._objects, rows), moves, strict=True)
        ]
        if not self.reader.is_labelled:  # An empty box would not even match itself.
            found = [x.take((x.boxes[:, 2:] > x.boxes[:, :2]).all(1)) for x in found]
        if labels is None:
            labels = [x._replace(scores=0 * x.scores).take(x.scores >= _CONFIDENT) for x in found]
        # The baseline's own boxes may reach past what it saw.
        as_given = self._whole or not self.reader.is_labelled
        truths = labels if as_given else map(_visible, labels, moves)
        return [*map(_overlap.of_objects, found, truths)], labels

    def _of_masks(self, rows: Any, labels: Any, moves: core.Array) -> tuple[list[Scores], Any]:
        maps = [*map(self._class_map, rows)]
        sizes = [each.shape for each in labels or maps]
        found = [*map(inference.mask_before, maps, moves, sizes, itertools.repeat(-1))]
        pairs = zip(found, labels := labels or found, strict=True)
        truths = labels if self._whole else (np.where(x < 0, x, truth) for x, truth in pairs)
        return [*map(_overlap.of_pixels, found, truths)], labels

    def result(self) -> Scored:
        """Returns the metrics, once the model is closed."""
        if not self._scores:
            raise core.DataError("There are no examples to evaluate.")
        if doubted := [name for name, within in self.all_in_range.items() if within]:
            raise core.DataError(
                f"The 8-bit data for input {doubted[0]!r} could be pixels that are already quantised, "
                "or real values, since all of it is within the input's real range. Give real values, "
                "as floats."
            )
        scores, subject, warnings = _joined(self._scores), self._subject, self._clipping()
        if "counts" in scores:
            scores |= (_overlap.mean_iou if "pixels" in scores else _overlap.mean_precision)(scores)
        if self._with_nan:
            warnings.append(
                f"The output has NaN for {self._with_nan:,} of the examples, and NaN counts as wrong. "
                "Look for NaN in the inputs, and for damaged weights."
            )
        _measuring.note(self._server.outcome, subject)
        evaluation = Evaluation(
            subject.name,
            self.info.sha256,
            subject.placement,
            subject.setup | ({"kernels": "reference"} if self._settings.reference_kernels else {}),
            len(scores["index"]),
            warnings=(*subject.warnings, *warnings),
            **_accuracy.figures(scores),
        )
        return Scored(evaluation, scores, self.reader)


def _visible(truth: Objects, moves: core.Array) -> Objects:
    """Returns the objects without what the steps have cropped away."""
    (seen,) = inference.boxes_before(np.array([[0.0, 0, 1, 1]]), moves).round(9)
    low, high = np.where(seen[:2] > 0, seen[:2], -np.inf), np.where(seen[2:] < 1, seen[2:], np.inf)
    boxes = truth.boxes.clip(np.tile(low, 2), np.tile(high, 2))
    kept = (boxes == truth.boxes).all(1) | (boxes[:, 2:] > boxes[:, :2]).all(1)
    return truth._replace(boxes=boxes).take(kept)


def _joined(parts: list[Scores]) -> Scores:
    names = [name for name in parts[0] if all(name in each for each in parts)]
    return {name: np.concatenate([each[name] for each in parts]) for name in names}
