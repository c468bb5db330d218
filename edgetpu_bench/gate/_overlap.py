"""COCO's mAP and mean IoU. Each gives its value, and then its value on each resample of the examples."""

import numpy as np

from feedline import core
from feedline.edgetpu_bench.gate._accuracy import Scores
from feedline.edgetpu_bench.model._decoding import IGNORED, Objects

_THRESHOLDS = np.arange(50, 100, 5) / 100
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # In one image.
_RESAMPLES = 200
_SAMPLED = 251  # One pixel in so many shows whether the classes are numbered alike.
_MISS, _HIT, _IN_CROWD = range(3)


def of_objects(found: Objects, truth: Objects) -> Scores:
    """Matches one image's detections, which are sorted by score, with its labels at each threshold."""
    if len(found.classes) > _MOST_OF_A_CLASS:
        ranks = np.tril(found.classes[:, None] == found.classes).sum(1)
        found = found.take(ranks <= _MOST_OF_A_CLASS)
    crowd = truth.scores.astype(bool)
    overlaps = _overlaps(found.boxes, truth.boxes, crowd)
    shifts = found.classes[:, None] - truth.classes
    near = overlaps >= _THRESHOLDS[0]
    overlaps *= shifts == 0
    matches = np.full((len(overlaps), len(_THRESHOLDS)), _MISS, np.int8)
    taken = np.zeros((len(_THRESHOLDS), len(crowd)), bool)
    for row in np.flatnonzero((overlaps >= _THRESHOLDS[0]).any(1)):
        free = (overlaps[row] >= _THRESHOLDS[:, None]) & ~taken
        counted = (free & ~crowd) * overlaps[row]
        # The last of equals.
        best, hit = len(crowd) - 1 - counted[:, ::-1].argmax(1), counted.any(1)
        taken[hit, best[hit]] = True
        matches[row] = np.where(hit, _HIT, np.where(free.any(1), _IN_CROWD, _MISS))
    return {
        "classes": found.classes,
        "scores": found.scores,
        "matches": matches,
        "true_classes": truth.classes[~crowd],
        "shifts": shifts[near & (near.cumsum(0) == 1)],  # Of the best detection on each object.
        "counts": np.array([[len(matches), (~crowd).sum()]]),
        "quality": np.array([taken[:, ~crowd].mean() if not crowd.all() else 1]),
        "digest": np.array([hash(tuple(each.tobytes() for each in found))]),
    }


def _overlaps(boxes: core.Array, truths: core.Array, crowd: core.Array) -> core.Array:
    """Returns the IoU of each pair. That with a crowd is the share of the box that lies in it."""
    starts = np.maximum(boxes[:, None, :2], truths[:, :2])
    shared = (np.minimum(boxes[:, None, 2:], truths[:, 2:]) - starts).clip(0).prod(2)
    own, other = ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, truths))
    whole = own[:, None] + ~crowd * (other - shared)
    # Fractions are inexact, so an overlap of exactly a half could otherwise fall short of it.
    found: core.Array = (shared / np.where(shared > 0, whole, 1)).round(6)
    return found


def mean_precision(scores: Scores) -> Scores:
    """Returns "map" and "map50", from the joined results of `of_objects`."""
    weights = _weights(len(scores["counts"]))
    owners, true_owners = (np.repeat(np.arange(len(each)), each) for each in scores["counts"].T)
    order, by_class = np.argsort(-scores["scores"], kind="stable"), []
    for number in np.unique(scores["true_classes"]):
        rows = order[scores["classes"][order] == number]
        truths = weights[:, true_owners[scores["true_classes"] == number]].sum(1, keepdims=True)
        own = weights[:, owners[rows]]
        ranks, averages = own.cumsum(1), []
        for matches in scores["matches"][rows].T:
            hits, crowded = np.flatnonzero(matches == _HIT), np.flatnonzero(matches == _IN_CROWD)
            right = own[:, hits].cumsum(1)
            left_out = np.pad(own[:, crowded].cumsum(1), [(0, 0), (1, 0)])
            seen = ranks[:, hits] - left_out[:, np.searchsorted(crowded, hits)]
            best = np.maximum.accumulate((right / seen.clip(1))[:, ::-1], 1)[:, ::-1]
            reached = np.searchsorted(_RECALLS, right / truths.clip(1), "right")
            averages.append((best * np.diff(reached, prepend=0)).sum(1) / len(_RECALLS))
        by_class.append((np.array(averages), truths[:, 0] > 0))
    if not by_class:
        raise core.DataError("The examples have no object to detect, so mAP is not defined.")
    means = _mean(*map(np.array, zip(*by_class, strict=True)))
    return {"map": means.mean(0), "map50": means[0]}


def of_pixels(found: core.Array, truth: core.Array) -> Scores:
    """Counts one image's pixels in the intersection and the union of each class. -1 is no class."""
    kept = (truth != IGNORED) & (truth >= 0)
    digest, found, truth = hash(found.tobytes()), found[kept], truth[kept]
    size = max(found.max(initial=0), truth.max(initial=0)) + 1
    counted = (truth[truth == found], found[found >= 0], truth)
    shared, *each = (np.bincount(x, minlength=size) for x in counted)
    classes = np.flatnonzero(union := sum(each) - shared)
    return {
        "classes": classes,
        "shifts": (found - truth)[found >= 0][::_SAMPLED].copy(),
        "pixels": np.stack([shared, union], 1)[classes],
        "counts": np.array([len(classes)]),
        "quality": np.array([(shared[classes] / union[classes]).mean() if len(classes) else 1]),
        "digest": np.array([digest]),
    }


def mean_iou(scores: Scores) -> Scores:
    """Returns "miou", from the joined results of `of_pixels`."""
    weights = _weights(count := len(scores["counts"]))
    owners = np.repeat(np.arange(count), scores["counts"])
    if not len(owners):
        raise core.DataError(f"Each pixel of the masks is {IGNORED}, which is not scored.")
    rows = (scores["classes"] == number for number in np.unique(scores["classes"]))
    sums = np.array([weights[:, owners[each]] @ scores["pixels"][each] for each in rows])
    return {"miou": _mean(sums[:, None, :, 0] / sums[:, None, :, 1].clip(1), sums[..., 1] > 0)[0]}


def _weights(count: int) -> core.Array:
    """Returns how often each example counts in each resample. Two models get the same, which pairs them."""
    drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
    return np.vstack([np.ones(count), drawn]).astype(np.int32)


def _mean(values: core.Array, occurs: core.Array) -> core.Array:
    """Averages over the classes that occur in each resample. It is NaN for one that has none."""
    with np.errstate(invalid="ignore"):
        means: core.Array = values.sum(0) / occurs.sum(0)
    return means
